// Loads the WebAssembly module, once.

import instantiate from "../wasm/unladen.js";
import { UnladenError, unreadable } from "./error.js";
import { nameOf, pathOf } from "./source.js";

/** @type {Promise<void> | undefined} */
let started;

/**
 * After a failure, the next call tries again.
 * @param {string | URL} [location]
 */
export function startRuntime(location) {
  // Bundlers find the file by this very form.
  started ??= start(location ?? new URL("../wasm/unladen_bg.wasm", import.meta.url)).catch((error) => {
    started = undefined;
    throw error;
  });
  return started;
}

/** @param {string | URL} location */
async function start(location) {
  const path = pathOf(location);
  const name = nameOf(location);
  try {
    const file = path === undefined ? location : process.getBuiltinModule("node:fs/promises").readFile(path);
    await instantiate({ module_or_path: file });
  } catch (cause) {
    if (cause instanceof WebAssembly.CompileError) {
      const problem = `cannot compile ${name}, which needs WebAssembly with SIMD: ${cause.message}`;
      throw new UnladenError("unsupported", problem, { cause });
    }
    throw unreadable(name, cause);
  }
}
