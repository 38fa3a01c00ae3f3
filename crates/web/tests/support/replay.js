// Runs one case of the corpus, in Node and in a browser.

import { readList } from "./safetensors.js";

/**
 * Throws unless the case in `folder`, a URL, gives its outputs or its refusal. `read` gives the bytes at a URL.
 * The result is the number of outputs and refusals that were compared.
 */
export async function replay({ Module, UnladenError }, folder, read) {
  const description = JSON.parse(new TextDecoder().decode(await read(new URL("case.json", folder))));
  const tensors = async (name) => readList(await read(new URL(name, folder)));
  let compared = 0;
  let module;
  try {
    const data = description.data.map((name) => new URL(name, folder));
    module = await Module.open(new URL(description.program, folder), { data });
    for (const { method, calls } of description.runs) {
      const session = module.session();
      for (const call of calls) {
        const outputs = session.run(await tensors(call.input), method);
        if (!description.refuse) {
          compared += compare(outputs, await tensors(call.output), description);
        }
      }
      session.close();
    }
  } catch (error) {
    if (error instanceof UnladenError && description.refuse?.every((word) => error.message.includes(word))) {
      return 1;
    }
    throw error;
  } finally {
    module?.close();
  }
  if (description.refuse) {
    throw new Error("the case was not refused");
  }
  return compared;
}

/** Throws unless the lists of tensors are alike, and gives their length. */
export function compare(outputs, expected, { rtol, atol }) {
  const describe = (tensors) => tensors.map(({ dtype, shape, data }) => `${data.length} of ${dtype}[${shape}]`).join();
  if (describe(outputs) !== describe(expected)) {
    throw new Error(`the outputs are ${describe(outputs)}, not ${describe(expected)}`);
  }
  outputs.forEach((output, position) => {
    const [found, wanted] = [numbers(output), numbers(expected[position])];
    const isFloat = /^(f|bf|c)/.test(output.dtype);
    wanted.forEach((value, index) => {
      const isNear = isFloat && isFinite(value) && Math.abs(found[index] - value) <= atol + rtol * Math.abs(value);
      if (!isNear && !Object.is(found[index], value)) {
        throw new Error(`element ${index} of output ${position} is ${found[index]}, not ${value}`);
      }
    });
  });
  return outputs.length;
}

function numbers({ dtype, data }) {
  if (dtype === "bf16") {
    return new Float32Array(Uint32Array.from(data, (bits) => bits << 16).buffer);
  }
  return dtype === "f16" ? Float32Array.from(data, widenHalf) : data;
}

function widenHalf(bits) {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 0x1f;
  const fraction = (bits & 0x3ff) / 1024;
  if (exponent === 0x1f) {
    return fraction === 0 ? sign * Infinity : NaN;
  }
  return sign * (exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15));
}
