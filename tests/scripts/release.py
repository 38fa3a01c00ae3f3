"""Write the files that later releases must go on reading, with what PyTorch computes.

usage: release.py UNLADEN OUT_DIR      (needs the packages in requirements.txt)

Run it once for each release, with that release's binary and a new folder in tests/releases.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file, save_model
from torch import Tensor, nn

TESTS = Path(__file__).resolve().parent.parent
CALLS = 2


class Net(nn.Module):
    """Has a batch norm to fold, tied weights, state, and a buffer that no checkpoint holds."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)
        self.table, self.tied, self.head = nn.Embedding(12, 32), nn.Linear(32, 12), nn.Linear(12, 3)
        self.tied.weight = self.table.weight
        self.register_buffer("calls", torch.ones(1))
        self.register_buffer("gain", torch.tensor([1.0, 2.0, 0.5]), persistent=False)

    def forward(self, image: Tensor, ids: Tensor) -> dict[str, Tensor]:
        self.calls.add_(1)
        features = self.norm(self.conv(image)).relu().flatten(1) + self.table(ids)
        return {"scores": self.head(self.tied(features).tanh()) * self.gain, "calls": self.calls.clone()}


def trained() -> Net:
    net = Net().eval()
    for weight in (*net.parameters(), net.norm.running_mean):
        weight.normal_(std=0.3)
    net.norm.running_var.uniform_(0.5, 2.0)
    return net


def inputs(batch: int) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, 2, 4, 6), torch.randint(12, (batch,))


def numbered(tensors: list[Tensor]) -> dict[str, Tensor]:
    return {str(position): tensor for position, tensor in enumerate(tensors)}


