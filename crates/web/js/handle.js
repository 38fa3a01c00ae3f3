// Owns what lives in WebAssembly's memory, and deals with a trap while it is in use.

import { UnladenError } from "./error.js";

/** @type {string | undefined} */
let lastPanic;

/**
 * Rust calls this just before it traps.
 * @param {string} message
 */
export function notePanic(message) {
  lastPanic = message;
}

/** @template {{ free(): void }} Native */
export class Handle {
  /** @type {Native | undefined} */
  #native;
  #what;

  /**
   * @param {string} what
   * @param {Native} native
   */
  constructor(what, native) {
    this.#what = what;
    this.#native = native;
  }

  /**
   * @template T
   * @param {(native: Native) => T} call
   * @returns {T}
   */
  use(call) {
    if (!this.#native) {
      throw new UnladenError("closed", `the ${this.#what} is closed`);
    }
    try {
      return call(this.#native);
    } catch (error) {
      const failure = error instanceof WebAssembly.RuntimeError ? panicOf(error) : error;
      if (failure instanceof UnladenError && failure.kind === "panic") {
        // Rust never gives back what it had borrowed, so this can be neither used nor freed.
        this.#native = undefined;
      }
      throw failure;
    }
  }

  close() {
    this.#native?.free();
    this.#native = undefined;
  }
}

/** @param {Error} trap */
function panicOf(trap) {
  const reason = lastPanic ?? `${trap.message}; memory may have run out`;
  lastPanic = undefined;
  return new UnladenError("panic", `the call was given up: ${reason}`, { cause: trap });
}
