// The half of compare.js that runs in the browser.

import * as ort from "onnxruntime-web/wasm";
import { Module } from "unladen";

import { compare } from "../../crates/web/tests/support/replay.js";
import { readList } from "../../crates/web/tests/support/safetensors.js";

/** The browser optimises a function only once it has run for a while. */
const WARM_UP_MS = 3000;
const CALLS_IN_ROUND = 5;
const ONNX_TYPES = { f32: "float32", i64: "int64" };

/**
 * Checks both runtimes against the case's outputs, and then lets them take turns.
 * @param {string} folder
 * @param {number} rounds
 */
export async function race(folder, rounds) {
  const description = await (await fetch(`${folder}/case.json`)).json();
  const [{ input, output }] = description.runs[0].calls;
  const inputs = readList(await (await fetch(`${folder}/${input}`)).arrayBuffer());
  const expected = readList(await (await fetch(`${folder}/${output}`)).arrayBuffer());

  const data = description.data.map((name) => `${folder}/${name}`);
  const module = await Module.open(`${folder}/${description.program}`, { data });
  const callOurs = async () => module.run(inputs);
  compare(await callOurs(), expected, description);

  ort.env.wasm.numThreads = 1;
  const externalData = [{ path: "model.onnx.data", data: `${folder}/model.onnx.data` }];
  const options = { executionProviders: ["wasm"], externalData };
  const session = await ort.InferenceSession.create(`${folder}/model.onnx`, options);
  const tensors = inputs.map(({ dtype, data, shape }) => new ort.Tensor(ONNX_TYPES[dtype], data, shape));
  const feeds = Object.fromEntries(session.inputNames.map((name, position) => [name, tensors[position]]));
  const callTheirs = () => session.run(feeds);
  const results = Object.values(await callTheirs()).map(({ data, dims }) => ({ dtype: "f32", shape: dims, data }));
  compare(results, expected, description);

  for (const call of [callOurs, callTheirs]) {
    for (const start = performance.now(); performance.now() - start < WARM_UP_MS;) {
      await call();
    }
  }
  const [ours, theirs] = [[], []];
  for (let round = 0; round < rounds; round++) {
    ours.push(await medianTime(callOurs));
    theirs.push(await medianTime(callTheirs));
  }
  return { ours, theirs, peerVersion: ort.env.versions.web };
}

/** @param {() => Promise<unknown>} call */
async function medianTime(call) {
  const times = [];
  for (let count = 0; count < CALLS_IN_ROUND; count++) {
    const start = performance.now();
    await call();
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[CALLS_IN_ROUND >> 1];
}
