"""Portable operators called directly: rare overloads, channels-last tensors and odd sizes."""

import torch
from torch import Tensor, rand, randint, randn

from .assembly import Assembly
from .case import Case, Group, Value

group = Group("calls")
aten = torch.ops.aten


def channels_last(*shape: int) -> Tensor:
    return randn(shape).to(memory_format=torch.channels_last)


@group.case
def rare_prims() -> Case:
    """Arithmetic on numbers that few graphs hold. The `int` overloads truncate."""
    program = Assembly()
    program.call("aten::sym_numel", [randn(2, 3)], 6)
    calls: list[tuple[str, list[Value], Value]] = [
        ("floordiv.int", [-7, 2], -3),
        ("mod.int", [-7, 2], -1),
        ("sym_float.Scalar", [3], 3.0),
        ("sym_int.Scalar", [-2.7], -2),
        ("sym_ite.Scalar", [False, 4, 5], 5),
        ("sym_not.Scalar", [False], True),
    ]
    for name, args, result in calls:
        program.call(f"executorch_prim::{name}", args, result)
    return program.case()


@group.case
def rare_overloads() -> Case:
    """Operators that the exporter replaces with others."""
    program, x = Assembly(), randn(2, 3, 5)
    program.eager(aten.lift_fresh_copy.default, x)
    program.eager(aten.linear.default, x, randn(7, 5), randn(7))
    program.eager(aten.linear.default, randn(5), randn(7, 5))
    args = x, randn(3), None, randn(3), rand(3) + 0.5, False, 0.1, 1e-3
    program.call("aten::_native_batch_norm_legit.out", args, aten._native_batch_norm_legit(*args))
    return program.case()


@group.case
def fourier_and_back() -> Case:
    """Transforms over two dimensions, of even, prime and unit length, in each normalization."""
    program = Assembly()
    for mode, shape in enumerate([(2, 6, 8), (3, 4, 13), (2, 5, 1)]):
        spectrum = aten._fft_r2c(randn(shape), [1, 2], mode, True).contiguous()
        program.eager(aten._fft_c2r.default, spectrum, [1, 2], 2 - mode, shape[2])
        program.eager(aten._fft_r2c.default, randn(shape), [2, 0], mode, mode == 1)
    return program.case()


@group.case
def channels_last_layers() -> Case:
    """Convolutions, norms, pooling and resizing on channels-last tensors."""
    program, x = Assembly(), channels_last(2, 6, 7, 5)
    for weight, transposed, groups in [
        (channels_last(4, 3, 3, 2), False, 2),
        (randn(4, 6, 1, 1), False, 1),
        (randn(12, 1, 3, 3), False, 6),
        (channels_last(6, 2, 3, 2), True, 2),
    ]:
        options = [2, 1], [1, 0], [1, 2], transposed, [0, 0], groups
        bias = randn(4 if groups < 6 else 12)
        program.eager(aten.convolution.default, x, weight, bias, *options)
    statistics = randn(6), randn(6), randn(6), rand(6) + 0.5
    program.eager(aten._native_batch_norm_legit_no_training.default, x, *statistics, 0.1, 1e-3)
    program.eager(aten.native_group_norm.default, x, *statistics[:2], 2, 6, 35, 3, 1e-3)
    program.eager(aten.native_layer_norm.default, x, [5], None, None, 1e-3)
    program.eager(aten.max_pool2d_with_indices.default, x, [3, 2], [2, 1], [1, 1])
    program.eager(aten.avg_pool2d.default, x, [2, 2])
    program.eager(aten._softmax.default, x, 1, False)
    program.eager(aten.mean.dim, x, [2, 3], True)
    program.eager(aten.add.Tensor, x, randn(2, 6, 7, 5))
    program.eager(aten.cat.default, [x, channels_last(2, 1, 7, 5)], 1)
    program.call("aten::upsample_nearest2d.vec_out", [x, [9, 4], None], aten.upsample_nearest2d(x, [9, 4]))
    return program.case()


@group.case
def convolution_forms() -> Case:
    """Plain and transposed convolutions in 1 to 3 dimensions, with gradients, in f32 and f64."""
    program = Assembly()
    for dtype, axes in (torch.float32, 1), (torch.float64, 2), (torch.float32, 3):
        x = randn(2, 4, *(5, 4, 3)[:axes], dtype=dtype)
        weight, bias = randn(4, 2, *(2, 3, 1)[:axes], dtype=dtype), randn(4, dtype=dtype)
        for transposed in False, True:
            lists = [2, 1, 2], [1, 1, 0], [2, 1, 1], [int(transposed), 0, 0]
            stride, padding, dilation, extra = (values[:axes] for values in lists)
            options = stride, padding, dilation, transposed, extra, 2
            y = program.eager(aten.convolution.default, x, weight, bias, *options)
            program.eager(aten.convolution_backward.default, y, x, weight, [4], *options, [True] * 3)
    return program.case(atol=1e-4)


@group.case
def resize_bytes() -> Case:
    """Resizing of u8 images, which PyTorch computes in fixed point."""
    program, x = Assembly(), randint(256, (1, 3, 9, 14), dtype=torch.uint8)
    for size, align in ([4, 19], False), ([9, 5], True):
        result = aten.upsample_bilinear2d(x, size, align)
        program.call("aten::upsample_bilinear2d.vec_out", [x, size, align, None], result)
        program.eager(aten._upsample_bilinear2d_aa.default, x, size, align)
        program.eager(aten._upsample_bicubic2d_aa.default, x, size, align)
    return program.case()


@group.case
def long_rows() -> Case:
    """Operands that are broadcast or converted, along rows longer and shorter than a block."""
    program = Assembly()
    for width in 70, 300:
        x, row, column = randn(2, 3, width), randn(width), randn(3, 1)
        program.eager(aten.where.self, column > 0, x, row)
        program.eager(aten.where.self, x > 0, randn(()), randn(2, 1, width).half())
        program.eager(aten.lt.Tensor, x, column)
        program.eager(aten.glu.default, x)
        program.eager(aten.var.correction, x + 100, [0, 2])
    return program.case()


@group.case
def truncated_halves() -> Case:
    """A 16-bit quotient is rounded before it is truncated, unless the divisor is one number."""
    program = Assembly()
    for dtype in torch.float16, torch.bfloat16:
        a, b = 300 * rand(2, 64, dtype=dtype), 0.5 + rand(64, dtype=dtype)
        program.eager(aten.div.Tensor_mode, a, b, rounding_mode="trunc")
        program.eager(aten.div.Tensor_mode, a, b[0], rounding_mode="trunc")
    return program.case(rtol=0.0, atol=0.0)


@group.case
def view_of_channels_last() -> Case:
    """A view whose dim order would put the elements of its source in other places."""
    program, x = Assembly(), channels_last(1, 3, 4, 5)
    program.view(x, x.view(3, 20))
    program.view(x, x.reshape(6, 10))
    return program.case(refuse=["et_view", "[6, 10]"])
