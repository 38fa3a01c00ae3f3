"""Times what the Python package and sampling add: `python_calls.py PROGRAM [DATA]...`, for a language model.

It needs a release build of the package. Settings take turns, so that a busy machine slows them alike.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import unladen

LINEAGE = Path(__file__).parents[2] / "tests/lineage"
DIGITS = Path(__file__).parents[2] / "examples/digits"
SAMPLING: dict[str, Any] = {"greedy": {}, "top-p 0.9": {"temperature": 1.0, "top_p": 0.9}}


def call_costs(folder: Path) -> None:
    """The model is so small that a call is nearly all overhead."""
    program = folder / "tiny.pte"
    unladen.export(LINEAGE / "base.pt2", program)
    module = unladen.Module(program, threads=1)
    x = np.ones((2, 4), np.float32)
    times = []
    for _ in range(20_000):
        start = time.perf_counter()
        module.run(x)
        times.append(time.perf_counter() - start)
    bench = ["bench", str(program), "--input", str(LINEAGE / "x.safetensors"), "--threads", "1"]
    bench += ["--runs", "20000", "--json"]
    report = json.loads(subprocess.check_output([sys.executable, "-m", "unladen", *bench]))
    print(f"A call: {statistics.median(times) * 1e6:.1f} µs from Python, {report['median_ms'] * 1e3:.1f} µs from Rust")


def scaling() -> None:
    module = unladen.Module(DIGITS / "digits.pte", DIGITS / "digits.ptd", threads=1)
    images = [np.zeros((64, 1, 8, 8), np.float32)] * 200
    best = {1: float("inf"), 2: float("inf")}
    for callers in [1, 2] * 20:
        with ThreadPoolExecutor(callers) as pool:
            start = time.perf_counter()
            list(pool.map(module.run, images))
            best[callers] = min(best[callers], time.perf_counter() - start)
    print(f"Two callers: {best[1] / best[2]:.2f} times the throughput of one, at {best[1] / 200 * 1e3:.2f} ms a call")


def step_times(program: str, data: list[str], threads: int) -> None:
    model = unladen.LanguageModel(unladen.Module(program, data, threads=threads))
    sessions = {name: model.session() for name in SAMPLING}
    times: dict[str, list[float]] = {name: [] for name in SAMPLING}
    for seed in range(60):
        for name, options in SAMPLING.items():
            reply = sessions[name].generate("Once upon a time", max_tokens=4, **options | {"seed": seed})
            if len(reply.tokens) > 1:
                times[name].append(reply.generation_seconds / (len(reply.tokens) - 1))
    for name, steps in times.items():
        print(
            f"{threads} threads, {name}: median {statistics.median(steps) * 1e3:.2f} ms, best {min(steps) * 1e3:.2f} ms"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        call_costs(Path(scratch))
    scaling()
    for count in (1, 2):
        step_times(sys.argv[1], sys.argv[2:], count)
