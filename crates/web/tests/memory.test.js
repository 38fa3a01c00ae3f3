// The edges of a 32-bit memory. A stated length takes addresses, but no page is touched before its bytes arrive.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import * as unladen from "unladen";

import { failure } from "./support/failure.js";
import { PROGRAM, ROOT, SEVEN, WEIGHTS } from "./support/files.js";
import { replay } from "./support/replay.js";
import { CASES } from "./support/cases.js";

const { Module } = unladen;
const GIB = 2 ** 30;

const stalled = (length) => new Response(new ReadableStream(), { headers: { "content-length": length } });
const digitOfSeven = async () => (await Module.open(PROGRAM, { data: [WEIGHTS] })).run(SEVEN)[1].data[0];

/** Keeps `length` bytes of memory taken until the test ends. */
function occupy(context, length) {
  const stopper = new AbortController();
  return new Promise((onProgress, reject) => {
    const opening = Module.open(stalled(length), { signal: stopper.signal, onProgress }).catch(reject);
    context.after(() => {
      stopper.abort();
      return opening;
    });
  });
}

test("every case runs at addresses past 2 GiB, and a full memory is a limit", async (context) => {
  await occupy(context, 1.5 * GIB);
  await occupy(context, 1.5 * GIB);
  await assert.rejects(Module.open(stalled(1.5 * GIB)), failure("limit", /4 GiB/));
  for (const folder of CASES) {
    assert.ok((await replay(unladen, new URL(folder, ROOT), readFile)) > 0, folder);
  }
});

test("a file too large for 32 bits is refused before it is read", async () => {
  for (const length of [2 * GIB, 4 * GIB + 100, 2 ** 60]) {
    await assert.rejects(Module.open(PROGRAM, { data: [stalled(length)] }), failure("limit", /under 2 GiB/));
  }
  assert.equal(await digitOfSeven(), 7n);
});

test("sizes in a file do not wrap at 32 bits", async () => {
  for (const entry of [
    { dtype: "U8", shape: [4 * GIB + 8], data_offsets: [0, 8] },
    { dtype: "U8", shape: [8], data_offsets: [4 * GIB, 4 * GIB + 8] },
    { dtype: "F32", shape: [GIB + 2], data_offsets: [0, 8] },
  ]) {
    const header = new TextEncoder().encode(JSON.stringify({ entry }));
    const file = new Blob([BigUint64Array.of(BigInt(header.length)), header, new Uint8Array(8)]);
    await assert.rejects(Module.open(PROGRAM, { data: [file] }), failure("malformed"));
  }
  assert.equal(await digitOfSeven(), 7n);
});

test("closing gives memory back for the next model", async () => {
  const bytes = await readFile(WEIGHTS);
  // Were they kept, the third would not fit.
  for (let count = 0; count < 4; count++) {
    const file = new Response(bytes, { headers: { "content-length": 1.5 * GIB } });
    const module = await Module.open(PROGRAM, { data: [file] });
    assert.equal(module.run(SEVEN)[1].data[0], 7n);
    module.close();
  }
});

test("a trap closes what was in use, and nothing else", async (context) => {
  const native = await import(new URL("../wasm/unladen.js", import.meta.resolve("unladen")));
  const module = await Module.open(PROGRAM, { data: [WEIGHTS] });
  const session = module.session();
  // A real panic in the middle of the call: Rust cannot take an array that claims 2 GiB.
  const impossible = Object.defineProperty(new Uint8Array(), "length", { value: 2 * GIB });
  context.mock.method(native.NativeSession.prototype, "run", () => new native.FileBuffer("").append(impossible));
  assert.throws(() => session.run(SEVEN), failure("panic", /capacity overflow/));
  assert.throws(() => session.run(SEVEN), failure("closed"));
  assert.equal(module.run(SEVEN)[1].data[0], 7n);
});
