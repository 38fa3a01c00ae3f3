"""Export a checkpoint of each family in `8da4w`, and set a step of decoding beside the memory's bandwidth.

usage: decode_families.py UNLADEN FOLDER [--rounds N] [FAMILY ...]

Each checkpoint has the sizes of its family's smallest member and random weights, and loses layers
until it fits 2 GiB. FOLDER keeps the exports for later runs, and needs room for 8 GB. This needs Linux on
x86-64, a C compiler and the packages in tests/scripts/requirements.txt.
"""

import argparse
import json
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers
from export_memory import peak_anonymous_mib
from safetensors.torch import save_file

LARGEST_CHECKPOINT = 2 << 30
POSITION = 64
THREADS = (1, 2)
# Four bits for each weight, and a scale of two bytes for 32 of them.
BYTES_PER_WEIGHT = 0.5 + 2 / 32


def sizes(vocabulary: int, width: int, mlp: int, layers: int, heads: int, key_heads: int) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "tie_word_embeddings": True,
        "max_position_embeddings": 32768,
    }


# By model type: Gemma 3 270M, Granite 3 2B, Granite 4 350M, LFM2 350M, Mistral 7B, Phi-4-mini, Qwen3.5 0.8B and
# SmolLM3 3B.
FAMILIES: dict[str, dict[str, Any]] = {
    "gemma3_text": sizes(262144, 640, 2048, 18, 4, 1) | {"sliding_window": 512},
    "granite": sizes(49159, 2048, 8192, 40, 32, 8)
    | {"attention_multiplier": 1 / 64, "embedding_multiplier": 12, "residual_multiplier": 0.22, "logits_scaling": 8},
    "granitemoehybrid": sizes(100352, 1024, 2048, 28, 16, 4)
    | {"shared_intermediate_size": 2048, "num_local_experts": 0, "position_embedding_type": "rope"}
    | {"layer_types": ["attention"] * 28},
    "lfm2": sizes(65536, 1024, 6656, 16, 16, 8) | {"full_attn_idxs": [2, 5, 8, 10, 12, 14]},
    "mistral": sizes(32000, 4096, 14336, 32, 32, 8) | {"tie_word_embeddings": False, "sliding_window": 4096},
    "phi3": sizes(200064, 3072, 8192, 32, 24, 8) | {"partial_rotary_factor": 0.75},
    "qwen3_5_text": sizes(248320, 1024, 3584, 24, 8, 2) | {"linear_num_value_heads": 16},
    "smollm3": sizes(128256, 2048, 11008, 36, 16, 4),
}


def write_checkpoint(model_type: str, folder: Path) -> None:
    settings = FAMILIES[model_type]
    for layers in range(settings["num_hidden_layers"], 0, -1):
        config = transformers.AutoConfig.for_model(model_type, **settings | {"num_hidden_layers": layers})
        with torch.device("meta"):
            parameters = dict(transformers.AutoModelForCausalLM.from_config(config).named_parameters())
        if 2 * sum(it.numel() for it in parameters.values()) <= LARGEST_CHECKPOINT:
            break
    tensors = {name: torch.empty(it.shape, dtype=torch.bfloat16) for name, it in parameters.items()}
    for name, tensor in tensors.items():
        tensor.normal_(mean=float("norm" in name), std=0.02)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    config.save_pretrained(folder)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def step(unladen: Path, program: Path, threads: int) -> dict[str, float]:
    """The figures of `unladen bench` for one token at POSITION."""
    inputs = program.with_name("step.safetensors")
    save_file({"0": torch.tensor([[5]]), "1": torch.tensor([POSITION])}, inputs)
    flags = [f"--data={program.with_suffix('.ptd')}", f"--input={inputs}", f"--threads={threads}"]
    return json.loads(output_of(unladen, "bench", program, *flags, "--runs=20", "--json"))


def bandwidths(limits: Path, file: Path) -> dict[int, float]:
    """The best rate at which `file` is read, in bytes a second, by the number of threads."""
    parts = output_of(limits, file).split("thread(s)")[1:]
    return {n: 1e9 * max(map(float, re.findall(r"([\d.]+) GB/s", part))) for n, part in zip(THREADS, parts)}


def export_family(unladen: Path, model_type: str, folder: Path) -> None:
    """Leave the export in `folder`, with what it cost, and none of the checkpoint's weights."""
    write_checkpoint(model_type, folder)
    command: list[str | Path] = [unladen, "export", folder, "--quantize=8da4w"]
    command += ["--output", folder / "model.pte", "--weights", folder / "model.ptd"]
    peak = peak_anonymous_mib(command)
    (folder / "model.safetensors").unlink()
    (folder / "peak_mib").write_text(f"{peak:.0f}")


def measure_family(args: argparse.Namespace, folder: Path, limits: Path) -> str:
    config = json.loads((folder / "config.json").read_text())
    program = folder / "model.pte"
    read: float = program.with_suffix(".ptd").stat().st_size
    if not config["tie_word_embeddings"]:
        # A step reads one row of an embedding that is not the head too.
        read -= config["vocab_size"] * config["hidden_size"] * BYTES_PER_WEIGHT
    times: dict[int, list[float]] = {threads: [] for threads in THREADS}
    shares: dict[int, list[float]] = {threads: [] for threads in THREADS}
    for _ in range(args.rounds):
        for threads, bandwidth in bandwidths(limits, program.with_suffix(".ptd")).items():
            times[threads].append(step(args.unladen, program, threads)["median_ms"])
            shares[threads].append(100 * read / (times[threads][-1] / 1e3) / bandwidth)
    cells = [folder.name, config["num_hidden_layers"], (folder / "peak_mib").read_text(), f"{read / 2**20:.0f}"]
    for threads in THREADS:
        low, middle, high = min(shares[threads]), statistics.median(shares[threads]), max(shares[threads])
        cells += [f"{statistics.median(times[threads]):.1f}", f"{middle:.0f} ({low:.0f} to {high:.0f})"]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("unladen", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    for family in args.families:
        if not (args.folder / family / "peak_mib").exists():
            export_family(args.unladen, family, args.folder / family)
    limits = args.folder.resolve() / "limits"
    output_of("cc", "-O2", "-march=native", "-fopenmp", Path(__file__).with_name("limits.c"), "-o", limits)

    headings = ["Family", "Layers", "Export's private MiB", "MiB read in a step"]
    for threads in THREADS:
        headings += [f"Step on {threads}, ms", "% of the bandwidth"]
    lines = ["| " + " | ".join(headings) + " |", "|---|" + "--:|" * (len(headings) - 1)]
    lines += [measure_family(args, args.folder / family, limits) for family in args.families]
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
