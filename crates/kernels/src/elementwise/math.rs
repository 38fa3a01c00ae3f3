//! Transcendental functions of one vector. [`Unary`](super::Unary) states their error bounds.
//!
//! Each reduces its argument to a short range and evaluates a polynomial there. The coefficients,
//! highest power first, minimise the largest relative error of the function over that range.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E};

use crate::simd::{Floats, Ints, MAX_LANES, Mask, Simd};

/// `ln 2` in two parts, the first so short that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// `π / 2` in parts of which all but the last have 11 bits.
const HALF_PI: [f32; 4] = [201.0 / 128.0, 4.837_513e-4, 7.549_533_6e-8, 2.563_344e-12];
/// Up to here the products with `HALF_PI` are exact.
const LARGEST_REDUCIBLE_ANGLE: f32 = 8192.0;
/// Adding this to a small number rounds it to an integer, which lands in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;
const EXPONENT_BIAS: i32 = 127;
const MANTISSA_BITS: u32 = 23;

/// `(e^r - 1 - r) / r²` for `|r| <= ln 2 / 2`.
const EXP: [f32; 5] = [0.001_388_253_3, 0.008_366_545, 0.041_667_2, 0.166_665_43, 0.499_999_97];
/// `(ln(1 + f) - f) / f²` for `1 + f` from `√½` to `√2`.
const LOG: [f32; 8] = [
    0.087_349_64,
    -0.143_077_51,
    0.149_180_32,
    -0.165_704_83,
    0.199_620_65,
    -0.250_017_55,
    0.333_339_5,
    -0.499_999_9,
];
/// `(sin r - r) / r³` in powers of `r²`, for `|r| <= π / 2`.
const SIN: [f32; 4] = [2.605_352_2e-6, -1.980_941_9e-4, 0.008_333_064, -0.166_666_6];
/// `ln(erfc a) / a` for `a` from 0 to 4.2. It keeps falling beyond, where `erf a` rounds to 1.
const LOG_ERFC: [f32; 8] = [
    -4.070_418_8e-5,
    3.809_725_7e-4,
    -0.001_251_665_2,
    -2.058_320_8e-4,
    0.019_321_801,
    -0.102_814_44,
    -0.636_616_47,
    -std::f32::consts::FRAC_2_SQRT_PI,
];

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::F32, coefficients: [f32; N]) -> S::F32 {
    let mut sum = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, simd.splat(coefficient));
    }
    sum
}

#[inline(always)]
fn sign_bit<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    x & simd.splat(-0.0)
}

/// `(n, p)` with `e^x = 2^n (1 + p)`. The lowest bits of the first hold `n` plus the exponent bias.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: S::F32) -> (S::F32, S::F32) {
    let rounder = simd.splat(ROUNDER + EXPONENT_BIAS as f32);
    let biased = x.mul_add(simd.splat(LOG2_E), rounder);
    let n = biased - rounder;
    let r = n.mul_add(simd.splat(-LN_2[1]), n.mul_add(simd.splat(-LN_2[0]), x));
    (biased, polynomial(simd, r, EXP).mul_add(r * r, r))
}

#[inline(always)]
fn power_of_two<I: Ints>(biased_exponent: I) -> I::Floats {
    biased_exponent.shift_left(MANTISSA_BITS).bits_to_float()
}

/// As `exp_parts`, but gives `2^n`, for `x` up to 88. That is zero from about -87.7 down.
#[inline(always)]
fn exp_factors<S: Simd>(simd: S, x: S::F32) -> (S::F32, S::F32) {
    let (biased, p) = exp_parts(simd, x.at_least(simd.splat(-88.0)));
    (power_of_two(biased.to_bits()), p)
}

#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let (biased, p) = exp_parts(simd, x.clamp(simd.splat(-105.0), simd.splat(89.0)));
    // Two factors reach the subnormal results and the highest ones, which one cannot.
    let twice_biased = biased.to_bits() - simd.splat_i32(ROUNDER.to_bits() as i32 - EXPONENT_BIAS);
    let half = twice_biased.shift_right(1);
    let first = power_of_two(half);
    p.mul_add(first, first) * power_of_two(twice_biased - half)
}

/// A faster `e^x` for `x <= 0`, which may flush subnormal results to zero.
#[inline(always)]
pub(crate) fn exp_nonpositive<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let (scale, p) = exp_factors(simd, x);
    p.mul_add(scale, scale)
}

/// `e^x - 1` for `x <= 0`, accurate near zero.
#[inline(always)]
pub(crate) fn exp_m1_nonpositive<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let (scale, p) = exp_factors(simd, x);
    p.mul_add(scale, scale - simd.splat(1.0))
}

