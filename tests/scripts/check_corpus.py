#!/usr/bin/env python3
"""Run corpus cases through a runtime's command line and compare the outputs.

examples:
  check_corpus.py --runtime target/release/unladen tests/corpus/separation
  check_corpus.py --runtime target/release/unladen --exporter target/release/unladen tests/corpus
  check_corpus.py --runtime 'PYTHON executorch_cli.py' --exporter target/release/unladen tests/corpus

With --exporter, only cases that have a .pt2 source are taken, and what runs is that
source exported afresh, with its weights in a separate file.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tensors


def call(command: list[Any], timeout: float) -> tuple[int, str]:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired:
        return -1, f"no answer in {timeout:g} s"
    return done.returncode, done.stderr.strip()


def fault(folder: Path, case: dict[str, Any], args: argparse.Namespace, scratch: Path) -> str | None:
    program, data = folder / case["program"], [folder / name for name in case["data"]]
    if args.exporter:
        program, data = scratch / "model.pte", [scratch / "model.ptd"]
        export = ["export", folder / case["source"], "--output", program, "--weights", data[0]]
        code, message = call(args.exporter + export + ["--backend", args.backend], args.timeout)
        if code:
            return f"export exited {code}: {message[-200:]}"
    for run in case["runs"]:
        command = args.runtime + ["run", program, "--method", run["method"]]
        for path in data:
            command += ["--data", path]
        outputs = [scratch / f"{run['method']}{i}.safetensors" for i in range(len(run["calls"]))]
        for step, output in zip(run["calls"], outputs):
            output.unlink(missing_ok=True)
            command += ["--input", folder / step["input"], "--output", output]
        code, message = call(command, args.timeout)
        if "refuse" in case:
            missing = [word for word in case["refuse"] if word not in message]
            if code != 1 or missing:
                return f"expected exit 1 and an error that names {case['refuse']}, got exit {code}: {message[-200:]}"
            continue
        if code:
            return f"exited {code}: {message[-200:]}"
        for step, output in zip(run["calls"], outputs):
            if not output.exists():
                return f"wrote no output for {step['input']}"
            expected = tensors.load(folder / step["output"])
            if difference := tensors.mismatch(tensors.load(output), expected, case["rtol"], case["atol"]):
                return f"{step['input']}: {difference}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--runtime", type=shlex.split, required=True)
    parser.add_argument("--exporter", type=shlex.split)
    parser.add_argument("--backend", default="xnn")
    parser.add_argument("--timeout", type=float, default=120)
    args = parser.parse_args()
    passed = failed = 0
    for path in sorted(p for folder in args.folders for p in folder.rglob("case.json")):
        case = json.loads(path.read_text())
        if args.exporter and "source" not in case:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            problem = fault(path.parent, case, args, Path(scratch))
        if problem:
            print(f"FAIL {path.parent.parent.name}/{path.parent.name}: {' '.join(problem.split())}", flush=True)
        passed, failed = passed + (not problem), failed + bool(problem)
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
