"""Shapes, indices and factories."""

from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randint, randn, tensor

from ..case import Case
from ..lowering import eager_case, portable
from ..models import Net, model
from .support import EXACT, SINGLE, aten, bools, each, group, ints, ops


@group.case
def views() -> Case:
    """Reshaping, permuting, squeezing and expanding."""

    def functions(x: Tensor) -> list[Tensor]:
        shaped = [x.view(-1, 7), x.squeeze(), x.squeeze(1), x.squeeze((0, 1)), x.unsqueeze(-2)]
        moved = [x.permute(3, 0, -2, 1), x.transpose(0, -1).flatten(), x[0, 0].t()]
        return [*shaped, *moved, x.expand(2, -1, 3, -1, -1), x.repeat(2, 1, 3, 1, 2), aten.alias(x)]

    return ops(functions, randn(3, 1, 5, 7), **EXACT)


@group.case
def views_kept() -> Case:
    """The copying forms of view operators."""

    def functions(x: Tensor) -> list[Any]:
        moved = [aten.t_copy(x[0, 0]), aten.transpose_copy(x, 0, -1), aten.squeeze_copy(x, 1)]
        parts = [aten.narrow_copy(x, -1, 2, 3), aten.split_copy(x, 2, 2), aten.unbind_copy(x, -2)]
        windows = [aten.unfold_copy(x, -1, 3, 2), aten.diagonal_copy(x, 1, 2, 3)]
        return [moved, parts, windows, aten.detach_copy(x), aten.view_copy(x, [15, 7])]

    keep = [
        *(aten.t_copy.default, aten.transpose_copy.int, aten.squeeze_copy.dim),
        *(aten.narrow_copy.default, aten.split_copy.Tensor, aten.unbind_copy.int),
        *(aten.unfold_copy.default, aten.diagonal_copy.default, aten.detach_copy.default),
    ]
    subject = model(Net(lambda _, x: functions(x)), randn(3, 1, 5, 7))
    return eager_case(subject, portable(subject, preserve=keep, remove_view_copy=False), **EXACT)


@group.case
def slices() -> Case:
    """Slices with steps and clamped bounds, selections, splits, diagonals and strided views."""

    def functions(x: Tensor) -> list[Any]:
        cuts = [x[1:], x[:, ::2], x[..., -5:-1:3], x[:, 3:99], x[-1], x[..., 4], x[2, -2, 0]]
        diagonals = [x.diagonal(0, 1, 2), x.diagonal(-1, -1, 0), x.as_strided((4, 3), (5, 2), 3)]
        return [cuts, diagonals, x.split([1, 4, 2], -1), x.chunk(2, 1)]

    return ops(functions, randn(3, 5, 7), **EXACT)


@group.case
def joins() -> Case:
    """Concatenation, with type promotion, and stacking."""

    def functions(a: Tensor, b: Tensor, i: Tensor) -> list[Tensor]:
        cats = [torch.cat([a, b]), torch.cat([a, b[:, :2], a], -1), torch.cat([i, a], 1)]
        return [*cats, torch.stack([a, b], 1), torch.cat([i, i > 0])]

    return ops(functions, randn(3, 5), randn(3, 5), ints(3, 2), **EXACT)


def rearrangements(x: Tensor) -> list[Tensor]:
    rolled = [x.roll(2, -1), x.roll((-1, 7), (1, 2)), x.flip(1), x.flip((0, -1))]
    triangles = [x.tril(), x.tril(-1), x.tril(2), x.triu(1)]
    pixels = [F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3)]
    return [*rolled, *triangles, *pixels, torch.stack([x, -x], 2), torch.stack([x, x, -x], -1)]


@group.case
def rearrange() -> Case:
    """roll, flip, triangles, pixel shuffles and stack, as the exporter decomposes them."""
    return ops(rearrangements, randn(2, 4, 3, 6), **EXACT)


@group.case
def rearrange_kept() -> Case:
    """roll, tril, pixel shuffles and stack."""
    keep = aten.roll, aten.tril, aten.pixel_shuffle, aten.pixel_unshuffle, aten.stack
    return ops(rearrangements, randn(2, 4, 3, 6), keep=[op.default for op in keep], **EXACT)


@group.case
def gathers() -> Case:
    """gather, index_select and embedding."""

    def functions(x: Tensor, picks: Tensor, rows: Tensor) -> list[Tensor]:
        selected = [x.index_select(1, rows), x.index_select(-1, rows)]
        embedded = [F.embedding(picks, x[0]), F.embedding(rows, x[1], padding_idx=2)]
        return [x.gather(1, picks), x.gather(-1, picks), *selected, *embedded]

    return ops(functions, randn(3, 5, 7), randint(5, (2, 4, 3)), randint(5, (6,)), **EXACT)


@group.case
def advanced_indexing() -> Case:
    """Adjacent, separated, broadcast, negative and int32 index tensors."""

    def functions(x: Tensor, i: Tensor, j: Tensor) -> list[Tensor]:
        return [x[i], x[:, j], x[i, j], x[:, i, j], x[i, :, j], x[i, j, i], x[..., j.int()]]

    args = ints(4, 1, low=-3, high=3), ints(2, low=-5, high=5)
    return ops(functions, randn(3, 5, 7), *args, **EXACT)


@group.case
def index_put() -> Case:
    """Writes through indices and a mask, with broadcasting and accumulation."""

    def functions(x: Tensor, rows: Tensor, repeats: Tensor, values: Tensor) -> list[Tensor]:
        return [
            x.index_put((rows,), values),
            x.index_put((rows, rows), values[0, :3]),
            x.index_put((repeats,), values[0], accumulate=True),
            aten.index_put(x, [None, rows], values[0, :3]),
            x.index_put((x > 0,), values[1, 1]),
        ]

    args = tensor([4, 0, -3]), tensor([1, 3, 1, 1]), randn(3, 7)
    return ops(functions, randn(5, 7), *args, **SINGLE)


