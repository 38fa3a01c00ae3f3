// Lists the cases: those that ExecuTorch wrote, and those of unladen's releases.

import assert from "node:assert/strict";
import { readdir } from "node:fs/promises";

import { fixture } from "./files.js";

/** Each folder from the root of the repository, with a slash at its end. */
export const CASES = [];
for (const folder of ["tests/corpus", "tests/releases"]) {
  const files = await readdir(fixture(folder), { recursive: true });
  const paths = files.map((file) => `${folder}/${file.replaceAll("\\", "/")}`).sort();
  CASES.push(...paths.filter((path) => path.endsWith("/case.json")).map((path) => path.slice(0, -"case.json".length)));
}
assert.ok(CASES.length > 200, "the corpus is found");
