// Signatures, inputs, sessions, overlays and closing.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { Module } from "unladen";

import { failure } from "./support/failure.js";
import { PROGRAM, RETRAINED, SEVEN, WEIGHTS, fixture, tensorsOf } from "./support/files.js";
import { compare } from "./support/replay.js";

const NAMED = "tests/releases/0.1.0";
const STATEFUL = "tests/corpus/flow/buffer_initialized";

const openDigits = () => Module.open(PROGRAM, { data: [WEIGHTS] });
const digits = await openDigits();
const expected = digits.run(SEVEN);
const [image] = SEVEN;

test("outputs are typed arrays that later calls leave alone", () => {
  const [scores, digit] = digits.run(SEVEN);
  digits.run([{ data: new Float32Array(64 * 512), shape: [512, 1, 8, 8] }]);
  assert.deepEqual(digit, { dtype: "i64", shape: [1], data: BigInt64Array.of(7n) });
  assert.ok(scores.data[7] > 0.5);
});

test("a signature gives types, sizes and ranges", () => {
  assert.deepEqual(digits.methods, ["forward"]);
  const { inputs, outputs } = digits.signature();
  assert.equal(inputs[0].dtype, "f32");
  assert.deepEqual(inputs[0].shape[0], { min: 0, max: 512 });
  assert.equal(outputs[1].dtype, "i64");
  assert.throws(() => digits.signature("backward"), failure("no-such-method", /"forward"/));
});

test("inputs by name give outputs by name", async () => {
  const module = await Module.open(fixture(`${NAMED}/xnn/model.pte`), { data: [fixture(`${NAMED}/xnn/model.ptd`)] });
  const inputs = await tensorsOf(`${NAMED}/in0.safetensors`);
  const signature = module.signature();
  assert.ok([...signature.inputs, ...signature.outputs].every(({ name }) => name));
  const named = (ports, tensors) => Object.fromEntries(ports.map(({ name }, at) => [name, tensors[at]]).reverse());
  const byPosition = module.session().run(inputs);
  assert.deepEqual(module.session().run(named(signature.inputs, inputs)), named(signature.outputs, byPosition));
  assert.deepEqual(digits.run({ 0: image }), { ...expected });
});

test("a view into a larger array is read from its own start", () => {
  const data = Float32Array.from([9, ...image.data, 9]).subarray(1, -1);
  assert.deepEqual(digits.run([{ data, shape: image.shape }]), expected);
});

test("plain values are tensors of rank 0", () => {
  for (const [value, layout] of [
    [3, "i64[]"],
    [3n, "i64[]"],
    [0.5, "f64[]"],
    [true, "bool[]"],
    ["où", "u8[3]"],
    [null, "u8[0]"],
  ]) {
    assert.throws(
      () => digits.run([value]),
      (error) => error.message.endsWith(`but got ${layout}`),
    );
  }
});

test("inputs that do not fit are refused, and the module goes on", () => {
  for (const [inputs, message] of [
    [[], /input 0 is missing/],
    [[image, image], /no input "1"/],
    [{ pixels: image }, /no input "pixels"/],
    [[{ ...image, data: new Float32Array(63) }], /64 elements, but 63/],
    [[{ data: new Float64Array(64), shape: image.shape }], /but got f64/],
    [[{ ...image, shape: [64] }], /but got f32\[64\]/],
    [[{ data: new Float32Array(64 * 513), shape: [513, 1, 8, 8] }], /at most 512/],
    [[{ ...image, shape: [2 ** 32 + 1, 1, 8, 8] }], /too large/],
    [[{ ...image, shape: [2 ** 26 + 1, 1, 8, 8] }], /too large/],
    [[{ ...image, shape: [...Array(16).fill(1), 64] }], /17/],
    [[2n ** 63n], /does not fit/],
  ]) {
    assert.throws(() => digits.run(inputs), failure("invalid-input", message));
  }
  assert.deepEqual(digits.run(SEVEN), expected);
});

