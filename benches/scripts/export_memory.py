"""Exports a 1 GB model, half of it one filter that must be permuted, and prints the peak memory.

usage: export_memory.py UNLADEN FOLDER

Anonymous memory is sampled from /proc, so this needs Linux. FOLDER needs room for 2 GB.
"""

import argparse
import re
import subprocess
import time
from pathlib import Path

import torch
from torch import nn


def write_source(path: Path) -> None:
    layers = [nn.Linear(4096, 4096) for _ in range(8)]
    model = nn.Sequential(nn.Conv2d(2048, 4096, 4), nn.BatchNorm2d(4096), nn.Flatten(), *layers)
    program = torch.export.export(model.eval(), (torch.randn(1, 2048, 4, 4),))
    torch.export.save(program, path)


def peak_anonymous_mib(command: list[str | Path]) -> float:
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.002)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unladen", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    source, program, data = (args.folder / f"large.{end}" for end in ("pt2", "pte", "ptd"))
    if not source.exists():
        write_source(source)
    command = [args.unladen, "export", source, "--output", program, "--weights", data]
    print(f"peak anonymous memory: {peak_anonymous_mib(command):.0f} MiB")


if __name__ == "__main__":
    main()
