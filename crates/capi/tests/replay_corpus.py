"""Puts every case of the corpus to the C library, with lent outputs and with buffers: `replay_corpus.py REPLAY`."""

import io
import json
import math
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

CORPUS = Path(__file__).parents[3] / "tests/corpus"
CODES = {"U8": 0, "I8": 1, "I16": 2, "I32": 3, "I64": 4, "F16": 5, "F32": 6, "F64": 7, "C64": 9, "BOOL": 11}
CODES |= {"BF16": 15, "U16": 27, "U32": 28, "U64": 29}
FLOAT_FORMATS = {CODES["F16"]: "<e", CODES["F32"]: "<f", CODES["F64"]: "<d", CODES["C64"]: "<f"}
REFUSED = 3


class Tensor(NamedTuple):
    dtype: int
    shape: list[int]
    data: bytes

    def floats(self) -> list[float] | None:
        if self.dtype == CODES["BF16"]:
            return [struct.unpack("<f", b"\0\0" + half)[0] for (half,) in struct.iter_unpack("2s", self.data)]
        if self.dtype in FLOAT_FORMATS:
            return [value for (value,) in struct.iter_unpack(FLOAT_FORMATS[self.dtype], self.data)]
        return None


def read_safetensors(path: Path) -> list[Tensor]:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    entries = [header[str(position)] for position in range(len(header))]
    return [Tensor(CODES[it["dtype"]], it["shape"], contents[start:][slice(*it["data_offsets"])]) for it in entries]


def pack(*numbers: int) -> bytes:
    return struct.pack(f"={len(numbers)}Q", *numbers)


def encode(tensors: list[Tensor]) -> bytes:
    parts = [pack(it.dtype, len(it.shape), *it.shape, len(it.data)) + it.data for it in tensors]
    return pack(len(tensors)) + b"".join(parts)


def decode(stream: io.BytesIO) -> list[Tensor]:
    def number() -> int:
        return struct.unpack("=Q", stream.read(8))[0]

    return [Tensor(number(), [number() for _ in range(number())], stream.read(number())) for _ in range(number())]


def is_close(found: Tensor, expected: Tensor, case: dict[str, Any]) -> bool:
    values, wanted = found.floats(), expected.floats()
    if values is None or wanted is None or found[:2] != expected[:2]:
        return found == expected
    return all(
        a == b
        or (math.isnan(a) and math.isnan(b))
        or (math.isfinite(b) and abs(a - b) <= case["atol"] + case["rtol"] * abs(b))
        for a, b in zip(values, wanted, strict=True)
    )


def fault(replay: Path, mode: str, folder: Path) -> str | None:
    case = json.loads((folder / "case.json").read_text())
    for run in case["runs"]:
        calls = [encode(read_safetensors(folder / call["input"])) for call in run["calls"]]
        command = [str(replay), mode, run["method"], case["program"], *case["data"]]
        done = subprocess.run(command, input=pack(len(calls)) + b"".join(calls), capture_output=True, cwd=folder)
        message = done.stderr.decode()
        if done.returncode == REFUSED and "refuse" in case and all(word in message for word in case["refuse"]):
            return None
        if done.returncode != 0:
            return f"status {done.returncode}: {message}"
        stream = io.BytesIO(done.stdout)
        for call in [] if "refuse" in case else run["calls"]:
            found, expected = decode(stream), read_safetensors(folder / call["output"])
            if len(found) != len(expected) or not all(is_close(*pair, case) for pair in zip(found, expected)):
                return f"the outputs are not those of {call['output']}"
    return "it ran, but should have been refused" if "refuse" in case else None


def main(replay: Path) -> int:
    folders = sorted(path.parent for path in CORPUS.rglob("case.json"))
    failed = set()
    for folder in folders:
        for mode in ["lent", "buffers"]:
            if problem := fault(replay, mode, folder):
                print(f"{folder.relative_to(CORPUS)}, {mode}: {problem}")
                failed.add(folder)
    print(f"{len(folders) - len(failed)} of {len(folders)} cases passed")
    return 1 if failed or not folders else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
