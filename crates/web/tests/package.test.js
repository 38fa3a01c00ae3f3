// Installs the packed package in a new folder, and runs the code of its documentation there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { fixture } from "./support/files.js";
import { PACKAGE } from "./support/server.js";

const folder = mkdtempSync(join(tmpdir(), "unladen-web-"));
after(() => rmSync(folder, { recursive: true }));
const run = (command, ...args) => execFileSync(command, args, { cwd: folder, encoding: "utf8" }).trim();

writeFileSync(join(folder, "package.json"), JSON.stringify({ private: true, type: "module" }));
run("npm", "install", "--offline", "--no-audit", `./${run("npm", "pack", "--silent", PACKAGE)}`);
cpSync(fixture("examples/digits"), folder, { recursive: true });
cpSync(fixture("tests/corpus/flow/buffer_initialized/model.pte"), join(folder, "counter.pte"));

for (const page of ["docs/web.md", "crates/web/package/README.md"]) {
  test(`the code of ${page} has the right types, and runs`, () => {
    const blocks = Array.from(readFileSync(fixture(page), "utf8").matchAll(/^```js\n(.*?)^```/gms), ([, code]) => code);
    writeFileSync(join(folder, "page.js"), blocks.join("\n"));
    const compiler = fixture("crates/web/node_modules/.bin/tsc");
    run(compiler, "--strict", "--checkJs", "--noEmit", "--module", "nodenext", "--target", "es2022", "page.js");
    assert.match(run(process.execPath, "page.js"), /Float32Array\(10\)/);
  });
}

test("the module is under 4 MB", () => {
  assert.ok(statSync(join(folder, "node_modules/unladen/wasm/unladen_bg.wasm")).size < 4e6);
});
