// The repository's fixtures, in Node.

import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";

import { readList } from "./safetensors.js";

export const ROOT = new URL("../../../../", import.meta.url);

/** The path of a file of the repository. */
export function fixture(name) {
  return fileURLToPath(new URL(name, ROOT));
}

export const PROGRAM = fixture("examples/digits/digits.pte");
export const WEIGHTS = fixture("examples/digits/digits.ptd");
export const RETRAINED = fixture("examples/digits/retrained.safetensors");

export async function tensorsOf(name) {
  return readList(await readFile(fixture(name)));
}

export const SEVEN = await tensorsOf("examples/digits/seven.safetensors");
