// Turns each kind of source into a stream of bytes.

/** @import { Source } from "./index.js" */

import { UnladenError, typeName, unreadable, wrongType } from "./error.js";

/**
 * @typedef {object} Incoming
 * @property {string} name What errors call the file.
 * @property {number | undefined} length What its source says, which may be wrong.
 * @property {ReadableStream<Uint8Array>} stream
 */

/** Node's file system. An `import` of it would trouble browsers and bundlers. */
const fs = globalThis.process?.getBuiltinModule?.("node:fs");

/** Node's default of 64 KiB reads a large file several times slower. */
const READ_BYTES = 1 << 20;

/**
 * @param {Source} source
 * @param {string} role What to call it if it has no name, such as "the program".
 * @param {AbortSignal} [signal]
 * @returns {Promise<Incoming>}
 */
export async function connect(source, role, signal) {
  if (typeof source === "string" || source instanceof URL) {
    const path = pathOf(source);
    return path === undefined ? fromPromise(fetch(source, { signal }), nameOf(source)) : fromPath(path);
  }
  if (source instanceof Blob) {
    const name = "name" in source ? String(source.name) : role;
    return { name, length: source.size, stream: source.stream() };
  }
  if (ArrayBuffer.isView(source)) {
    return fromBytes(new Uint8Array(source.buffer, source.byteOffset, source.byteLength), role);
  }
  if (isBuffer(source)) {
    return fromBytes(new Uint8Array(source), role);
  }
  if (source instanceof Response) {
    return fromResponse(source, role);
  }
  if (typeof source?.then === "function") {
    return fromPromise(source, role);
  }
  throw wrongType(role, "a URL, a response, a blob or bytes", source);
}

/**
 * What Node's file system calls this location, if it is a file there.
 * @param {string | URL} location
 */
export function pathOf(location) {
  if (!fs || /^(https?|data|blob):/i.test(String(location))) {
    return undefined;
  }
  return /^file:/i.test(String(location)) ? new URL(location) : location;
}

/**
 * Leaves out the query, which may hold a signature, and the contents of a `data:` URL.
 * @param {string | URL} url
 */
export function nameOf(url) {
  return /^data:/i.test(String(url)) ? "a data URL" : String(url).replace(/[?#].*/s, "");
}

/**
 * @param {unknown} value
 * @returns {value is ArrayBufferLike}
 */
function isBuffer(value) {
  return ["ArrayBuffer", "SharedArrayBuffer"].includes(typeName(value));
}

/**
 * @param {Uint8Array} bytes
 * @param {string} name
 * @returns {Incoming}
 */
function fromBytes(bytes, name) {
  const stream = new ReadableStream({
    start(controller) {
      controller.enqueue(bytes);
      controller.close();
    },
  });
  return { name, length: bytes.length, stream };
}

/**
 * @param {PromiseLike<Response>} promise
 * @param {string} name
 */
async function fromPromise(promise, name) {
  const response = await promise.then(undefined, (cause) => Promise.reject(unreadable(name, cause)));
  if (!(response instanceof Response)) {
    throw wrongType(`what the promise of ${name} gives`, "a response", response);
  }
  return fromResponse(response, name);
}

/**
 * @param {Response} response
 * @param {string} role
 * @returns {Incoming}
 */
function fromResponse(response, role) {
  const name = nameOf(response.url) || role;
  if (!response.ok) {
    throw new UnladenError("io", `cannot read ${name}: the server answered with status ${response.status}`);
  }
  if (response.bodyUsed || response.body?.locked) {
    throw new UnladenError("io", `cannot read ${name}: the response has been read already`);
  }
  // The length of a compressed response is not that of the file.
  const stated = response.headers.has("content-encoding") ? "" : (response.headers.get("content-length") ?? "");
  const length = /^\d+$/.test(stated) ? Number(stated) : undefined;
  return { name, length, stream: response.body ?? new Blob([]).stream() };
}

/**
 * @param {string | URL} path
 * @returns {Promise<Incoming>}
 */
async function fromPath(path) {
  const name = String(path);
  const status = await fs.promises.stat(path).catch((cause) => Promise.reject(unreadable(name, cause)));
  if (!status.isFile()) {
    throw new UnladenError("io", `cannot read ${name}: it is not a regular file`);
  }
  // A generator opens the file only once it is read, so that a stream that is dropped holds nothing.
  async function* pieces() {
    yield* fs.createReadStream(path, { highWaterMark: READ_BYTES });
  }
  const streams = process.getBuiltinModule("node:stream/web");
  const stream = /** @type {ReadableStream<Uint8Array>} */ (streams.ReadableStream.from(pieces()));
  return { name, length: status.size, stream };
}
