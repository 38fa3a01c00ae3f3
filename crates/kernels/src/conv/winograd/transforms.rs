//! The one-dimensional transforms of F(4, 3), which evaluate at 0, ±a, ±b and infinity.
//!
//! With a = 1/√2 and b = √2 the powers stay near 1, which gives a fraction of the rounding error
//! of the usual 1 and 2. Fused multiply-adds make them cost the same.

use std::f32::consts::{FRAC_1_SQRT_2 as A, SQRT_2 as B};

use crate::simd::{Floats, Simd};

const A2: f32 = 0.5;
const B2: f32 = 2.0;

/// The side of a tile of the output, and of the input that it needs.
pub(super) const OUT: usize = 4;
pub(super) const SIDE: usize = OUT + 2;

/// The factor at each point that [`filter`] leaves out, for the product to apply at no cost.
pub(super) const SCALES: [f32; SIDE] = {
    let (a, b) = (0.5 / (A2 * (A2 - B2)), 0.5 / (B2 * (B2 - A2)));
    [1.0, a, a, b, b, 1.0]
};

/// Where each point evaluates the filter as a polynomial. The last takes its highest tap instead.
pub(super) const FILTER_ROOTS: [f32; SIDE] = [0.0, A, -A, B, -B, f32::INFINITY];

/// `x * factor + addend`.
#[inline(always)]
fn fma<S: Simd>(simd: S, x: S::F32, factor: f32, addend: S::F32) -> S::F32 {
    x.mul_add(simd.splat(factor), addend)
}

#[inline(always)]
pub(super) fn input<S: Simd>(simd: S, d: [S::F32; SIDE]) -> [S::F32; SIDE] {
    let (even_a, odd_a) = (fma(simd, d[2], -B2, d[4]), fma(simd, d[1], -B2, d[3]));
    let (even_b, odd_b) = (fma(simd, d[2], -A2, d[4]), fma(simd, d[1], -A2, d[3]));
    [
        fma(simd, d[2], -(A2 + B2), d[0] + d[4]),
        fma(simd, odd_a, A, even_a),
        fma(simd, odd_a, -A, even_a),
        fma(simd, odd_b, B, even_b),
        fma(simd, odd_b, -B, even_b),
        fma(simd, d[3], -(A2 + B2), d[1] + d[5]),
    ]
}

#[inline(always)]
pub(super) fn filter<S: Simd>(simd: S, g: [S::F32; 3]) -> [S::F32; SIDE] {
    let (even_a, even_b) = (fma(simd, g[2], A2, g[0]), fma(simd, g[2], B2, g[0]));
    [
        g[0],
        fma(simd, g[1], A, even_a),
        fma(simd, g[1], -A, even_a),
        fma(simd, g[1], B, even_b),
        fma(simd, g[1], -B, even_b),
        g[2],
    ]
}

#[inline(always)]
pub(super) fn output<S: Simd>(simd: S, m: [S::F32; SIDE]) -> [S::F32; OUT] {
    let (even_a, odd_a, even_b, odd_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        m[0] + even_a + even_b,
        fma(simd, odd_a, A, odd_b * simd.splat(B)),
        fma(simd, even_a, A2, even_b * simd.splat(B2)),
        fma(simd, odd_a, A * A2, fma(simd, odd_b, B * B2, m[5])),
    ]
}
