// Streams files into WebAssembly's memory.

/** @import { LoadOptions, Progress, Source } from "./index.js" */
/** @import { Incoming } from "./source.js" */

import { FileBuffer } from "../wasm/unladen.js";
import { typeName, unreadable, wrongType } from "./error.js";
import { Handle } from "./handle.js";
import { connect } from "./source.js";

/**
 * Reads the sources side by side, lends them to `use`, and frees what that leaves. The first failure stops them all.
 * @template T
 * @param {[role: string, source: Source][]} sources
 * @param {LoadOptions & { ready?: Promise<unknown> }} options Nothing is written before the runtime is `ready`.
 * @param {(files: Handle<FileBuffer>[]) => T} use
 * @returns {Promise<T>}
 */
export async function withFiles(sources, { onProgress, signal, ready }, use) {
  const stopper = new AbortController();
  const stopped = signal ? AbortSignal.any([signal, stopper.signal]) : stopper.signal;
  /** @type {Progress[]} */
  const progress = sources.map(() => ({ loaded: 0, total: undefined }));
  /** @type {Handle<FileBuffer>[]} */
  const files = [];

  const loads = sources.map(async ([role, source], index) => {
    const [incoming] = await Promise.all([connect(source, role, stopped), ready]);
    if (stopped.aborted) {
      return incoming.stream.cancel();
    }
    files[index] = new Handle("file", new FileBuffer(incoming.name));
    await receive(incoming, files[index], stopped, (own) => {
      progress[index] = own;
      onProgress?.(sum(progress));
    });
  });
  try {
    await Promise.race([Promise.all(loads), rejection(stopped)]);
    signal?.throwIfAborted();
    return use(files);
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  } finally {
    stopper.abort();
    files.forEach((file) => file.close());
  }
}

/**
 * Copies each piece as it arrives, while the stated length holds. Any others wait until the true length is known, since
 * a buffer that grew would leave gaps in a memory that never shrinks.
 * @param {Incoming} incoming
 * @param {Handle<FileBuffer>} file
 * @param {AbortSignal} signal
 * @param {(progress: Progress) => void} report
 */
async function receive({ name, length, stream }, file, signal, report) {
  const reader = stream.getReader();
  // Cancelling a stream that has failed only repeats its failure.
  signal.addEventListener("abort", () => reader.cancel().catch(() => {}));
  /** @type {Uint8Array[]} */
  const waiting = [];
  let loaded = 0;

  file.use((buffer) => buffer.reserve(length ?? 0));
  report({ loaded, total: length });
  for (;;) {
    const { done, value: piece } = await reader.read().catch((cause) => Promise.reject(unreadable(name, cause)));
    signal.throwIfAborted();
    if (done) {
      break;
    }
    if (typeName(piece) !== "Uint8Array") {
      throw wrongType(`each piece of ${name}`, "a Uint8Array", piece);
    }
    loaded += piece.length;
    const fits = loaded <= (length ?? 0);
    if (fits) {
      file.use((buffer) => buffer.append(piece));
    } else {
      file.use((buffer) => buffer.requireLength(loaded));
      waiting.push(piece);
    }
    report({ loaded, total: fits ? length : undefined });
  }
  if (waiting.length > 0) {
    file.use((buffer) => {
      buffer.reserve(loaded);
      waiting.forEach((piece) => buffer.append(piece));
    });
  }
  if (loaded !== length) {
    report({ loaded, total: loaded });
  }
}

/**
 * @param {Progress[]} parts
 * @returns {Progress}
 */
function sum(parts) {
  const loaded = parts.reduce((bytes, part) => bytes + part.loaded, 0);
  const total = parts.reduce((bytes, part) => bytes + (part.total ?? NaN), 0);
  return { loaded, total: Number.isNaN(total) ? undefined : total };
}

/**
 * Rejects once `signal` is aborted, so that nobody waits for a response that was fetched without it.
 * @param {AbortSignal} signal
 * @returns {Promise<never>}
 */
function rejection(signal) {
  return new Promise((_, reject) => {
    signal.throwIfAborted();
    signal.addEventListener("abort", () => reject(signal.reason));
  });
}
