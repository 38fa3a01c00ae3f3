"""Floating-point dtypes other than float32."""

from typing import Any, Unpack

import torch
import torch.nn.functional as F
from torch import Tensor, nn, rand, randn

from ..case import Case, Tolerance
from ..models import Net
from .support import BRAIN, DOUBLE, HALF, each, group, layers, ops


def elementwise_sampler(dtype: torch.dtype, **tolerance: Unpack[Tolerance]) -> Case:
    def functions(x: Tensor, y: Tensor) -> list[Any]:
        unary = each(torch.exp, torch.tanh, torch.sigmoid, torch.sin, torch.erf, F.gelu, F.relu)
        binary = each(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.lt)
        moved = [x.t(), torch.cat([x, x])[1::2], x.where(x > 0, y), x.clamp(-0.5, 0.75)]
        return [unary(x), binary(x, y), moved, y.log(), y.rsqrt(), x**2, x * 0.375]

    return ops(functions, randn(3, 7, dtype=dtype), rand(7, dtype=dtype) + 0.5, **tolerance)


def layer_sampler(dtype: torch.dtype, **tolerance: Unpack[Tolerance]) -> Case:
    x = randn(1, 3, 5, 7, dtype=dtype)
    reduce = Net(lambda _, x: [x.sum(-1), x.mean(1), x.amax(2), x @ x.mT / 4])
    pools = nn.AvgPool2d(2), nn.MaxPool2d(2)
    members = nn.Linear(7, 3), nn.Conv2d(3, 2, 2), nn.LayerNorm(7), nn.Softmax(-1), *pools, reduce
    return layers(x, *members, **tolerance)


@group.case
def float64_elementwise() -> Case:
    """Elementwise and shape kernels keep double precision."""
    return elementwise_sampler(torch.float64, **DOUBLE)


@group.case
def float64_layers() -> Case:
    """Layers and reductions keep double precision."""
    return layer_sampler(torch.float64, **DOUBLE)


@group.case
def float16_elementwise() -> Case:
    """Elementwise and shape kernels in float16."""
    return elementwise_sampler(torch.float16, **HALF)


@group.case
def float16_layers() -> Case:
    """Layers and reductions in float16."""
    return layer_sampler(torch.float16, **HALF)


@group.case
def bfloat16_elementwise() -> Case:
    """Elementwise and shape kernels in bfloat16."""
    return elementwise_sampler(torch.bfloat16, **BRAIN)


@group.case
def bfloat16_layers() -> Case:
    """Layers and reductions in bfloat16."""
    return layer_sampler(torch.bfloat16, **BRAIN)


@group.case
def half_accumulation() -> Case:
    """Long 16-bit sums, which stall unless they accumulate in float32."""

    def functions(x: Tensor) -> list[Tensor]:
        return [x.sum(-1), x.mean(-1), x @ x.t()]

    args = (rand(2, 3001) + 0.5).half(), (rand(2, 701) + 0.5).bfloat16()
    return ops(lambda *xs: [functions(x) for x in xs], *args, rtol=8e-3, atol=0.0)
