/** @import * as api from "./index.js" */
/** @import { Inputs } from "./tensors.js" */

import { NativeModule, Opener } from "../wasm/unladen.js";
import { typeName, wrongType } from "./error.js";
import { Handle } from "./handle.js";
import { withFiles } from "./load.js";
import { startRuntime } from "./runtime.js";
import { Session } from "./session.js";
import { call, requireMethodName } from "./tensors.js";

/** @implements {api.Module} */
export class Module {
  #handle;

  /** @param {NativeModule} native */
  constructor(native) {
    if (!(native instanceof NativeModule)) {
      throw new TypeError("a module comes from `await Module.open(...)`, not from `new`");
    }
    this.#handle = new Handle("module", native);
  }

  /**
   * @param {api.Source} program
   * @param {api.OpenOptions} options
   */
  static async open(program, options = {}) {
    requireOptions(options, ["data", "unchecked", "limits", "wasm", "onProgress", "signal"]);
    const { data = [], unchecked = false, limits = {}, wasm, onProgress, signal } = options;
    if (!Array.isArray(data)) {
      throw wrongType("`data`", "an array of files", data);
    }
    requireBoolean("`unchecked`", unchecked);
    requireLimits(limits);

    /** @type {[string, api.Source][]} */
    const sources = data.map((file, index) => [`data file ${index}`, file]);
    sources.unshift(["the program", program]);
    return withFiles(sources, { onProgress, signal, ready: startRuntime(wasm) }, ([programFile, ...dataFiles]) => {
      const handle = new Handle("opener", new Opener(unchecked));
      try {
        return handle.use((opener) => {
          Object.entries(limits).forEach(([name, value]) => opener.setLimit(name, value));
          dataFiles.forEach((file) => file.use((buffer) => opener.addData(buffer)));
          return new Module(programFile.use((buffer) => opener.open(buffer)));
        });
      } finally {
        handle.close();
      }
    });
  }

  get methods() {
    return this.#handle.use((module) => module.methods());
  }

  /** @returns {api.Signature} */
  signature(method = "forward") {
    requireMethodName(method);
    return JSON.parse(this.#handle.use((module) => module.signature(method)));
  }

  /**
   * @param {Inputs} inputs
   * @returns {any} What the overloads in index.d.ts say.
   */
  run(inputs, method = "forward") {
    return call(this.#handle, inputs, method);
  }

  /**
   * @param {api.SessionOptions} options
   * @returns {api.Session}
   */
  session(options = {}) {
    requireOptions(options, ["shareState"]);
    const { shareState = false } = options;
    requireBoolean("`shareState`", shareState);
    const native = this.#handle.use((module) => module.session(shareState));
    return new Session(native, Module.#handleOf);
  }

  /**
   * @param {api.Source} overlay
   * @param {api.LoadOptions} options
   * @returns {Promise<Module>}
   */
  async withOverlay(overlay, options = {}) {
    requireOptions(options, ["onProgress", "signal"]);
    // A handle of its own, so that the caller may close this module while the overlay arrives.
    const base = new Handle(
      "module",
      this.#handle.use((module) => module.share()),
    );
    try {
      return await withFiles([["the overlay", overlay]], options, ([file]) => {
        return new Module(base.use((module) => file.use((buffer) => module.withOverlay(buffer))));
      });
    } finally {
      base.close();
    }
  }

  close() {
    this.#handle.close();
  }

  [Symbol.dispose]() {
    this.close();
  }

  /** @param {unknown} module */
  static #handleOf(module) {
    if (!(module instanceof Module)) {
      throw wrongType("the module", "a Module", module);
    }
    return module.#handle;
  }
}

/**
 * An option that is misspelt would otherwise be ignored.
 * @param {object} options
 * @param {string[]} known
 */
function requireOptions(options, known) {
  if (typeName(options) !== "Object") {
    throw wrongType("the options", "an object", options);
  }
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`there is no option ${JSON.stringify(unknown)}, only ${known.join(", ")}`);
  }
}

/**
 * @param {string} what
 * @param {unknown} value
 */
function requireBoolean(what, value) {
  if (typeof value !== "boolean") {
    throw wrongType(what, "true or false", value);
  }
}

/** @param {Readonly<Record<string, number>>} limits */
function requireLimits(limits) {
  if (typeName(limits) !== "Object") {
    throw wrongType("`limits`", "an object", limits);
  }
  for (const [name, value] of Object.entries(limits)) {
    if (typeof value !== "number" || !(value >= 0)) {
      throw new TypeError(`the limit ${JSON.stringify(name)} must be a number, not below zero`);
    }
  }
}