class Release:
    def __init__(self, unladen: Path, out: Path, sources: Path) -> None:
        self.unladen, self.out, self.sources = unladen, out, sources

    def run(self, folder: str, command: str, status: int = 0) -> None:
        (self.out / folder).mkdir(exist_ok=True)
        words = [word.replace("SOURCES", str(self.sources)) for word in command.split()]
        done = subprocess.run([self.unladen, *words], cwd=self.out / folder, capture_output=True, text=True)
        if done.returncode != status:
            raise RuntimeError(f"`{command}` in {folder}: {done.stderr}")

    def case(self, folder: str, program: str, data: list[str], expected: str, atol: float = 1e-4) -> None:
        calls = [{"input": f"../in{n}.safetensors", "output": f"{expected}{n}.safetensors"} for n in range(CALLS)]
        runs = [{"method": "forward", "calls": calls}]
        case = {"program": program, "data": data, "runs": runs, "rtol": 0.0, "atol": atol}
        (self.out / folder).mkdir(exist_ok=True)
        (self.out / folder / "case.json").write_text(json.dumps(case) + "\n")

    def rounded_case(self, folder: str, program: str, exact: str) -> None:
        """PyTorch does not round as the export does, so these results are the release's own."""
        calls = " ".join(f"--input ../in{n}.safetensors --output out{n}.safetensors" for n in range(CALLS))
        self.run(folder, f"run {program} --data model.ptd {calls}")
        for n in range(CALLS):
            found = load_file(self.out / folder / f"out{n}.safetensors")
            torch.testing.assert_close(found, load_file(self.out / f"{exact}{n}.safetensors"), rtol=0.0, atol=0.4)
        self.case(folder, program, ["model.ptd"], "out", atol=0.02)

    def write_sources(self) -> None:
        calls = [inputs(batch) for batch in (3, 1)]
        for n, call in enumerate(calls):
            save_file(numbered(list(call)), self.out / f"in{n}.safetensors")
        first, second = trained(), trained()
        second.conv.load_state_dict(first.conv.state_dict())
        save_model(second, str(self.out / "retrained.safetensors"))
        batch = {0: torch.export.Dim("batch", max=4)}
        for name, net in (("first", first), ("second", second)):
            program = torch.export.export(net, calls[0], dynamic_shapes=(batch, batch))
            torch.export.save(program, self.sources / f"{name}.pt2")
            for n, call in enumerate(calls):
                save_file(numbered(list(net(*call).values())), self.out / f"{name}{n}.safetensors")

    def write_exports(self) -> None:
        export = "export SOURCES/first.pt2 --output model.pte --weights model.ptd"
        for backend in ("portable", "xnn", "executor"):
            self.run(backend, f"{export} --backend {backend}")
            self.case(backend, "model.pte", ["model.ptd"], "../first")
        formats = {
            "8da4w": "--quantize 8da4w",
            "8da8w": "--quantize 8da8w",
            "bf16": "--dtype bf16",
            "f16": "--dtype f16",
        }
        for name in ("portable", "xnn", "executor", *formats):
            swappable, refitted = f"{name}-swappable", f"{name}-refitted"
            program = f"../{swappable}/model.pte"
            self.run(swappable, f"{export} --swappable {formats.get(name, f'--backend {name}')}")
            self.run(refitted, f"refit {program} --from ../retrained.safetensors --weights model.ptd")
            if name in formats:
                self.rounded_case(swappable, "model.pte", "first")
                self.rounded_case(refitted, program, "second")
            else:
                self.case(swappable, "model.pte", ["model.ptd"], "../first")
                self.case(refitted, program, ["model.ptd"], "../second")

    def write_tool_outputs(self) -> None:
        self.run("merged", "merge ../xnn/model.pte --data ../xnn/model.ptd --output model.pte")
        self.case("merged", "model.pte", [], "../first")
        source = "../xnn-swappable/model.pte --data ../xnn-swappable/model.ptd"
        self.run("split", f"split {source} --output model.pte --weights head.*=head.ptd --weights body.ptd")
        self.case("split", "model.pte", ["head.ptd", "body.ptd"], "../first")
        models = "--model a=../xnn/model.pte,../xnn/model.ptd --model b=../portable/model.pte,../portable/model.ptd"
        self.run("shared", f"share {models} --common common.ptd --output .")
        self.case("shared", "a.pte", ["common.ptd", "a.ptd"], "../first")
        self.case("shared-too", "../shared/b.pte", ["../shared/common.ptd", "../shared/b.ptd"], "../first")
        self.run("newer", "export SOURCES/second.pt2 --output model.pte --weights model.ptd")
        self.case("newer", "model.pte", ["model.ptd"], "../second")
        self.run(
            "rekeyed", "refit ../xnn/model.pte --from ../newer/model.pte --data ../newer/model.ptd --weights a.ptd"
        )
        self.case("rekeyed", "../xnn/model.pte", ["a.ptd"], "../second")
        self.run("converted", "convert ../xnn/model.ptd model.safetensors")
        self.case("converted", "../xnn/model.pte", ["model.safetensors"], "../first")
        self.run(".", "diff xnn-swappable/model.ptd xnn-refitted/model.ptd --output overlay.ptd", status=1)
        self.run(".", "diff xnn-swappable/model.ptd xnn-refitted/model.ptd --patch update.patch", status=1)

    def write_notes(self) -> None:
        """One pair of files has all that safetensors can hold only as metadata."""
        image = torch.tensor([[[[1, 2]], [[10, 20]]]], dtype=torch.uint8)
        notes = {"dim_orders": {"image": [0, 2, 3, 1]}, "untyped": ["blob"], "names": {"blob": ["fc.weight"]}}
        metadata = {f"unladen.{key}": json.dumps(note) for key, note in notes.items()} | {"epoch": "3"}
        save_file({"image": image, "blob": image.flatten().clone()}, self.sources / "notes.safetensors", metadata)
        self.run(".", "convert SOURCES/notes.safetensors notes.ptd")
        self.run(".", "convert notes.ptd notes.safetensors")

    def write_language_model(self) -> None:
        folder = self.out / "llm"
        shutil.copytree(TESTS / "checkpoints/lora", folder / "lora")
        shutil.copytree(TESTS / "checkpoints/llama", folder / "llama")
        slots = "--dtype bf16 --lora-rank 4 --lora-targets q_proj,v_proj"
        self.run("llm", f"export llama {slots} --output model.pte --weights model.ptd")
        self.run("llm", "refit model.pte --from lora --weights lora.ptd")
        shutil.move(folder / "llama/expected.json", folder)
        shutil.rmtree(folder / "llama")

    def write_family(self, name: str, base: str, adapter: str, flags: str = "") -> None:
        """A language model with slots, an adapter for them, and the replies that transformers gives."""
        folder = self.out / name
        folder.mkdir()
        for kind, source in (("base", base), ("adapter", adapter)):
            shutil.copytree(TESTS / "checkpoints" / source, self.sources / name / source)
            shutil.move(self.sources / name / source / "expected.json", folder / f"{kind}.json")
        export = f"export SOURCES/{name}/{base} --dtype bf16 --lora-rank 2 {flags}"
        self.run(name, f"{export} --output model.pte --weights model.ptd")
        self.run(name, f"refit model.pte --from SOURCES/{name}/{adapter} --data model.ptd --weights adapter.ptd")

    def write_task(self) -> None:
        folder = self.out / "task"
        shutil.copytree(TESTS / "tasks", self.sources / "tasks")
        slots = "--lora-rank 4 --lora-targets q_lin,v_lin"
        self.run("task", f"export SOURCES/tasks/encoder.pt2 {slots} --output model.pte --weights model.ptd")
        self.run("task", "refit model.pte --from SOURCES/tasks/sentiment --weights sentiment.ptd")
        shutil.copytree(TESTS / "tasks/spam", folder / "spam")
        for name in ("ids", "sentiment", "spam"):
            shutil.copy(TESTS / f"tasks/{name}.safetensors", folder)


def main(unladen: Path, out: Path) -> None:
    out.mkdir(parents=True)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as sources:
        release = Release(unladen.resolve(), out, Path(sources))
        release.write_sources()
        release.write_exports()
        release.write_tool_outputs()
        release.write_notes()
        release.write_language_model()
        release.write_family("window", "gemma3", "gemma3-lora")
        release.write_family("recurrent", "qwen3_5", "qwen3_5-lora")
        release.write_family("dora", "llama", "dora", "--lora-targets q_proj,down_proj,embed_tokens --half-cache")
        release.write_task()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
