// Files that the command writes today: their checksums, adapters and warnings. UNLADEN names the command.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";

import { Module } from "unladen";

import { failure } from "./support/failure.js";
import { fixture, tensorsOf } from "./support/files.js";
import { compare } from "./support/replay.js";

const skip = !process.env.UNLADEN && "UNLADEN names no command";

/** A temporary copy of a folder of the repository, in which the command runs. */
function copyOf(context, name) {
  const folder = mkdtempSync(join(tmpdir(), "unladen-web-"));
  context.after(() => rmSync(folder, { recursive: true }));
  cpSync(fixture(name), folder, { recursive: true });
  return {
    path: (file) => join(folder, file),
    unladen: (...args) => execFileSync(resolve(process.env.UNLADEN), args, { cwd: folder, stdio: "pipe" }),
  };
}

test("each task's adapter gives PEFT's logits on one encoder", { skip }, async (context) => {
  const { path, unladen } = copyOf(context, "tests/tasks");
  unladen("export", "encoder.pt2", "--output", "m.pte", "--weights", "m.ptd", "--lora-rank", "4");
  const encoder = await Module.open(path("m.pte"), { data: [path("m.ptd")] });
  const ids = await tensorsOf("tests/tasks/ids.safetensors");
  for (const task of ["sentiment", "spam", "urgency"]) {
    unladen("refit", "m.pte", "--from", task, "--weights", `${task}.ptd`);
    const adapted = await encoder.withOverlay(path(`${task}.ptd`));
    compare(adapted.run(ids), await tensorsOf(`tests/tasks/${task}.safetensors`), { rtol: 0, atol: 1e-4 });
  }
});

test("a flipped bit anywhere in the weights is found", { skip }, async (context) => {
  const { path, unladen } = copyOf(context, "examples/digits");
  unladen("export", "digits.pt2", "--output", "m.pte", "--weights", "m.ptd");
  const seven = await tensorsOf("examples/digits/seven.safetensors");
  const read = async (weights) => (await Module.open(path("m.pte"), { data: [weights] })).run(seven)[1].data[0];
  const sound = readFileSync(path("m.ptd"));
  assert.equal(await read(sound), 7n);
  for (let position = 100; position < sound.length; position += 997) {
    const damaged = Uint8Array.from(sound);
    damaged[position] ^= 1;
    await assert.rejects(read(damaged), failure("malformed"), `at byte ${position}`);
  }
});

test("an adapter on another foundation is a warning on the console", { skip }, async (context) => {
  const { path, unladen } = copyOf(context, "tests/checkpoints/llama");
  unladen("export", ".", "--output", "own.pte", "--weights", "own.ptd", "--lora-rank", "8");
  unladen("refit", "own.pte", "--from", fixture("tests/checkpoints/lora"), "--weights", "lora.ptd");
  const checkpoint = readFileSync(path("model.safetensors"));
  checkpoint[checkpoint.length - 2] ^= 1;
  writeFileSync(path("model.safetensors"), checkpoint);
  unladen("export", ".", "--output", "other.pte", "--weights", "other.ptd", "--lora-rank", "8");

  const warn = context.mock.method(console, "warn", () => {});
  for (const name of ["own", "other"]) {
    const module = await Module.open(path(`${name}.pte`), { data: [path(`${name}.ptd`)] });
    await module.withOverlay(path("lora.ptd"));
  }
  assert.equal(warn.mock.callCount(), 1);
  assert.match(warn.mock.calls[0].arguments.join(" "), /another foundation than .*other\.pte$/);
});
