//! The rotation of a rotary position embedding.

use crate::simd::{Floats, Isa, Simd, dispatch};

/// The operands of `x * cos + concat(sign * second, first) * sin` for one row.
///
/// `second` and `first` are usually the halves of `x`. Together they are as long as the others.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Rotation<'a> {
    pub x: &'a [f32],
    pub cos: &'a [f32],
    pub sign: f32,
    pub second: &'a [f32],
    pub first: &'a [f32],
    pub sin: &'a [f32],
}

/// Writes each of `rows`, rotated, to the next `width` elements of `target`.
pub fn rotate<'a>(
    isa: Isa,
    width: usize,
    rows: impl Iterator<Item = Rotation<'a>>,
    target: &mut [f32],
) {
    dispatch!(isa, |simd| {
        for (target, row) in target.chunks_exact_mut(width).zip(rows) {
            let (Rotation { x, cos, sign, second, first, sin }, half) = (row, row.second.len());
            let (low, high) = target.split_at_mut(half);
            rotate_half(simd, sign, [x, cos, second, sin], low);
            rotate_half(simd, 1.0, [&x[half..], &cos[half..], first, &sin[half..]], high);
        }
    });
}

#[inline(always)]
fn rotate_half<S: Simd>(simd: S, sign: f32, [x, cos, other, sin]: [&[f32]; 4], target: &mut [f32]) {
    for (index, chunk) in target.chunks_mut(S::LANES).enumerate() {
        let at = index * S::LANES;
        let straight = simd.load_partial(&x[at..]) * simd.load_partial(&cos[at..]);
        let crossed = simd.load_partial(&other[at..]) * simd.load_partial(&sin[at..]);
        simd.store_partial(crossed.mul_add(simd.splat(sign), straight), chunk);
    }
}
