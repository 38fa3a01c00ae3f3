// The package in Chromium: every case, a worker, and what only a browser does.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";

import { CASES } from "./support/cases.js";
import { launch } from "./support/chromium.js";
import { WEIGHTS } from "./support/files.js";
import { PACKAGE_ROUTE, html, serve } from "./support/server.js";

const ENTRY = `${PACKAGE_ROUTE}/js/index.js`;
const weights = await readFile(WEIGHTS);

const server = await serve({ "/blank": html(`<script type="importmap">{"imports":{"unladen":"${ENTRY}"}}</script>`) });
const otherOrigin = await serve({
  "/compressed": (_, response) => {
    response.setHeader("access-control-allow-origin", "*").setHeader("content-encoding", "gzip");
    response.end(gzipSync(weights));
  },
});
const browser = await launch();
after(async () => {
  await browser.close();
  server.close();
  otherOrigin.close();
});

async function blankPage() {
  const page = await browser.newPage();
  await page.goto(`${server.origin}/blank`);
  return page;
}

const page = await blankPage();

for (const folder of CASES) {
  test(folder, async () => {
    const compared = await page.evaluate(async (folder) => {
      const { replay } = await import("/crates/web/tests/support/replay.js");
      const read = async (url) => (await fetch(url)).arrayBuffer();
      return replay(await import("unladen"), new URL(folder, location.origin), read);
    }, folder);
    assert.ok(compared > 0);
  });
}

test("a worker runs a model, and transfers its output", async () => {
  const script = `
    import { Module } from "${server.origin}${ENTRY}";
    const folder = "${server.origin}/examples/digits";
    const module = await Module.open(folder + "/digits.pte", { data: [folder + "/digits.ptd"] });
    const [scores] = module.run([{ data: new Float32Array(64), shape: [1, 1, 8, 8] }]);
    postMessage(scores, [scores.data.buffer]);`;
  const sum = await page.evaluate(async (script) => {
    const worker = new Worker(URL.createObjectURL(new Blob([script], { type: "text/javascript" })), { type: "module" });
    const { data: scores } = await new Promise((onmessage, onerror) => Object.assign(worker, { onmessage, onerror }));
    return scores.data.reduce((sum, score) => sum + score);
  }, script);
  assert.ok(Math.abs(sum - 1) < 1e-5, `the probabilities add up to ${sum}`);
});

test("a compressed file from another origin arrives whole, though its length is understated", async () => {
  const { last, shape } = await page.evaluate(async (url) => {
    const { Module } = await import("unladen");
    const base = await Module.open("/examples/digits/digits.pte");
    let last;
    const module = await base.withOverlay(url, { onProgress: (progress) => (last = progress) });
    const [{ shape }] = module.run([{ data: new Float32Array(64), shape: [1, 1, 8, 8] }]);
    return { last, shape };
  }, `${otherOrigin.origin}/compressed`);
  assert.deepEqual(last, { loaded: weights.length, total: weights.length });
  assert.deepEqual(shape, [1, 10]);
});

test("a runtime that failed to load is tried again, from where the caller says", async () => {
  const outcomes = await (
    await blankPage()
  ).evaluate(async (folder) => {
    const { Module } = await import("unladen");
    const outcomes = [];
    for (const wasm of [`${folder}/absent.wasm`, `${folder}/unladen.js`, `${folder}/unladen_bg.wasm`]) {
      const opening = Module.open("/examples/digits/digits.pte", { wasm });
      outcomes.push(await opening.then(({ methods }) => methods[0]).catch(({ kind }) => kind));
    }
    return outcomes;
  }, `${PACKAGE_ROUTE}/wasm`);
  assert.deepEqual(outcomes, ["io", "unsupported", "forward"]);
});
