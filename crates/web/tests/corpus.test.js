// Every case gives its outputs through the package in Node.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import * as unladen from "unladen";

import { CASES } from "./support/cases.js";
import { ROOT } from "./support/files.js";
import { replay } from "./support/replay.js";

for (const folder of CASES) {
  test(folder, async () => {
    assert.ok((await replay(unladen, new URL(folder, ROOT), readFile)) > 0);
  });
}
