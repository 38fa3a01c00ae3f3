// Times the npm package beside onnxruntime-web's wasm backend, in Chromium on one thread, and prints a Markdown table.
//
// usage: node benches/web/compare.js [--rounds N] CASE...
//
// Each CASE is a folder that benches/scripts/export_models.py wrote, with its model.onnx. `.ci/web --build` makes the
// package, and `npm ci` in this folder installs the peer.

import { cpus } from "node:os";
import { basename, resolve } from "node:path";
import { parseArgs } from "node:util";

import { launch } from "../../crates/web/tests/support/chromium.js";
import { PACKAGE_ROUTE, html, serve } from "../../crates/web/tests/support/server.js";

const IMPORTS = {
  unladen: `${PACKAGE_ROUTE}/js/index.js`,
  "onnxruntime-web/wasm": "/benches/web/node_modules/onnxruntime-web/dist/ort.wasm.min.mjs",
};

const { values, positionals: folders } = parseArgs({
  options: { rounds: { type: "string", default: "15" } },
  allowPositionals: true,
});
const rounds = Number(values.rounds);
if (folders.length === 0 || !Number.isInteger(rounds) || rounds < 1) {
  console.error("usage: node benches/web/compare.js [--rounds N] CASE...");
  process.exit(2);
}

/**
 * The median, and the range.
 * @param {number[]} figures
 * @param {number} digits
 */
function summary(figures, digits, unit = "") {
  const sorted = figures.toSorted((a, b) => a - b).map((figure) => figure.toFixed(digits));
  return `${sorted[sorted.length >> 1]}${unit} (${sorted[0]} to ${sorted.at(-1)})`;
}

/**
 * @param {import("playwright-core").Browser} browser
 * @param {string} folder
 * @returns {Promise<{ ours: number[], theirs: number[], peerVersion: string }>}
 */
async function measure(browser, folder) {
  const blank = html(`<script type="importmap">${JSON.stringify({ imports: IMPORTS })}</script>`);
  const server = await serve({ "/case": resolve(folder), "/blank": blank });
  const page = await browser.newPage();
  try {
    await page.goto(`${server.origin}/blank`);
    return await page.evaluate(async (rounds) => (await import("/benches/web/race.js")).race("/case", rounds), rounds);
  } finally {
    await page.close();
    server.close();
  }
}

const browser = await launch();
try {
  console.log("| Model | unladen, ms | onnxruntime-web, ms | Speed |\n|---|--:|--:|--:|");
  let peer;
  for (const folder of folders) {
    const { ours, theirs, peerVersion } = await measure(browser, folder);
    const speeds = ours.map((time, round) => theirs[round] / time);
    console.log(
      `| \`${basename(folder)}\` | ${summary(ours, 1)} | ${summary(theirs, 1)} | ${summary(speeds, 2, "x")} |`,
    );
    peer = peerVersion;
  }
  console.log(`\n${rounds} rounds; onnxruntime-web ${peer}, Chromium ${browser.version()}, ${cpus()[0].model}`);
} finally {
  await browser.close();
}
