"""The repository's fixtures, as NumPy arrays."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import unladen

ROOT = Path(__file__).parents[3]
TESTS = ROOT / "tests"
DIGITS = ROOT / "examples/digits"

DTYPES = {"BOOL": "?", "BF16": ml_dtypes.bfloat16, "C64": "c8"}
DTYPES |= {f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "IUF" for size in (1, 2, 4, 8)}


def read_safetensors(path):
    contents = Path(path).read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        elements = np.frombuffer(contents[start + first : start + end], DTYPES[entry["dtype"]])
        arrays[name] = elements.reshape(entry["shape"])
    return arrays


def read_list(path):
    arrays = read_safetensors(path)
    return [arrays[str(position)] for position in range(len(arrays))]


def corpus_module(name, **options):
    folder = TESTS / "corpus" / name
    case = json.loads((folder / "case.json").read_text())
    return unladen.Module(folder / case["program"], [folder / file for file in case["data"]], **options)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected):
        np.testing.assert_array_equal(one, other)


class Lender:
    """An array of some other library, which has nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldLender(Lender):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()
