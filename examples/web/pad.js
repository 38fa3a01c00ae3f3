// A canvas to draw on, which gives the drawing as the model's training images have it.

/** @typedef {{ x: number, y: number }} Point */

/** The model reads this many pixels each way. */
export const SIDE = 8;

// A training image is a bitmap of 32 by 32, which its digit fills from top to bottom, counted in blocks of 4 by 4.
const BLOCK = 4;
const BITMAP_SIDE = SIDE * BLOCK;
const DIGIT_WIDTH = 21;
const PEN_WIDTH = 5;

export class Pad {
  /** @type {Point[][]} */
  #strokes = [];
  #context;
  #onChange;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {() => void} onChange
   */
  constructor(canvas, onChange) {
    this.#context = contextOf(canvas);
    this.#onChange = onChange;
    /** @param {PointerEvent} event */
    const extend = (event) => {
      const scale = canvas.width / canvas.clientWidth;
      this.#strokes.at(-1)?.push({ x: event.offsetX * scale, y: event.offsetY * scale });
      this.#changed();
    };
    canvas.addEventListener("pointerdown", (event) => {
      if (event.isPrimary && event.button === 0) {
        canvas.setPointerCapture(event.pointerId);
        this.#strokes.push([]);
        extend(event);
      }
    });
    canvas.addEventListener("pointermove", (event) => {
      if (event.isPrimary && canvas.hasPointerCapture(event.pointerId)) {
        extend(event);
      }
    });
    // Chromium would take a quick stroke for a fling, and spend the next tap on stopping it.
    canvas.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
  }

  get isEmpty() {
    return this.#strokes.length === 0;
  }

  clear() {
    this.#strokes = [];
    this.#changed();
  }

  /** The share of ink in each pixel, row by row. */
  pixels() {
    const canvas = Object.assign(document.createElement("canvas"), { width: BITMAP_SIDE, height: BITMAP_SIDE });
    const context = contextOf(canvas);
    draw(context, fitted(this.#strokes), PEN_WIDTH);
    const colours = context.getImageData(0, 0, BITMAP_SIDE, BITMAP_SIDE).data;
    const pixels = new Float32Array(SIDE * SIDE);
    for (let y = 0; y < BITMAP_SIDE; y++) {
      for (let x = 0; x < BITMAP_SIDE; x++) {
        const opacity = colours[4 * (y * BITMAP_SIDE + x) + 3] / 255;
        pixels[Math.floor(y / BLOCK) * SIDE + Math.floor(x / BLOCK)] += opacity / BLOCK ** 2;
      }
    }
    return pixels;
  }

  #changed() {
    const { width, height } = this.#context.canvas;
    this.#context.clearRect(0, 0, width, height);
    draw(this.#context, this.#strokes, width / 16);
    this.#onChange();
  }
}

/** @param {HTMLCanvasElement} canvas */
function contextOf(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Point[][]} strokes
 * @param {number} lineWidth
 */
function draw(context, strokes, lineWidth) {
  Object.assign(context, { lineWidth, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) {
    context.beginPath();
    context.moveTo(stroke[0].x, stroke[0].y);
    stroke.forEach(({ x, y }) => context.lineTo(x, y));
    context.stroke();
  }
}

/**
 * Moves and scales the strokes to where a training image has its digit.
 * @param {Point[][]} strokes
 */
function fitted(strokes) {
  const across = extent(strokes.flat().map((point) => point.x));
  const down = extent(strokes.flat().map((point) => point.y));
  const scaleY = (BITMAP_SIDE - PEN_WIDTH) / down.length;
  const scaleX = Math.min(scaleY, (DIGIT_WIDTH - PEN_WIDTH) / across.length);
  /** @param {Point} point */
  const fit = ({ x, y }) => ({
    x: BITMAP_SIDE / 2 + (x - across.middle) * scaleX,
    y: BITMAP_SIDE / 2 + (y - down.middle) * scaleY,
  });
  return strokes.map((stroke) => stroke.map(fit));
}

/** @param {number[]} values */
function extent(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  return { middle: (least + most) / 2, length: Math.max(most - least, 1) };
}
