"""Operators that work on each element alone."""

from math import inf, nan
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randn, tensor

from ..case import Case
from ..lowering import eager_case, portable
from ..models import Net, model
from .support import EXACT, SINGLE, aten, bools, each, group, ints, nonzero_ints, ops, specials

TRIGONOMETRIC = (torch.sin, torch.cos, torch.tan, torch.atan, torch.sinh, torch.cosh, torch.tanh)
EXPONENTIAL = (torch.exp, torch.expm1, torch.erf, torch.sigmoid, torch.asinh)
LOGARITHMIC = (torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt)
BOUNDED = (torch.asin, torch.acos, torch.atanh)
ROUNDING = (torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign, torch.abs, torch.neg)
COMPARISONS = (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)
BITWISE = (torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor)


@group.case
def unary_real() -> Case:
    """Trigonometric, hyperbolic and exponential functions."""
    return ops(each(*TRIGONOMETRIC, *EXPONENTIAL), 2 * randn(3, 11), **SINGLE)


@group.case
def unary_domains() -> Case:
    """Logarithms, roots and inverse functions inside their domains."""

    def functions(positive: Tensor, unit: Tensor) -> list[Tensor]:
        wide = each(*LOGARITHMIC, torch.reciprocal, lambda x: torch.acosh(x + 1))
        return wide(positive) + each(*BOUNDED)(unit)

    return ops(functions, (2 * randn(3, 7)).exp(), 1.98 * rand(19) - 0.99, **SINGLE)


@group.case
def unary_special_values() -> Case:
    """NaN, infinities, signed zeros and values outside a function's domain."""
    tests = torch.isnan, torch.isinf, torch.reciprocal, torch.acosh, torch.relu
    functions = each(*TRIGONOMETRIC, *EXPONENTIAL, *LOGARITHMIC, *BOUNDED, *tests, *ROUNDING[:4])
    return ops(functions, specials(), **SINGLE)


@group.case
def unary_rounding() -> Case:
    """Rounding, with ties to even, and sign, abs and neg, on floats and integers."""
    x = torch.cat([torch.arange(-7, 8) / 2, 5 * randn(8)])
    functions = each(*ROUNDING)
    return ops(lambda x, i: functions(x) + functions(i), x, ints(9, dtype=torch.int32), **EXACT)


@group.case
def unary_promotion() -> Case:
    """Functions that turn integer and bool inputs into floats."""
    functions = each(torch.sin, torch.exp, torch.sqrt, torch.log, torch.sigmoid, torch.reciprocal)
    args = ints(7, low=1, high=9), ints(5, low=0, high=9, dtype=torch.uint8), bools(5)
    return ops(lambda *xs: [functions(x) for x in xs], *args, **SINGLE)


@group.case
def activations() -> Case:
    """ReLU, leaky ReLU, hardtanh, ELU, SELU and GELU, and activations that decompose."""

    def functions(x: Tensor) -> list[Tensor]:
        direct = [F.relu(x), F.leaky_relu(x, 0.2), F.hardtanh(x, -0.5, 2), F.elu(x, 0.7), F.selu(x)]
        composite = [F.silu(x), F.softplus(x), F.hardswish(x), F.mish(x)]
        return [*direct, F.gelu(x), F.gelu(x, approximate="tanh"), *composite]

    return ops(functions, 3 * randn(3, 13), rtol=1e-5, atol=2e-6)


@group.case
def activations_kept() -> Case:
    """glu, logit and elu."""

    def functions(x: Tensor, p: Tensor) -> list[Tensor]:
        return [F.glu(x), F.glu(x, 0), p.logit(), p.logit(0.2), aten.elu(x, 0.7, 1.3, 0.5)]

    keep = aten.glu.default, aten.logit.default, aten.elu.default
    return ops(functions, 2 * randn(6, 10), rand(13), keep=keep, **SINGLE)


@group.case
def arithmetic_broadcast() -> Case:
    """Binary arithmetic that broadcasts both ways, with alpha and a 0-d operand."""

    def functions(a: Tensor, b: Tensor, c: Tensor) -> list[Tensor]:
        plain = each(torch.add, torch.sub, torch.mul, torch.div, torch.atan2)
        scaled = [torch.add(a, b, alpha=2.5), torch.sub(b, a, alpha=-3)]
        return [*plain(a, b), *scaled, a * c, c - b, c / c.exp(), a.abs() ** b]

    return ops(functions, randn(2, 1, 5), randn(3, 1), randn(()), **SINGLE)


