// Drives the example page in Chromium. SCREENSHOTS names a folder for pictures of it.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";

import { launch } from "./support/chromium.js";
import { serve } from "./support/server.js";

const PHONE = { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true, deviceScaleFactor: 2 };

// Strokes, in shares of the pad's side.
const SEVEN = [
  [
    [0.3, 0.2],
    [0.7, 0.2],
    [0.45, 0.85],
  ],
  [
    [0.35, 0.52],
    [0.75, 0.52],
  ],
];
const ZERO = Array.from({ length: 25 }, (_, step) => (step * Math.PI) / 12).map((angle) => [
  0.5 + 0.2 * Math.sin(angle),
  0.5 + 0.33 * Math.cos(angle),
]);

const server = await serve();
const browser = await launch();
after(async () => {
  await browser.close();
  server.close();
});

async function visit(device, prepare = () => {}) {
  const page = await browser.newPage(device);
  await prepare(page);
  await page.goto(`${server.origin}/examples/web/`);
  return page;
}

async function pointsOn(page, stroke) {
  const pad = await page.locator("#pad").boundingBox();
  return stroke.map(([x, y]) => ({ x: pad.x + x * pad.width, y: pad.y + y * pad.height }));
}

async function drawByTouch(page, strokes) {
  const device = await page.context().newCDPSession(page);
  const touch = (type, ...touchPoints) => device.send("Input.dispatchTouchEvent", { type, touchPoints });
  for (const stroke of strokes) {
    const [start, ...rest] = await pointsOn(page, stroke);
    await touch("touchStart", start);
    for (const point of rest) {
      await touch("touchMove", point);
    }
    await touch("touchEnd");
  }
}

const says = (page, text) => page.getByRole("status").getByText(text).waitFor();
const barHeights = (page) => page.$$eval(".bar", (bars) => bars.map((bar) => parseFloat(bar.style.height)));

async function photograph(page, name) {
  if (process.env.SCREENSHOTS) {
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
  }
}

test("a finger draws on a phone, and other weights come without the program", async () => {
  const page = await visit(PHONE);
  await says(page, "Draw in the square.");
  await drawByTouch(page, SEVEN);
  await says(page, "It reads 7.");
  const first = await barHeights(page);
  assert.equal(first.indexOf(Math.max(...first)), 7);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.viewport.width);
  await photograph(page, "phone");

  const fetched = [];
  page.on("request", (request) => fetched.push(new URL(request.url()).pathname));
  await page.getByLabel("retrained.safetensors").tap();
  await page.locator("#weights:enabled").waitFor();
  await says(page, "It reads 7.");
  assert.notDeepEqual(await barHeights(page), first);
  await page.getByLabel("digits.ptd").tap();
  assert.deepEqual(await barHeights(page), first);
  assert.deepEqual(fetched, ["/examples/digits/retrained.safetensors"]);
});

test("a mouse draws, and the button clears", async () => {
  const page = await visit({ viewport: { width: 1100, height: 700 } });
  await says(page, "Draw in the square.");
  const points = await pointsOn(page, ZERO);
  await page.mouse.move(points[0].x, points[0].y);
  await page.mouse.down();
  for (const { x, y } of points) {
    await page.mouse.move(x, y);
  }
  await page.mouse.up();
  await says(page, "It reads 0.");
  await photograph(page, "desktop");
  await page.getByRole("button", { name: "Clear" }).click();
  assert.deepEqual(await barHeights(page), Array(10).fill(0));
});

for (const name of ["digits.pte", "digits.ptd", "unladen_bg.wasm", "index.js"]) {
  test(`the page says that ${name} failed to load`, async () => {
    const page = await visit(PHONE, (page) => page.route(`**/${name}`, (route) => route.fulfill({ status: 404 })));
    assert.ok((await page.getByRole("alert").textContent()).includes(name));
    assert.ok(await page.getByLabel("digits.ptd").isDisabled());
  });
}

test("other weights that fail leave the first in use, and can be tried again", async () => {
  const answer = (route) => route.fulfill({ body: "<b>This is no model.</b>" });
  const page = await visit(PHONE, (page) => page.route("**/retrained.safetensors", answer, { times: 1 }));
  await says(page, "Draw in the square.");
  await drawByTouch(page, SEVEN);
  await page.getByLabel("retrained.safetensors").tap();
  assert.match(await page.getByRole("alert").textContent(), /failed to load.*retrained\.safetensors/);
  await says(page, "It reads 7.");
  assert.ok(await page.getByLabel("digits.ptd").isChecked());
  await photograph(page, "failure");

  await page.getByLabel("retrained.safetensors").tap();
  await page.locator("#weights:enabled").waitFor();
  assert.ok(await page.getByLabel("retrained.safetensors").isChecked());
  assert.ok(await page.locator("#problem").isHidden());
});
