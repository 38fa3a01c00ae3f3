/** @import * as api from "./index.js" */
/** @import { NativeModule, NativeSession } from "../wasm/unladen.js" */
/** @import { Inputs } from "./tensors.js" */

import { Handle } from "./handle.js";
import { byName, call, requireMethodName, withTensors } from "./tensors.js";

/** @implements {api.Session} */
export class Session {
  #handle;
  #handleOf;

  /**
   * @param {NativeSession} native
   * @param {(module: api.Module) => Handle<NativeModule>} handleOf Looks inside a module.
   */
  constructor(native, handleOf) {
    this.#handle = new Handle("session", native);
    this.#handleOf = handleOf;
  }

  /**
   * @param {Inputs} inputs
   * @returns {any} What the overloads in index.d.ts say.
   */
  run(inputs, method = "forward") {
    return call(this.#handle, inputs, method);
  }

  state(method = "forward") {
    requireMethodName(method);
    return byName(this.#handle.use((session) => session.state(method)));
  }

  /** @param {Readonly<Record<string, api.Input>>} state */
  setState(state, method = "forward") {
    requireMethodName(method);
    withTensors(state, (tensors) => this.#handle.use((session) => session.setState(method, tensors)));
  }

  reset() {
    this.#handle.use((session) => session.reset());
  }

  /** @param {api.Module} module */
  rebind(module) {
    this.#handleOf(module).use((native) => this.#handle.use((session) => session.rebind(native)));
  }

  close() {
    this.#handle.close();
  }

  [Symbol.dispose]() {
    this.close();
  }
}