#[inline(always)]
pub(crate) fn log<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let (zero, infinity) = (simd.zero(), simd.splat(f32::INFINITY));
    let subnormal = x.lt(simd.splat(f32::MIN_POSITIVE));
    let bits = (x * simd.splat((1 << MANTISSA_BITS) as f32)).select(subnormal, x).to_bits();
    let n = (bits - simd.splat_i32(FRAC_1_SQRT_2.to_bits() as i32)).shift_right(MANTISSA_BITS);
    let f = (bits - n.shift_left(MANTISSA_BITS)).bits_to_float() - simd.splat(1.0);
    let n = n.to_float() - simd.splat(MANTISSA_BITS as f32).select(subnormal, zero);
    let small = polynomial(simd, f, LOG).mul_add(f * f, n * simd.splat(LN_2[1])) + f;
    let special = (-infinity).select(x.eq(zero), x.select(x.gt(zero), simd.splat(f32::NAN)));
    n.mul_add(simd.splat(LN_2[0]), small).select(x.gt(zero) & x.lt(infinity), special)
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let e = exp_m1_nonpositive(simd, x.abs() * simd.splat(-2.0));
    (e / (e + simd.splat(2.0))).abs() | sign_bit(simd, x)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let (one, e) = (simd.splat(1.0), exp_nonpositive(simd, x | simd.splat(-0.0)));
    e.select(x.lt(simd.zero()), one) / (one + e)
}

#[inline(always)]
fn log_erfc<S: Simd>(simd: S, a: S::F32) -> S::F32 {
    a * polynomial(simd, a, LOG_ERFC)
}

#[inline(always)]
pub(crate) fn erf<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    exp_m1_nonpositive(simd, log_erfc(simd, x.abs())).abs() | sign_bit(simd, x)
}

#[inline(always)]
pub(crate) fn gelu<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let erfc = exp_nonpositive(simd, log_erfc(simd, x.abs() * simd.splat(FRAC_1_SQRT_2)));
    let tail = erfc * simd.splat(0.5);
    x * tail.select(x.lt(simd.zero()), simd.splat(1.0) - tail)
}

#[inline(always)]
pub(crate) fn gelu_tanh<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    // `(1 + tanh u) / 2` is `sigmoid 2u`, and this is `2 √(2/π)`.
    const SLOPE: f32 = 1.595_769_2;
    x * sigmoid(simd, x * polynomial(simd, x * x, [SLOPE * 0.044_715, SLOPE]))
}

#[inline(always)]
pub(crate) fn sin<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let magnitude = x.abs();
    let turns = magnitude.mul_add(simd.splat(FRAC_1_PI), simd.splat(ROUNDER));
    let result = signed_sine(simd, magnitude, turns, 0.0) ^ sign_bit(simd, x);
    with_large_angles(simd, x, result, libm::sinf)
}

#[inline(always)]
pub(crate) fn cos<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let turns = x.abs().mul_add(simd.splat(FRAC_1_PI), simd.splat(0.5)) + simd.splat(ROUNDER);
    with_large_angles(simd, x, signed_sine(simd, x.abs(), turns, -1.0), libm::cosf)
}

/// `(-1)^n sin(x - (2n + quarter) π/2)`, where `turns` is `n + ROUNDER`.
#[inline(always)]
fn signed_sine<S: Simd>(simd: S, x: S::F32, turns: S::F32, quarter: f32) -> S::F32 {
    let quarters = (turns - simd.splat(ROUNDER)).mul_add(simd.splat(2.0), simd.splat(quarter));
    let mut r = x;
    for part in HALF_PI {
        r = quarters.mul_add(simd.splat(-part), r);
    }
    let square = r * r;
    let sine = polynomial(simd, square, SIN).mul_add(r * square, r);
    sine.clamp(simd.splat(-1.0), simd.splat(1.0)) ^ turns.to_bits().shift_left(31).bits_to_float()
}

/// Replaces the lanes of `result` whose angle is too large to reduce in single precision.
#[inline(always)]
fn with_large_angles<S: Simd>(simd: S, x: S::F32, result: S::F32, exact: fn(f32) -> f32) -> S::F32 {
    let large = x.abs().gt(simd.splat(LARGEST_REDUCIBLE_ANGLE));
    if !large.any() {
        return result;
    }
    let mut lanes = [0.0; MAX_LANES];
    simd.store(x, &mut lanes);
    for lane in &mut lanes[..S::LANES] {
        *lane = exact(*lane);
    }
    simd.load(&lanes).select(large, result)
}
