// Reads the drawn digit with one program and either of two weight files.

/** @import { Module, Progress } from "unladen" */

import { Pad, SIDE } from "./pad.js";

const FOLDER = "../digits/";

const status = find("#status", HTMLElement);
const problem = find("#problem", HTMLElement);
const weights = find("#weights", HTMLFieldSetElement);
const firstChoice = find("#first", HTMLInputElement);
const retrainedChoice = find("#retrained", HTMLInputElement);
const bars = Array.from({ length: 10 }, (_, digit) => addBar(digit));
const pad = new Pad(find("#pad", HTMLCanvasElement), showScores);

/** @type {{ first?: Module, retrained?: Module }} */
const modules = {};

find("#clear", HTMLButtonElement).addEventListener("click", () => pad.clear());
weights.addEventListener("change", async () => {
  problem.hidden = true;
  if (retrainedChoice.checked && !modules.retrained) {
    // The program stays: only the new weights are fetched.
    const file = `${FOLDER}retrained.safetensors`;
    modules.retrained = await load(async () => modules.first?.withOverlay(file, { onProgress }));
    firstChoice.checked = !modules.retrained;
  }
  showScores();
});

showScores();
modules.first = await load(async () => {
  // Imported here, so that a package that is missing is reported too.
  const unladen = await import("unladen");
  return unladen.Module.open(`${FOLDER}digits.pte`, { data: [`${FOLDER}digits.ptd`], onProgress });
});
weights.disabled = !modules.first;
showScores();

/**
 * Gives a module that has run once, and so has sound weights, or else says what went wrong.
 * @param {() => Promise<Module | undefined>} open
 */
async function load(open) {
  weights.disabled = true;
  let module;
  try {
    module = await open();
    module?.run([image(new Float32Array(SIDE * SIDE))]);
    return module;
  } catch (error) {
    module?.close();
    problem.textContent = `A file failed to load: ${error instanceof Error ? error.message : error}`;
    problem.hidden = false;
    status.textContent = "There is no model.";
    return undefined;
  } finally {
    weights.disabled = false;
  }
}

/** @param {Progress} progress */
function onProgress({ loaded, total }) {
  status.textContent = total ? `Loading… ${Math.round((100 * loaded) / total)}%` : "Loading…";
}

/** @param {Float32Array} data */
function image(data) {
  return { data, shape: [1, 1, SIDE, SIDE] };
}

function showScores() {
  const module = retrainedChoice.checked ? modules.retrained : modules.first;
  if (!module || pad.isEmpty) {
    bars.forEach((show) => show(0));
    if (module) {
      status.textContent = "Draw in the square.";
    }
    return;
  }
  const [scores, digit] = module.run([image(pad.pixels())]);
  bars.forEach((show, index) => show(Number(scores.data[index])));
  status.textContent = `It reads ${digit.data[0]}.`;
}

/**
 * Adds the bar of a digit, and gives the function that sets it.
 * @param {number} digit
 * @returns {(probability: number) => void}
 */
function addBar(digit) {
  const item = document.importNode(find("#score", HTMLTemplateElement).content, true);
  const bar = find(".bar", HTMLElement, item);
  const percent = find(".percent", HTMLElement, item);
  find(".digit", HTMLElement, item).textContent = String(digit);
  find("#scores", HTMLElement).append(item);
  return (probability) => {
    bar.style.height = `${100 * probability}%`;
    percent.textContent = `${Math.round(100 * probability)}%`;
  };
}

/**
 * @template {Element} Found
 * @param {string} selector
 * @param {new () => Found} type
 * @param {ParentNode} parent
 */
function find(selector, type, parent = document) {
  const element = parent.querySelector(selector);
  if (!(element instanceof type)) {
    throw new Error(`the page has no ${selector}`);
  }
  return element;
}