test("an argument of the wrong type is a TypeError", async () => {
  const detached = new Float32Array(64);
  structuredClone(detached, { transfer: [detached.buffer] });
  for (const misuse of [
    () => digits.run(),
    () => digits.run(image),
    () => digits.run(image.data),
    () => digits.run([image.data]),
    () => digits.run([undefined]),
    () => digits.run("forward", SEVEN),
    () => digits.run(SEVEN, 0),
    () => digits.run([{ data: image.data }]),
    () => digits.run([{ ...image, data: [...image.data] }]),
    () => digits.run([{ ...image, data: detached }]),
    () => digits.run([{ ...image, dtype: "i32" }]),
    () => digits.run([{ ...image, shape: [-1, 1, 8, 8] }]),
    () => digits.run([{ ...image, shape: [0.5, 2, 8, 8] }]),
    () => digits.session({ shared: true }),
    () => digits.session().rebind({}),
    () => new Module(PROGRAM),
  ]) {
    assert.throws(misuse, TypeError, String(misuse));
  }
  for (const options of [[WEIGHTS], { data: WEIGHTS }, { weights: [] }, { data: [7] }, { unchecked: "no" }]) {
    await assert.rejects(Module.open(PROGRAM, options), TypeError);
  }
  assert.deepEqual(digits.run(SEVEN), expected);
});

test("limits can be changed by name", async () => {
  const module = await Module.open(PROGRAM, { data: [WEIGHTS], limits: { arena_bytes: 1000 } });
  assert.throws(() => module.run(SEVEN), failure("limit", /arena_bytes/));
  await assert.rejects(Module.open(PROGRAM, { limits: { arena: 1 } }), failure("invalid-input", /arena_bytes/));
  await assert.rejects(Module.open(PROGRAM, { limits: { arena_bytes: -1 } }), TypeError);
});

test("an overlay leaves the module as it was, and a session can move to it", async () => {
  const newer = await digits.withOverlay(RETRAINED);
  const whole = await Module.open(PROGRAM, { data: [RETRAINED] });
  assert.deepEqual(newer.run(SEVEN), whole.run(SEVEN));
  assert.notDeepEqual(newer.run(SEVEN), expected);
  assert.deepEqual(digits.run(SEVEN), expected);

  const session = digits.session();
  assert.deepEqual(session.run(SEVEN), expected);
  session.rebind(newer);
  assert.deepEqual(session.run(SEVEN), whole.run(SEVEN));
  assert.throws(() => session.rebind(whole), failure("data-mismatch"));
  await assert.rejects(digits.withOverlay(fixture(`${NAMED}/overlay.ptd`)), failure("data-mismatch", /overlay\.ptd/));
});

test("an adapter goes on its foundation as an overlay", async () => {
  const folder = "tests/corpus/separation/lora_rank2";
  const base = await Module.open(fixture(`${folder}/model.pte`), { data: [fixture(`${folder}/foundation.ptd`)] });
  const inputs = await tensorsOf(`${folder}/in0.safetensors`);
  assert.throws(() => base.run(inputs), failure("missing"));
  const adapted = await base.withOverlay(fixture(`${folder}/adapter.ptd`));
  compare(adapted.run(inputs), await tensorsOf(`${folder}/out0.safetensors`), { rtol: 1e-4, atol: 1e-5 });
});

test("state moves between sessions", async () => {
  const module = await Module.open(fixture(`${STATEFUL}/model.pte`));
  const inputs = await tensorsOf(`${STATEFUL}/in0.safetensors`);
  assert.throws(() => module.run(inputs), failure("needs-session"));
  const [session, other] = [module.session(), module.session()];
  const first = session.run(inputs);
  const state = session.state();
  const second = session.run(inputs);
  assert.notDeepEqual(second, first);

  const [name] = Object.keys(state);
  assert.throws(() => other.setState({ ...state, absent: 1 }), failure("invalid-input", /"absent"/));
  assert.throws(() => other.setState({ [name]: true }), failure("invalid-input", /not bool\[\]/));
  assert.deepEqual(other.run(inputs), first);
  other.reset();
  other.setState(state);
  assert.deepEqual(other.run(inputs), second);
  other.reset();
  assert.deepEqual(other.run(inputs), first);
});

test("what a module made outlives its closing", async () => {
  const module = await openDigits();
  const session = module.session();
  const overlaid = module.withOverlay(await readFile(WEIGHTS));
  module[Symbol.dispose]();
  module.close();
  for (const use of [() => module.run(SEVEN), () => module.methods, () => session.rebind(module)]) {
    assert.throws(use, failure("closed", /module is closed/));
  }
  await assert.rejects(module.withOverlay(RETRAINED), failure("closed"));
  assert.deepEqual((await overlaid).run(SEVEN), expected);
  assert.deepEqual(session.run(SEVEN), expected);
  session[Symbol.dispose]();
  assert.throws(() => session.run(SEVEN), failure("closed", /session is closed/));
});
