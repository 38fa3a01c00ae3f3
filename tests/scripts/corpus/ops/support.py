"""The group, its tolerances, and what builds its cases and their inputs."""

from collections.abc import Callable, Sequence
from math import inf, nan
from typing import Any, Unpack

import torch
from torch import Tensor, nn, rand, randint, tensor

from ..case import Case, Group, Tolerance
from ..lowering import eager_case, portable
from ..models import Net, model

group = Group("ops")
aten = torch.ops.aten

EXACT: Tolerance = {"rtol": 0.0, "atol": 0.0}
SINGLE: Tolerance = {"rtol": 1e-5, "atol": 1e-6}
DOUBLE: Tolerance = {"rtol": 1e-11, "atol": 1e-12}
HALF: Tolerance = {"rtol": 2e-3, "atol": 2e-3}
BRAIN: Tolerance = {"rtol": 1.6e-2, "atol": 1.6e-2}


def ops(function: Callable[..., Any], *args: Tensor, keep: Sequence[Any] = (), **tolerance: Unpack[Tolerance]) -> Case:
    subject = model(Net(lambda _, *args: function(*args)), args)
    return eager_case(subject, portable(subject, preserve=keep), **tolerance)


def layers(x: Tensor, *members: nn.Module, **tolerance: Unpack[Tolerance]) -> Case:
    """Applies each layer to `x`."""
    net = Net(lambda m, x: [layer(x) for layer in m.layers], layers=nn.ModuleList(members))
    subject = model(net, x)
    subject.module.to(x.dtype)
    return eager_case(subject, portable(subject), **tolerance)


def each(*functions: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *args: [function(*args) for function in functions]


def ints(*shape: int, low: int = -20, high: int = 21, dtype: torch.dtype = torch.int64) -> Tensor:
    return randint(low, high, shape, dtype=dtype)


def nonzero_ints(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return (ints(*shape, low=1, high=8) * (2 * randint(2, shape) - 1)).to(dtype)


def bools(*shape: int) -> Tensor:
    return rand(shape) < 0.5


def specials() -> Tensor:
    return tensor([nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-30, 70.0])
