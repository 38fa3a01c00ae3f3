// Cargo's runner for Rust tests that are built for WebAssembly. They cannot print there, so a failure is a trap, and its
// stack names the test.

import { readFile } from "node:fs/promises";

const { instance } = await WebAssembly.instantiate(await readFile(process.argv[2]));
process.exitCode = instance.exports.main(0, 0);