@group.case
def scatters() -> Case:
    """scatter, scatter_add, and writes into slices and selections."""

    def functions(x: Tensor, unique: Tensor, repeats: Tensor, src: Tensor) -> list[Tensor]:
        indexed = [
            x.scatter(1, unique, src),
            x.scatter(-1, unique, 2.5),
            x.scatter_add(0, repeats, src),
        ]
        return [*indexed, x.slice_scatter(src, 1, 1, 7, 2), x.select_scatter(src[:, 0], -1, -2)]

    unique = rand(4, 7).argsort(1)[:, :3].contiguous()
    args = randn(5, 7), unique, randint(5, (5, 3)), randn(5, 3)
    return ops(functions, *args, keep=[aten.select_scatter.default], **SINGLE)


@group.case
def masks_kept() -> Case:
    """masked_fill and masked_scatter with broadcast masks."""

    def functions(x: Tensor, mask: Tensor, src: Tensor) -> list[Tensor]:
        return [
            x.masked_fill(mask, -2.5),
            x.long().masked_fill(mask, 7),
            x.masked_scatter(mask, src),
        ]

    keep = aten.masked_fill.Scalar, aten.masked_scatter.default
    return ops(functions, 3 * randn(3, 9), bools(9), randn(27), keep=keep, **EXACT)


@group.case
def repeat_interleave() -> Case:
    """Repeats elements by a constant, and by a tensor of counts."""

    def functions(x: Tensor, counts: Tensor) -> list[Tensor]:
        return [x.repeat_interleave(2, 1), x.repeat_interleave(counts, 0, output_size=6)]

    return ops(functions, randn(4, 3), tensor([2, 0, 3, 1]), **EXACT)


@group.case
def pad_constant() -> Case:
    """Constant padding of floats and integers."""

    def functions(x: Tensor, i: Tensor) -> list[Tensor]:
        return [
            F.pad(x, (1, 2)),
            F.pad(x, (0, 1, 2, 0, 1, 1), value=-inf),
            F.pad(i, (2, 0), value=7),
        ]

    return ops(functions, randn(2, 3, 5), ints(3, 2), **EXACT)


@group.case
def pad_negative() -> Case:
    """Negative constant padding crops."""
    return ops(each(lambda x: F.pad(x, (-1, 2)), lambda x: F.pad(x, (1, -2, -1, 0))), randn(3, 5), **EXACT)


@group.case
def pad_edges_kept() -> Case:
    """Reflection and replication padding in one, two and three dimensions."""

    def functions(x: Tensor) -> list[Tensor]:
        variants = (x[0], (2, 3)), (x, (1, 3, 2, 0)), (x, (2, 1, 0, 3, 1, 2))
        return [F.pad(*v, mode=mode) for mode in ("reflect", "replicate") for v in variants]

    names = [f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)]
    keep = [getattr(aten, name).default for name in names]
    return ops(functions, randn(2, 3, 4, 5), keep=keep, **EXACT)


@group.case
def factories() -> Case:
    """Ranges, filled tensors and copies."""

    def functions(x: Tensor) -> list[Any]:
        ranges = [torch.arange(7), torch.arange(9, -4, -3), torch.arange(0.5, 3.1, 0.4)]
        filled = [torch.full((2, 3), 1.5), torch.full((3,), True), torch.ones(5, dtype=torch.int32)]
        alike = [torch.full_like(x, -2), torch.zeros_like(x, dtype=torch.int64)]
        copied = [aten.copy(x, x[0].long()), torch.cat([x, torch.empty(2, 5)])[:3]]
        return [
            ranges,
            filled,
            alike,
            copied,
            torch.scalar_tensor(2.5),
            x * tensor([1, 2, 3, 4, 5]),
        ]

    return ops(functions, 5 * randn(3, 5), **SINGLE)


@group.case
def factories_kept() -> Case:
    """zeros, ones, fill, the one-argument arange and the mean of everything."""

    def functions(x: Tensor) -> list[Tensor]:
        made = [torch.zeros(2, 3), torch.ones(5, dtype=torch.int32), torch.arange(6)]
        return [*made, torch.fill(x, 2.5), torch.fill(x, x[1, 2]), x.mean()]

    keep = aten.zeros.default, aten.ones.default, aten.arange.default, aten.mean.default
    return ops(functions, randn(3, 5), keep=[*keep, aten.fill.Scalar, aten.fill.Tensor], **SINGLE)


@group.case
def empty_tensors() -> Case:
    """Tensors with no elements pass through elementwise, shape and reducing kernels."""

    def functions(none: Tensor, x: Tensor) -> list[Tensor]:
        shaped = [none.t(), torch.cat([none, x]), x[2:2], none.repeat(2, 2), none.long()]
        reduced = [none.sum(0), none.sum(), none.prod(0), none.sum(1), (none > 0).any(0)]
        return [none + x[0], none.exp(), *shaped, *reduced]

    return ops(functions, randn(0, 5), randn(3, 5), **SINGLE)


@group.case
def empty_products() -> Case:
    """Matrix products with no rows, and with an empty inner dimension."""
    return ops(lambda none, x: [none @ x, none.t() @ none], randn(0, 5), randn(5, 3), **EXACT)


@group.case
def rank_zero() -> Case:
    """0-d tensors pass through kernels that take a dimension."""

    def functions(x: Tensor) -> list[Tensor]:
        return [
            x.sum(0),
            x.amax(-1),
            x.argmax(),
            x.softmax(0),
            x.cumsum(0),
            x[None],
            x.expand(2, 3),
        ]

    return ops(functions, randn(()), **SINGLE)
