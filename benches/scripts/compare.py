#!/usr/bin/env python3
"""Time `unladen bench` beside ExecuTorch, ONNX Runtime and OpenVINO on what export_models.py or apps.py wrote.

usage: PYTHON compare.py [--unladen BINARY [--variant=FLAGS]...] [--threads N] [--rounds N] [--json] MODEL_DIR ...

The runtimes take turns, each in a fresh process, and every figure is the median over the
rounds, with the files in the page cache. Without --unladen only the peers are timed.
`--variant='--derived-mib 0'` times unladen once more, with those flags. The first result
comes after load_ms + first_ms.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXECUTORCH = HERE.parents[1] / "tests/scripts/executorch_cli.py"
FIGURES = ("load_ms", "first_ms", "median_ms", "private_mib")
Figures = dict[str, float]


def commands(folder: Path, inputs: str, args: argparse.Namespace, scratch: str) -> dict[str, list[str]]:
    case = json.loads((folder / "case.json").read_text())
    flags = ["--input", str(folder / inputs), "--threads", str(args.threads), "--runs", str(args.runs)]
    bench = ["bench", str(folder / case["program"]), *flags, "--json"]
    for name in case["data"]:
        bench += ["--data", str(folder / name)]
    found = {"executorch": [sys.executable, str(EXECUTORCH), *bench]}
    if args.packed_cache:
        found["executorch+cache"] = [*found["executorch"], "--packed-cache", f"{scratch}/packed"]
    if args.onnx_peers and (folder / "model.onnx").exists():
        for name, script in (("onnxruntime", "onnx_bench.py"), ("openvino", "openvino_bench.py")):
            found[name] = [sys.executable, str(HERE / script), str(folder / "model.onnx"), *flags]
    if args.unladen:
        found["unladen"] = [args.unladen, *bench]
        found |= {f"unladen {flags}": [args.unladen, *bench, *shlex.split(flags)] for flags in args.variant}
    return found


def measure(runtimes: dict[str, list[str]], rounds: int) -> dict[str, Figures]:
    samples: dict[str, list[Figures]] = {name: [] for name in runtimes}
    # The ONNX peers measure memory with the function of executorch_cli.py.
    environment = os.environ | {"PYTHONPATH": str(EXECUTORCH.parent)}
    for _ in range(rounds):
        for name, command in runtimes.items():
            done = subprocess.run(command, capture_output=True, text=True, env=environment)
            if done.returncode:
                sys.exit(f"{name} exited {done.returncode}: {done.stderr.strip()[-300:]}")
            samples[name].append(json.loads(done.stdout))
    return {name: {f: statistics.median(s[f] for s in rows) for f in FIGURES} for name, rows in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--unladen")
    parser.add_argument("--variant", action="append", default=[])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--onnx-peers", action="store_true", help="add ONNX Runtime and OpenVINO")
    parser.add_argument("--packed-cache", action="store_true", help="add ExecuTorch with its packed cache")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    results = {}
    speeds: dict[str, list[float]] = {}
    for folder in args.models:
        calls = json.loads((folder / "case.json").read_text())["runs"][0]["calls"]
        for call, suffix in zip(calls, [" prefill", " decode"] if folder.name.startswith("smollm2") else [""]):
            with tempfile.TemporaryDirectory() as scratch:
                rows = measure(commands(folder, call["input"], args, scratch), args.rounds)
            results[folder.name + suffix] = rows
            for name, row in ({} if args.json else rows).items():
                speeds.setdefault(name, []).append(rows["executorch"]["median_ms"] / row["median_ms"])
                cells = "  ".join(f"{f} {row[f]:8.2f}" for f in FIGURES)
                print(f"{folder.name + suffix:23} {name:24} {cells}  speed {speeds[name][-1]:.2f}x", flush=True)
    for name, ratios in speeds.items():
        print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.2f}x over {len(ratios)} workloads")
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
