"""The layers of neural networks."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, rand, randn

from ..case import Case
from .support import EXACT, SINGLE, aten, group, ints, layers, ops


@group.case
def matmul() -> Case:
    """mm, bmm, addmm with alpha, beta and broadcasting, and matmul of other ranks."""

    def functions(a: Tensor, b: Tensor, c: Tensor, i: Tensor) -> list[Tensor]:
        added = [
            torch.addmm(c, a[0], b[0]),
            torch.addmm(a[1, :, :1], a[0], b[0], beta=0.5, alpha=-2),
        ]
        return [a[0] @ b[0], a @ b, *added, a @ b[1], b @ c, c @ c, i @ i.t()]

    return ops(functions, randn(2, 5, 13), randn(2, 13, 7), randn(7), ints(3, 5))


@group.case
def conv_2d() -> Case:
    """Padded, strided, dilated, grouped and depthwise convolutions."""
    return layers(
        randn(2, 6, 9, 11),
        nn.Conv2d(6, 5, 3, padding=1),
        nn.Conv2d(6, 3, (2, 3), (2, 3), (0, 2), bias=False),
        nn.Conv2d(6, 9, 3, dilation=(2, 3), groups=3),
        nn.Conv2d(6, 12, 3, 2, groups=6),
    )


@group.case
def conv_1d() -> Case:
    """1-d convolutions, plain and transposed."""
    grouped = nn.Conv1d(6, 4, 4, 2, 3, 2, groups=2)
    return layers(randn(2, 6, 17), nn.Conv1d(6, 5, 3), grouped, nn.ConvTranspose1d(6, 3, 4, 3, 1, 2))


@group.case
def conv_3d() -> Case:
    """A 3-d convolution."""
    return layers(randn(1, 3, 5, 6, 7), nn.Conv3d(3, 2, (2, 3, 3), (1, 2, 1), (1, 0, 1)))


@group.case
def conv_transposed() -> Case:
    """Transposed convolutions with output padding, groups and dilation."""
    return layers(
        randn(2, 6, 5, 4),
        nn.ConvTranspose2d(6, 5, 3, 2, 1, 1),
        nn.ConvTranspose2d(6, 9, (2, 3), (3, 1), groups=3, bias=False),
        nn.ConvTranspose2d(6, 2, 3, padding=(0, 2), dilation=2),
    )


@group.case
def max_pool() -> Case:
    """Max pooling with indices, padding, dilation and ceil mode."""
    return layers(
        randn(2, 3, 9, 10) - 1,
        nn.MaxPool2d(2, return_indices=True),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True),
        nn.MaxPool2d((2, 3), (1, 2), dilation=(3, 2)),
        **EXACT,
    )


@group.case
def avg_pool() -> Case:
    """Average pooling with each way of counting, and adaptive pooling with uneven windows."""
    return layers(
        randn(2, 3, 9, 10),
        nn.AvgPool2d(2),
        nn.AvgPool2d(3, 2, 1),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d((2, 3), 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d(3, divisor_override=5),
        nn.AdaptiveAvgPool2d((4, 3)),
        nn.AdaptiveAvgPool2d((11, 7)),
    )


@group.case
def norms() -> Case:
    """Batch, layer, group, instance and RMS norms, with and without weights."""
    return layers(
        2 * randn(2, 6, 3, 5) + 1,
        nn.BatchNorm2d(6, eps=0.05),
        nn.BatchNorm2d(6, affine=False),
        nn.LayerNorm(5, eps=0.05),
        nn.LayerNorm((3, 5), elementwise_affine=False),
        nn.GroupNorm(3, 6),
        nn.GroupNorm(1, 6, affine=False),
        nn.InstanceNorm2d(6, affine=True),
        nn.RMSNorm(5),
    )


@group.case
def norm_statistics() -> Case:
    """The mean and reciprocal deviation that layer, group and batch norm also return."""

    def functions(x: Tensor, weight: Tensor, bias: Tensor) -> list[Any]:
        return [
            aten.native_layer_norm(x, [3, 5], None, None, 1e-3),
            aten.native_group_norm(x, weight, bias, 2, 6, 15, 2, 1e-3),
            aten._native_batch_norm_legit.no_stats(x, weight, bias, True, 0.1, 1e-3),
        ]

    keep = [aten.native_group_norm.default]
    return ops(functions, 2 * randn(2, 6, 3, 5) + 1, randn(6), randn(6), keep=keep)


@group.case
def upsample() -> Case:
    """Nearest and bilinear resizing by size and by fractional scale."""
    return layers(
        randn(2, 3, 5, 7),
        nn.Upsample((8, 11)),
        nn.Upsample(scale_factor=(1.7, 0.6)),
        nn.Upsample((9, 4), mode="bilinear"),
        nn.Upsample((9, 4), mode="bilinear", align_corners=True),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
    )


def antialiased(mode: str) -> Case:
    def functions(x: Tensor) -> list[Tensor]:
        return [F.interpolate(x, size, mode=mode, antialias=True) for size in ((5, 7), (15, 9))]

    return ops(functions, randn(1, 2, 11, 17), keep=[getattr(aten, f"_upsample_{mode}2d_aa").default])


@group.case
def upsample_bilinear_antialias() -> Case:
    """Antialiased bilinear resizing."""
    return antialiased("bilinear")


@group.case
def upsample_bicubic_antialias() -> Case:
    """Antialiased bicubic resizing."""
    return antialiased("bicubic")


@group.case
def grid_sample() -> Case:
    """Grid sampling in each interpolation and padding mode, partly outside the image."""

    def functions(x: Tensor, grid: Tensor) -> list[Tensor]:
        return [
            F.grid_sample(x, grid, mode, padding, align_corners=(row + column) % 2 == 1)
            for row, mode in enumerate(("bilinear", "nearest", "bicubic"))
            for column, padding in enumerate(("zeros", "border", "reflection"))
        ]

    args = randn(2, 3, 5, 7), 2.8 * rand(2, 3, 5, 2) - 1.4
    return ops(functions, *args, keep=[aten.grid_sampler_2d.default])


@group.case
def gradients() -> Case:
    """The backward kernels of convolution and max pooling."""
    x = randn(2, 4, 7, 9)
    pooled, indices = F.max_pool2d(x, 3, 2, 1, return_indices=True)

    def functions(x: Tensor, w: Tensor, dy: Tensor, dp: Tensor, indices: Tensor) -> list[Any]:
        geometry = [2, 2], [1, 1], [1, 1]
        return [
            aten.convolution_backward(dy, x, w, [6], *geometry, False, [0, 0], 2, [True] * 3),
            aten.max_pool2d_with_indices_backward(dp, x, [3, 3], *geometry, False, indices),
        ]

    args = x, randn(6, 2, 3, 3), randn(2, 6, 4, 5), torch.randn_like(pooled), indices
    return ops(functions, *args, keep=[aten.max_pool2d_with_indices_backward.default])


@group.case
def fourier() -> Case:
    """Real FFTs, whose complex results are conjugated and viewed as pairs of reals."""

    def functions(x: Tensor) -> list[Tensor]:
        spectra = torch.fft.rfft(x), torch.fft.rfft(x[:, :8], norm="ortho")
        return [torch.view_as_real(z) for z in (*spectra, aten._conj_physical(spectra[0]))]

    return ops(functions, randn(6, 15), keep=[aten._conj_physical.default])


@group.case
def random() -> Case:
    """Facts about rand, randn and dropout that hold for any generator."""

    def functions(x: Tensor) -> list[Any]:
        uniform, normal = rand(4001), randn(4001)
        moments = [uniform.mean() - 0.5, normal.mean(), (normal * normal).mean() - 1]
        dropped, mask = aten.native_dropout(x, 0.5, True)
        consistent = dropped - 2 * x * mask
        return [
            ((uniform >= 0) & (uniform < 1)).all(),
            [m.abs() < 0.2 for m in moments],
            consistent,
        ]

    return ops(functions, randn(3, 7), keep=[aten.native_dropout.default], **SINGLE)
