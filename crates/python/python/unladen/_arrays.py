"""Turns values that DLPack cannot lend into arrays that it can."""

from typing import Any

import numpy as np

# Each kind of number can become any that follows it.
KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
LENDS_READ_ONLY = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def to_lender(value: Any, expected: str | None) -> tuple[Any, str | None]:
    """Gives an array, with the true name of its type if it only has the bits.

    `expected` is the type that Python's own numbers and lists become.
    """
    if value is None or isinstance(value, str):
        return np.frombuffer((value or "").encode(), np.uint8).copy(), None
    if isinstance(value, int | float | complex | list | tuple) and not isinstance(value, np.generic):
        return from_numbers(value, expected), None
    if hasattr(value, "detach"):
        # torch lends no tensor that requires a gradient, or whose conjugation is pending.
        return value.detach().resolve_conj(), None
    array = np.asarray(value)
    if array.dtype.kind in "OSUT":
        raise TypeError(f"it is {type(value).__name__}, not an array of numbers")
    if array.dtype.type.__module__.startswith("ml_dtypes"):
        bits = array.view(f"u{array.itemsize}")
        return bits if bits.flags.writeable or LENDS_READ_ONLY else bits.copy(), array.dtype.name
    return array.astype(array.dtype.newbyteorder("="), order="C"), None


def from_numbers(numbers: Any, expected: str | None) -> Any:
    array = np.array(numbers)
    if array.dtype.kind not in KINDS:
        raise TypeError("it holds something other than numbers of up to 64 bits")
    if expected not in np.sctypeDict:
        return array
    dtype = np.dtype(expected)
    if dtype.kind not in KINDS or (array.size and KINDS[array.dtype.kind] > KINDS[dtype.kind]):
        return array
    converted = array.astype(dtype)
    if dtype.kind in "iu" and (converted != array).any():
        raise ValueError(f"it holds a number that does not fit in {expected}")
    return converted
