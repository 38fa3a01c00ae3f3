/// <reference lib="es2022" />
/// <reference lib="esnext.disposable" />

/** A program (`.pte`) with its weights (`.ptd` or safetensors). */
export class Module {
  private constructor();

  /** Reads the files side by side, and verifies their tables. Weights are verified by the first call that uses them. */
  static open(program: Source, options?: OpenOptions): Promise<Module>;

  /** The names of the methods. */
  readonly methods: string[];

  /** What a method, by default `forward`, takes and gives. This needs no weights. */
  signature(method?: string): Signature;

  /** Calls a method that keeps no state, by default `forward`. Inputs by position give outputs by position. */
  run(inputs: readonly Input[], method?: string): Tensor[];
  /** Inputs by name give outputs by name. Where the program records no name, a position such as `"0"` serves. */
  run(inputs: Readonly<Record<string, Input>>, method?: string): Record<string, Tensor>;

  /** Starts a series of calls that keep state, such as a cache. */
  session(options?: SessionOptions): Session;

  /** A module whose weights are the overlay's where that has them. It shares all others with this one. */
  withOverlay(overlay: Source, options?: LoadOptions): Promise<Module>;

  /** Lets go of the weights. Sessions and overlays that were made from this module keep working. */
  close(): void;
  [Symbol.dispose](): void;
}

/** A series of calls. It owns their state, and keeps its weights alive. */
export interface Session {
  /** As `Module.run`, for any method. */
  run(inputs: readonly Input[], method?: string): Tensor[];
  run(inputs: Readonly<Record<string, Input>>, method?: string): Record<string, Tensor>;

  /** A copy of all that a method, by default `forward`, keeps between calls. */
  state(method?: string): Record<string, Tensor>;

  /** Replaces the named parts of a method's state. If one does not fit, nothing changes. */
  setState(state: Readonly<Record<string, Input>>, method?: string): void;

  /** Puts all state back to what it was before the first call. */
  reset(): void;

  /** Goes on with a module that differs from this session's by overlays, and keeps the state. */
  rebind(module: Module): void;

  /** Frees the state. */
  close(): void;
  [Symbol.dispose](): void;
}

/** A file: its URL, a response, a blob or its bytes. In Node, a string that is no URL is a path. */
export type Source = string | URL | Response | PromiseLike<Response> | Blob | ArrayBufferLike | ArrayBufferView;

export interface LoadOptions {
  /** Called as the files arrive. */
  onProgress?: (progress: Progress) => void;
  /** Stops the download, and rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface OpenOptions extends LoadOptions {
  /** The files of weights. */
  data?: readonly Source[];
  /** Skips the checksums, for files that something else vouches for. */
  unchecked?: boolean;
  /** Changes bounds on what the files may ask for, such as `arena_bytes`. */
  limits?: Readonly<Record<string, number>>;
  /** Where the package's `.wasm` is, if a bundler has moved it. It is loaded once, by the first `open`. */
  wasm?: string | URL;
}

export interface SessionOptions {
  /** Lets all methods share their buffers, for programs that ExecuTorch exported with `share_mutable_buffers=True`. */
  shareState?: boolean;
}

/** Bytes of all the files together. */
export interface Progress {
  loaded: number;
  /** Unknown while the length of any file is, as when a server compresses it. */
  total: number | undefined;
}

/** A row-major tensor. An output is a copy, which later calls leave alone. A number is a tensor of rank 0. */
export interface Tensor {
  dtype: Dtype;
  shape: number[];
  data: TensorData;
}

/** `null` stands for Python's `None`. */
export type Input = InputTensor | number | bigint | boolean | string | null;

export interface InputTensor {
  /** The default is the array's own type. */
  dtype?: Dtype;
  shape: readonly number[];
  data: TensorData | Uint8ClampedArray;
}

/**
 * A type that JavaScript lacks travels as its bits: `bool` in a `Uint8Array`, and `f16` and `bf16` in a `Uint16Array`.
 * A complex number is two floats.
 */
export type TensorData =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

export type Dtype =
  | `f${16 | 32 | 64}`
  | `${"i" | "u"}${8 | 16 | 32 | 64}`
  | `c${32 | 64 | 128}`
  | `f8${"e5m2" | "e4m3fn" | "e5m2fnuz" | "e4m3fnuz"}`
  | `q${"i8" | "u8" | "i32" | "u4x2" | "u2x4"}`
  | "bf16"
  | "bits16"
  | "bool";

export interface Signature {
  inputs: Port[];
  outputs: Port[];
  /** What else a call must meet, such as `mask.shape[1] == ids.shape[1]`. */
  conditions: string[];
}

/** One input or output. */
export interface Port {
  /** Null unless the exporter recorded one. */
  name: string | null;
  /** Null for a value that was fixed at export. */
  dtype: Dtype | null;
  /** The size of each dimension, or the range of its sizes. It is null for anything but a tensor. */
  shape: (number | { min: number; max: number })[] | null;
}

/** Any failure but an argument of the wrong JavaScript type, which is a `TypeError`. */
export class UnladenError extends Error {
  constructor(kind: ErrorKind, message: string, options?: ErrorOptions);
  readonly kind: ErrorKind;
}

export type ErrorKind =
  | "io"
  | "malformed"
  | "missing"
  | "data-mismatch"
  | "no-such-method"
  | "needs-session"
  | "invalid-input"
  | "unsupported"
  | "limit"
  | "closed"
  | "panic";
