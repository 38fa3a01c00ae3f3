// Reads the inputs and outputs of cases, in Node and in a browser.

const ARRAYS = {
  bool: Uint8Array,
  u8: Uint8Array,
  u16: Uint16Array,
  u32: Uint32Array,
  u64: BigUint64Array,
  i8: Int8Array,
  i16: Int16Array,
  i32: Int32Array,
  i64: BigInt64Array,
  f16: Uint16Array,
  bf16: Uint16Array,
  f32: Float32Array,
  f64: Float64Array,
  c64: Float32Array,
};

/** The tensors named "0", "1" and so on. */
export function readList(file) {
  const { buffer } = new Uint8Array(file);
  const start = 8 + Number(new DataView(buffer).getBigUint64(0, true));
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const tensors = [];
  for (let entry; (entry = header[tensors.length]);) {
    const dtype = entry.dtype.toLowerCase();
    const [first, end] = entry.data_offsets;
    tensors.push({ dtype, shape: entry.shape, data: new ARRAYS[dtype](buffer.slice(start + first, start + end)) });
  }
  return tensors;
}