@group.case
def arithmetic_scalar() -> Case:
    """The Scalar overloads of arithmetic, on floats and integers."""

    def functions(x: Tensor) -> list[Tensor]:
        additive = [aten.add.Scalar(x, 2, 3), aten.sub.Scalar(x, 4, 2)]
        scaled = [aten.mul.Scalar(x, -3), aten.div.Scalar(x, 4)]
        modes = [aten.div.Scalar_mode(x, 3, rounding_mode=mode) for mode in ("floor", "trunc")]
        return [*additive, *scaled, *modes, aten.rsub.Scalar(x, 7, 2), 1 - x, x + 2]

    args = 5 * randn(3, 5), ints(7, dtype=torch.int32)
    return ops(lambda *xs: [functions(x) for x in xs], *args, keep=[aten.rsub.Scalar], **SINGLE)


@group.case
def arithmetic_scalar_promotion() -> Case:
    """A float Scalar makes the result of integer arithmetic a float."""
    functions = each(aten.add.Scalar, aten.sub.Scalar, aten.mul.Scalar, aten.div.Scalar)
    return ops(lambda i: functions(i, 1.5), ints(7, dtype=torch.int32), **SINGLE)


@group.case
def arithmetic_promotion() -> Case:
    """Operands of different dtypes, where a 0-d operand yields within its category."""

    def functions(*xs: Tensor) -> list[Tensor]:
        f32, f64, i32, i64, u8, i8, flag, scalar = xs
        floats = [f32 + f64, f32 * i64, i32 / i64, f32 * flag, f32 + scalar, i32 * scalar]
        return [*floats, i32 - i64, u8 + i8, u8 * flag, flag + flag, torch.maximum(i32, f32)]

    small = ints(5, low=0, high=256, dtype=torch.uint8), ints(5, dtype=torch.int8), bools(5)
    args = randn(3, 5), randn(5).double(), ints(3, 1, dtype=torch.int32), nonzero_ints(5)
    return ops(functions, *args, *small, randn(()).double(), **SINGLE)


@group.case
def arithmetic_integers() -> Case:
    """Narrow integers wrap, and int64 keeps bits that a float would lose."""

    def functions(u8: Tensor, i8: Tensor, i16: Tensor, i64: Tensor) -> list[Tensor]:
        wrapped = [u8 + u8, u8 * u8, u8 - u8.flip(0), i8 * i8, i16 * i16]
        return [*wrapped, i64 + 1, i64 * 3, i64 - i8, i64.sum(), i64 == i64.flip(0)]

    u8 = ints(7, low=0, high=256, dtype=torch.uint8)
    narrow = ints(7, low=-128, high=128, dtype=torch.int8), ints(7, high=999, dtype=torch.int16)
    return ops(functions, u8, *narrow, 2**59 + ints(7), **EXACT)


