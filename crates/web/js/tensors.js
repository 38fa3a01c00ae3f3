// Converts between JavaScript's values and the tensors that cross into WebAssembly.

/** @import { Dtype, Input, InputTensor, Tensor, TensorData } from "./index.js" */

import { Tensors } from "../wasm/unladen.js";
import { UnladenError, typeName, wrongType } from "./error.js";
import { Handle } from "./handle.js";

/** @typedef {readonly Input[] | Readonly<Record<string, Input>>} Inputs */
/** @typedef {[key: string, dtype: Dtype, shape: number[], bytes: Uint8Array<ArrayBuffer>]} Output */

/**
 * Each array, and the types that it holds, its own first.
 * @type {[{ name: string, new (buffer: ArrayBuffer): TensorData }, Dtype[]][]}
 */
const ARRAYS = [
  [Float32Array, ["f32", "c64"]],
  [Float64Array, ["f64", "c128"]],
  [Int8Array, ["i8", "qi8"]],
  [Int16Array, ["i16"]],
  [Int32Array, ["i32", "qi32"]],
  [BigInt64Array, ["i64"]],
  [Uint8Array, ["u8", "bool", "qu8", "qu4x2", "qu2x4", "f8e5m2", "f8e4m3fn", "f8e5m2fnuz", "f8e4m3fnuz"]],
  [Uint16Array, ["u16", "f16", "bf16", "c32", "bits16"]],
  [Uint32Array, ["u32"]],
  [BigUint64Array, ["u64"]],
];

const ARRAY_OF_DTYPE = new Map(ARRAYS.flatMap(([array, dtypes]) => dtypes.map((dtype) => [dtype, array])));

/** @type {Map<string, Dtype[]>} */
const DTYPES_OF_ARRAY = new Map(ARRAYS.map(([array, dtypes]) => [array.name, dtypes]));
DTYPES_OF_ARRAY.set("Uint8ClampedArray", ["u8"]).set("Float16Array", ["f16", "c32"]);

/**
 * Copies `inputs` into WebAssembly's memory for the time of `use`.
 * @template T
 * @param {Inputs} inputs
 * @param {(tensors: Tensors) => T} use
 * @returns {T}
 */
export function withTensors(inputs, use) {
  if (!Array.isArray(inputs) && typeName(inputs) !== "Object") {
    throw wrongType("the tensors", "in an array or an object", inputs);
  }
  if (ArrayBuffer.isView(/** @type {{ data?: unknown }} */ (inputs).data)) {
    throw new TypeError("a single tensor must be in an array or an object too, as in [{ data, shape }]");
  }
  const handle = new Handle("tensors", new Tensors());
  try {
    return handle.use((tensors) => {
      for (const [key, input] of Object.entries(inputs)) {
        const { dtype, shape, data } = toTensor(input, `tensor ${JSON.stringify(key)}`);
        const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
        tensors.add(key, dtype, Float64Array.from(shape), bytes);
      }
      return use(tensors);
    });
  } finally {
    handle.close();
  }
}

/**
 * Calls a method, and gives its outputs in the form of its inputs: by position or by name.
 * @param {Handle<{ run(method: string, tensors: Tensors): Output[], free(): void }>} callee
 * @param {Inputs} inputs
 * @param {string} method
 */
export function call(callee, inputs, method) {
  requireMethodName(method);
  const outputs = withTensors(inputs, (tensors) => callee.use((native) => native.run(method, tensors)));
  return Array.isArray(inputs) ? outputs.map(fromOutput) : byName(outputs);
}

/** @param {Output[]} outputs */
export function byName(outputs) {
  return Object.fromEntries(outputs.map((output) => [output[0], fromOutput(output)]));
}

/** @param {unknown} method */
export function requireMethodName(method) {
  if (typeof method !== "string") {
    throw wrongType("the name of the method", "a string", method);
  }
}

/**
 * @param {Output} output
 * @returns {Tensor}
 */
function fromOutput([, dtype, shape, bytes]) {
  const array = ARRAY_OF_DTYPE.get(dtype) ?? Uint8Array;
  return { dtype, shape, data: new array(bytes.buffer) };
}

/**
 * @param {Input} input
 * @param {string} label
 * @returns {Required<InputTensor>}
 */
function toTensor(input, label) {
  switch (typeof input) {
    case "number":
      // A whole number serves for a float too, but not the other way round.
      return Number.isSafeInteger(input)
        ? toTensor(BigInt(input), label)
        : { dtype: "f64", shape: [], data: Float64Array.of(input) };
    case "bigint":
      if (BigInt.asIntN(64, input) !== input) {
        throw new UnladenError("invalid-input", `${label}: ${input} does not fit an i64`);
      }
      return { dtype: "i64", shape: [], data: BigInt64Array.of(input) };
    case "boolean":
      return { dtype: "bool", shape: [], data: Uint8Array.of(Number(input)) };
    case "string": {
      const data = new TextEncoder().encode(input);
      return { dtype: "u8", shape: [data.length], data };
    }
    default:
      return input === null ? toTensor("", label) : checked(input, label);
  }
}

/**
 * @param {InputTensor} tensor
 * @param {string} label
 * @returns {Required<InputTensor>}
 */
function checked(tensor, label) {
  if (typeName(tensor) !== "Object") {
    throw wrongType(label, "{ data, shape }, a number, a boolean, a string or null", tensor);
  }
  const { data, shape } = tensor;
  const dtypes = ArrayBuffer.isView(data) ? DTYPES_OF_ARRAY.get(typeName(data)) : undefined;
  if (!dtypes) {
    throw wrongType(`the data of ${label}`, "a typed array", data);
  }
  const dtype = tensor.dtype ?? dtypes[0];
  if (!dtypes.includes(dtype)) {
    throw new TypeError(`${label}: a ${typeName(data)} holds ${dtypes.join(" or ")}, not ${String(dtype)}`);
  }
  if (!Array.isArray(shape) || !Array.from(shape).every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw new TypeError(`the shape of ${label} must be an array of whole numbers, none below zero`);
  }
  return { dtype, shape, data };
}
