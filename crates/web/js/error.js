/** @import { ErrorKind } from "./index.js" */

export class UnladenError extends Error {
  /**
   * @param {ErrorKind} kind
   * @param {string} message
   * @param {ErrorOptions} [options]
   */
  constructor(kind, message, options) {
    super(message, options);
    this.name = "UnladenError";
    this.kind = kind;
  }
}

/**
 * The error for a file that cannot be fetched or read.
 * @param {string} name
 * @param {unknown} cause
 */
export function unreadable(name, cause) {
  const reason = cause instanceof Error ? cause.message : String(cause);
  return new UnladenError("io", `cannot read ${name}: ${reason}`, { cause });
}

/**
 * The error for an argument that is not what it must be.
 * @param {string} what
 * @param {string} expected
 * @param {unknown} value
 */
export function wrongType(what, expected, value) {
  return new TypeError(`${what} must be ${expected}, but is of type ${typeName(value)}`);
}

/**
 * Such as `Float32Array`. Unlike `instanceof`, this holds for values from another frame.
 * @param {unknown} value
 */
export function typeName(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}