def divisions(a: Tensor, b: Tensor) -> list[Tensor]:
    modes = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")]
    return [*modes, a // b, a % b, a.fmod(b), a % 3, a.fmod(-3)]


@group.case
def division_float() -> Case:
    """Rounded division, remainder and fmod of floats of every sign."""
    keep = [aten.floor_divide.default]
    return ops(divisions, 9 * randn(5, 7), nonzero_ints(7) * 0.75, keep=keep, **SINGLE)


@group.case
def division_integer() -> Case:
    """Rounded division, remainder and fmod of integers of every sign."""
    return ops(divisions, ints(5, 7), nonzero_ints(7), keep=[aten.floor_divide.default], **EXACT)


@group.case
def powers() -> Case:
    """pow with tensor and scalar bases and exponents, including negative bases."""

    def functions(x: Tensor, i: Tensor) -> list[Tensor]:
        return [x**2, x**3, x**-1, x**0.5, x**0, 2.5**x, x**i, i**2, 2**i, i**i, i**0.5]

    return ops(functions, 2 * randn(3, 7), ints(7, low=0, high=6), **SINGLE)


@group.case
def binary_special_values() -> Case:
    """Every pair of NaN, infinities, zeros and ordinary values."""
    functions = each(torch.add, torch.mul, torch.div, torch.minimum, torch.maximum, *COMPARISONS)
    return ops(functions, specials()[:, None], specials(), **SINGLE)


@group.case
def comparisons() -> Case:
    """Comparisons with tensors of another dtype, and with scalars."""

    def functions(x: Tensor, i: Tensor) -> list[list[Tensor]]:
        return [each(*COMPARISONS)(*pair) for pair in ((x, i), (x, 0.5), (i, 1), (i, 0.5))]

    return ops(functions, ints(5, 7, low=-4, high=5) / 2, ints(7, low=-2, high=3), **EXACT)


@group.case
def logical() -> Case:
    """Logical operators on bools and on numbers."""
    binary = each(torch.logical_and, torch.logical_or, torch.logical_xor)

    def functions(a: Tensor, b: Tensor, x: Tensor) -> list[Any]:
        return [binary(a, b), binary(x, b), a.logical_not(), x.logical_not()]

    return ops(functions, bools(3, 7), bools(7), randn(3, 7) * bools(3, 7), **EXACT)


@group.case
def bitwise() -> Case:
    """Bitwise operators on integers, bools and scalars."""

    def functions(a: Tensor, b: Tensor, p: Tensor, q: Tensor) -> list[Any]:
        return [[each(*BITWISE)(*pair) for pair in ((a, b), (a, 13), (p, q))], ~a, ~b, ~p]

    b = ints(7, low=0, high=256, dtype=torch.uint8)
    return ops(functions, ints(3, 7, dtype=torch.int32), b, bools(3, 7), bools(7), **EXACT)


@group.case
def shifts() -> Case:
    """Left and arithmetic right shifts."""
    both = each(torch.bitwise_left_shift, torch.bitwise_right_shift)
    args = ints(3, 7, low=-999, high=999), ints(7, low=0, high=9)
    return ops(lambda a, n: both(a, n) + both(a, 3), *args, **EXACT)


@group.case
def clamp_and_select() -> Case:
    """clamp with scalar and tensor bounds, minimum, maximum and where."""

    def functions(x: Tensor, low: Tensor, i: Tensor, mask: Tensor) -> list[Tensor]:
        scalars = [
            x.clamp(-0.5, 1),
            x.clamp(min=0.1),
            x.clamp(2, 1),
            i.clamp(-3, 4),
            i.clamp(max=0.5),
        ]
        tensors = [x.clamp(low, low + 1), x.clamp(max=low), torch.minimum(i, -i), x.maximum(low)]
        return [*scalars, *tensors, x.where(mask, low), i.where(mask, x), x.masked_fill(mask, -inf)]

    x = randn(3, 7)
    x[1, 2] = nan
    return ops(functions, x, randn(3, 1), ints(7), bools(3, 7), **SINGLE)


@group.case
def casts() -> Case:
    """Conversions between dtypes: truncation, wrapping and rounding to 16-bit floats."""
    floats = torch.float64, torch.float16, torch.bfloat16
    integers = torch.int64, torch.int32, torch.int16, torch.int8

    def functions(x: Tensor, i: Tensor, flag: Tensor) -> list[Any]:
        return [
            [x.to(dtype) for dtype in (*floats, *integers, torch.bool)],
            [i.to(dtype) for dtype in (torch.float32, torch.int8, torch.uint8, torch.bool)],
            [flag.float(), flag.long(), x.half().bfloat16(), (x * 9999).half()],
        ]

    x = torch.cat([30 * randn(15), tensor([0.0, 0.4, -0.9, 1e-6])]).clamp(-127, 127)
    return ops(functions, x, ints(9, low=-999, high=999), bools(7), **EXACT)


@group.case
def casts_without_dim_order() -> Case:
    """The older forms of cast, clone and empty, which take a memory format."""

    def body(_: Net, x: Tensor) -> list[Tensor]:
        return [x.int(), x.double(), x.t().contiguous(), torch.cat([x, torch.empty(2, 5)])[:3]]

    subject = model(Net(body), 9 * randn(3, 5))
    return eager_case(subject, portable(subject, dim_order=False), **EXACT)
