// Each kind of source, progress, and files that are damaged or do not arrive.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";

import { Module } from "unladen";

import { failure } from "./support/failure.js";
import { PROGRAM, SEVEN, WEIGHTS, fixture, tensorsOf } from "./support/files.js";
import { serve } from "./support/server.js";

const [program, weights] = [await readFile(PROGRAM), await readFile(WEIGHTS)];
const openWith = (file, options) => Module.open(program, { data: [file], ...options });
const expected = (await openWith(weights)).run(SEVEN);

const start = (response, done) =>
  response.setHeader("content-length", weights.length).write(weights.subarray(0, 99), done);
const server = await serve({
  "/compressed": (_, response) => response.setHeader("content-encoding", "gzip").end(gzipSync(weights)),
  "/dropped": (_, response) => start(response, () => response.destroy()),
  "/stalled": (_, response) => start(response),
  "/refused": (request) => request.destroy(),
});
after(() => server.close());
const url = `${server.origin}/examples/digits/digits.ptd`;

/** A response whose body comes in pieces. */
function inPieces(bytes, statedLength) {
  const pieces = [bytes.subarray(0, 1000), bytes.subarray(1000, 5000), bytes.subarray(5000)];
  const headers = statedLength === undefined ? {} : { "content-length": statedLength };
  return new Response(ReadableStream.from(pieces), { headers });
}

for (const [kind, source] of Object.entries({
  "a path": () => WEIGHTS,
  "a file URL": () => pathToFileURL(WEIGHTS),
  "a URL": () => url,
  "a compressed download": () => new URL("/compressed", url),
  "a promise of a response": () => fetch(url),
  "a response of unknown length": () => inPieces(weights),
  "a response that understates its length": () => inPieces(weights, 2000),
  "a response that overstates its length": () => inPieces(weights, 1e6),
  "a blob": () => new Blob([weights]),
  "a buffer": () => new Uint8Array(weights).buffer,
  "a view": () => new DataView(Uint8Array.from([0, ...weights]).buffer, 1),
})) {
  test(`weights come from ${kind}`, async () => {
    let last;
    const module = await openWith(source(), { onProgress: (progress) => (last = progress) });
    assert.deepEqual(module.run(SEVEN), expected);
    assert.deepEqual(last, { loaded: program.length + weights.length, total: program.length + weights.length });
  });
}

test("progress is told of each piece", async () => {
  const seen = [];
  const base = await Module.open(program);
  await base.withOverlay(inPieces(weights, weights.length), { onProgress: (progress) => seen.push(progress) });
  const steps = [0, 1000, 5000, weights.length].map((loaded) => ({ loaded, total: weights.length }));
  assert.deepEqual(seen, steps);
});

test("a file that does not arrive is named, without its query", async () => {
  const used = await fetch(url);
  await used.arrayBuffer();
  for (const [source, message] of [
    [`${server.origin}/absent.ptd?signature=1`, /absent\.ptd: .* 404/],
    [`${server.origin}/dropped`, /dropped/],
    [`${server.origin}/refused`, /refused/],
    [used, /read already/],
    [fixture("absent.ptd"), /absent\.ptd.*ENOENT/],
    [fixture("examples"), /not a regular file/],
  ]) {
    await assert.rejects(openWith(source), failure("io", message));
  }
  assert.deepEqual((await openWith(url)).run(SEVEN), expected);
});

test("one failure stops the other downloads", async () => {
  let cancelled;
  const wasCancelled = new Promise((resolve) => (cancelled = resolve));
  const stalled = new Response(new ReadableStream({ cancel: () => cancelled(true) }));
  await assert.rejects(Module.open(fixture("absent.pte"), { data: [stalled] }), failure("io", /absent/));
  assert.ok(await wasCancelled);
});

test("a signal stops a download, as does a callback that throws", async () => {
  const reason = new Error("enough");
  const isReason = (error) => error === reason;
  const stopper = new AbortController();
  const onProgress = ({ loaded }) => loaded > program.length && stopper.abort(reason);
  await assert.rejects(openWith(`${server.origin}/stalled`, { signal: stopper.signal, onProgress }), isReason);
  await assert.rejects(openWith(new Promise(() => {}), { signal: stopper.signal }), isReason);
  await assert.rejects(openWith(url, { onProgress: () => stopper.signal.throwIfAborted() }), isReason);
});

test("a file that is cut, or of another kind, is malformed", async () => {
  for (const length of [0, 7, 40, 1000, weights.length - 1]) {
    await assert.rejects(openWith(weights.subarray(0, length)), failure("malformed", /data file 0/));
  }
  await assert.rejects(Module.open(program.subarray(0, 1000)), failure("malformed", /the program/));
  await assert.rejects(Module.open(new File([weights], "chosen.ptd")), failure("malformed", /chosen\.ptd/));
});

test("a damaged weight is found by its checksum, unless that is turned off", async () => {
  const folder = "tests/releases/0.1.0";
  const path = fixture(`${folder}/portable-swappable/model.pte`);
  const damaged = await readFile(fixture(`${folder}/portable-refitted/model.ptd`));
  const inputs = await tensorsOf(`${folder}/in0.safetensors`);
  const sound = (await Module.open(path, { data: [damaged] })).session().run(inputs);
  const checkpoint = await readFile(fixture(`${folder}/retrained.safetensors`));
  const position = damaged.indexOf(checkpoint.subarray(-16));
  assert.ok(position > 0, "the checkpoint's last weights are in the file");
  damaged[position + 2] ^= 0x40;
  const checked = await Module.open(path, { data: [damaged] });
  assert.throws(() => checked.session().run(inputs), failure("malformed", /damaged/));
  const unchecked = await Module.open(path, { data: [damaged], unchecked: true });
  assert.notDeepEqual(unchecked.session().run(inputs), sound);
});
