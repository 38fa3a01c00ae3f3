"""Arguments that name one file or several."""

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
File: TypeAlias = StrPath | bytes | bytearray
"""A path, or a file's contents."""
Weights: TypeAlias = StrPath | Mapping[str, StrPath]
"""A file for all the weights, or one for each glob. The glob "*" takes those that no other does."""
Adapters: TypeAlias = StrPath | Mapping[str, float] | Mapping[os.PathLike[str], float]
"""A folder that PEFT saved, or several, each with its weight in the mix."""


def as_paths(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def as_routes(weights: Weights) -> list[tuple[str, StrPath]]:
    if not isinstance(weights, Mapping):
        return [("*", weights)]
    # The first glob that matches a parameter decides.
    return sorted(weights.items(), key=lambda route: route[0] == "*")


def as_mix(adapters: Adapters) -> list[tuple[StrPath, float]]:
    return list(adapters.items()) if isinstance(adapters, Mapping) else [(adapters, 1.0)]
