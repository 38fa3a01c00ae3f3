"""XNNPACK blobs that hold their own constants, as ExecuTorch wrote them up to release 0.5."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.serialization import xnnpack_graph_serialize as serialize
from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNGraph

Serializer = Callable[[XNNGraph, list[bytes]], bytes]
"""Gets a graph and the bytes of each of its constants, the first of which is a dummy."""


@dataclass
class Buffer:
    storage: list[int]


@dataclass
class Range:
    offset: int
    size: int


@dataclass
class BareGraph(XNNGraph):
    constant_buffer: list[Buffer]


def behind_the_graph(graph: XNNGraph, constants: list[bytes]) -> bytes:
    data, ranges = bytearray(), []
    for constant in constants:
        ranges.append(Range(len(data), len(constant)))
        data += constant + bytes(-len(constant) % 16)
    return bytes(serialize.serialize_xnnpack_binary(replace(graph, constant_data=ranges), data))


def inside_the_graph(graph: XNNGraph, constants: list[bytes]) -> bytes:
    """The oldest form, which has no header."""
    bare = BareGraph(**vars(graph) | {"constant_data": [], "constant_buffer": [Buffer(list(c)) for c in constants]})
    return bytes(serialize.convert_to_flatbuffer(bare))


@contextmanager
def constants_in_blobs(serializer: Serializer) -> Iterator[None]:
    """While this is open, the exporter gives XNNPACK's constants to `serializer` and not to the named data."""
    held = {"": b""}

    def hold(_store: Any, key: str, data: bytes, *_args: Any, **_options: Any) -> None:
        held[key] = bytes(data)

    def write(graph: XNNGraph, _data: bytearray) -> bytes:
        return serializer(graph, [held[constant.named_key] for constant in graph.constant_data])

    with (
        patch.object(xnnpack_preprocess.NamedDataStore, "add_named_data", hold),
        patch.object(xnnpack_preprocess, "serialize_xnnpack_binary", write),
    ):
        yield
