// Damages the programs of the corpus. With 32 bits, sizes that are harmless elsewhere can wrap, and must still be refused.
// DAMAGE_TRIES sets the number of tries for each.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { Module, UnladenError } from "unladen";

import { CASES } from "./support/cases.js";
import { fixture, tensorsOf } from "./support/files.js";

const TRIES = Number(process.env.DAMAGE_TRIES ?? 50);
const EDGES = [2 ** 16, 2 ** 16 + 1, 2 ** 28, 2 ** 30, 2 ** 30 + 1, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 1, 1];
const LIMITS = { arena_bytes: 16 << 20, instructions: 10_000 };

/** Lehmer's generator, so that a failure repeats. */
function randomBelow(seed) {
  return (bound) => (seed = (seed * 48271) % 0x7fffffff) % bound;
}

async function run(program, data, inputs, method) {
  const module = await Module.open(program, { data, limits: LIMITS, unchecked: true });
  const session = module.session();
  try {
    session.run(inputs, method);
  } finally {
    session.close();
    module.close();
  }
}

for (const [index, folder] of CASES.entries()) {
  test(folder, async () => {
    const description = JSON.parse(await readFile(fixture(`${folder}case.json`), "utf8"));
    const [{ method, calls }] = description.runs;
    const inputs = await tensorsOf(folder + calls[0].input);
    const data = await Promise.all(description.data.map((name) => readFile(fixture(folder + name))));
    const sound = new Uint8Array(await readFile(fixture(folder + description.program)));
    const words = new Uint32Array(sound.buffer, 0, sound.length >> 2);
    // Small numbers are the sizes, counts and offsets, and the upper halves of those with 64 bits.
    const places = Array.from(words.keys()).filter((place) => words[place] < 1024);
    const random = randomBelow(index + 1);
    for (let count = 0; count < TRIES; count++) {
      const [place, edge] = [places[random(places.length)], EDGES[random(EDGES.length)]];
      const program = sound.slice();
      new DataView(program.buffer).setUint32(4 * place, edge, true);
      await run(program, data, inputs, method).catch((error) => {
        assert.ok(error instanceof UnladenError && error.kind !== "panic", `${edge} at byte ${4 * place}: ${error}`);
      });
    }
  });
}
