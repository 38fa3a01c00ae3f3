"""Reductions, scans and searches."""

from math import inf, nan
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randn, tensor

from ..case import Case
from .support import EXACT, aten, bools, each, group, ints, ops


@group.case
def sum_mean_prod() -> Case:
    """Sums, means and products over one, several, negative and all dimensions."""

    def functions(x: Tensor) -> list[Tensor]:
        sums = [x.sum(), x.sum(1), x.sum((0, -1), keepdim=True), x.sum(-2, dtype=torch.float64)]
        means = [x.mean(), x.mean(-1), x.mean((0, 2)), x.mean(1, keepdim=True)]
        return [*sums, *means, x[0, 0].prod(), x.prod(-2), x.prod(0, keepdim=True)]

    return ops(functions, randn(3, 5, 7))


@group.case
def reduce_integers() -> Case:
    """Reductions of narrow integers and bools widen to int64."""

    def functions(i: Tensor, flag: Tensor) -> list[Tensor]:
        counts = [flag.sum(), flag.sum(0), flag.cumsum(1)]
        return [i.sum(1), i.prod(0), i.cumsum(-1), i.amax(0), i.argmin(1), i.max(), *counts]

    return ops(functions, ints(3, 7, low=-99, high=128, dtype=torch.int8), bools(5, 7), **EXACT)


def extrema(x: Tensor) -> list[Any]:
    values = [x.max(), x.min(), x.amax((0, -1)), x.amin(1, keepdim=True)]
    indices = [x.argmax(), x.argmax(-1), x.argmin(), x.argmin(0, keepdim=True)]
    return [*values, *indices, *x.max(1), *x.min(-1, keepdim=True)]


@group.case
def extrema_ties() -> Case:
    """Maxima, minima and their indices; the first of several equal values wins."""
    return ops(extrema, ints(3, 5, 7, low=-4, high=5).float(), **EXACT)


@group.case
def extrema_nan() -> Case:
    """Maxima, minima and their indices; NaN wins."""
    x = randn(3, 5, 7)
    x[1, 2, 3], x[2, 0, 0], x[0, 4, 6] = nan, inf, -inf
    return ops(extrema, x, **EXACT)


@group.case
def any_all() -> Case:
    """any and all over one, several and all dimensions."""

    def functions(flag: Tensor, x: Tensor) -> list[Tensor]:
        anys = [flag.any(), flag.any(-1), flag.any((0, 2), keepdim=True), x.any(0)]
        return [*anys, flag.all(), (~flag).all(1)]

    return ops(functions, rand(3, 5, 2) < 0.15, randn(2, 9) * bools(2, 9), **EXACT)


@group.case
def variance() -> Case:
    """Variance and standard deviation with corrections, on values far from zero mean."""

    def functions(x: Tensor) -> list[Any]:
        corrected = [x.var((0, 2), correction=0, keepdim=True), x.var(-1, correction=2)]
        return [x.var(), aten.var.dim(x, [1], True), *corrected, x.std(1), torch.var_mean(x, 2)]

    keep = aten.var.correction, aten.var.dim, aten.var_mean.correction
    return ops(functions, randn(3, 5, 7) + 30, keep=keep)


@group.case
def softmax() -> Case:
    """softmax and log_softmax over each dimension, with large and masked logits."""
    x = 4 * randn(3, 5, 7)
    x[0] += 100
    x[1, 2, :3] = -inf
    functions = [lambda x, d=d: (x.softmax(d), x.log_softmax(d)) for d in (0, 1, -1)]
    return ops(each(*functions), x, rtol=1e-4, atol=1e-5)


@group.case
def scans() -> Case:
    """Cumulative sums and minima."""

    def functions(x: Tensor) -> list[Any]:
        return [x.cumsum(0), x.cumsum(-1), x.cumsum(1, dtype=torch.float64), *x.cummin(1)]

    return ops(functions, randn(3, 5, 7))


@group.case
def topk() -> Case:
    """The largest and smallest k values with their indices."""
    functions = each(lambda x: [*x.topk(3)], lambda x: [*x.topk(2, 0, False)], lambda x: [*x.topk(5, 1)])
    return ops(functions, randn(3, 5, 11), **EXACT)


@group.case
def bucketize() -> Case:
    """Bucket indices of a tensor and of a scalar, on and between boundaries."""

    def functions(x: Tensor, edges: Tensor) -> list[Tensor]:
        right = torch.bucketize(x, edges, right=True, out_int32=True)
        return [torch.bucketize(x, edges), right, torch.bucketize(0.5, edges)]

    keep = aten.bucketize.Tensor, aten.bucketize.Scalar
    edges = tensor([-2.0, -0.5, 0.5, 1.0, 2.5])
    return ops(functions, ints(3, 9, low=-7, high=8) / 2, edges, keep=keep, **EXACT)


@group.case
def distances() -> Case:
    """Pairwise distances in several norms."""

    def functions(a: Tensor, b: Tensor) -> list[Tensor]:
        across = [torch.cdist(a, b, p) for p in (0, 1, 2, 3.5, inf)]
        return across + [F.pdist(b, p) for p in (1, 2, 0.5)]

    return ops(functions, randn(2, 3, 7), randn(5, 7))
