//! Few rows times a right operand whose rows are runs: each is scaled, and added to the sums.

use std::ops::Range;

use super::Matrix;
use super::matrix::Element;
use super::split::ranges;
use crate::simd::{Floats, Simd};

/// The most rows, whose sums stay in registers.
pub(super) const MAX_ROWS: usize = 3;

/// Vectors of each row that are summed together.
const VECTORS: usize = 4;

/// Rows of the right operand that are read side by side: few if they are long, as memory likes it.
const LONG_STEPS: usize = 16;
const SHORT_STEPS: usize = 32;
const LONG_FROM: usize = 256;

/// Fills `sums`, a dense matrix.
pub(super) fn multiply<S: Simd, T: Element>(
    simd: S,
    a: &Matrix<&[f32]>,
    b: &Matrix<&[T]>,
    sums: &mut [f32],
) {
    sums.fill(0.0);
    match a.rows {
        1 => of_height::<S, T, 1>(simd, a, b, sums),
        2 => of_height::<S, T, 2>(simd, a, b, sums),
        _ => of_height::<S, T, MAX_ROWS>(simd, a, b, sums),
    }
}

fn of_height<S: Simd, T: Element, const R: usize>(
    simd: S,
    a: &Matrix<&[f32]>,
    b: &Matrix<&[T]>,
    sums: &mut [f32],
) {
    let group = if b.columns >= LONG_FROM { LONG_STEPS } else { SHORT_STEPS };
    let whole = b.columns / (VECTORS * S::LANES) * (VECTORS * S::LANES);
    simd.vectorize(
        #[inline(always)]
        || {
            for steps in ranges(b.rows, group) {
                for start in (0..whole).step_by(VECTORS * S::LANES) {
                    let columns = start..start + VECTORS * S::LANES;
                    add::<S, T, R, VECTORS>(simd, a, b, steps.clone(), columns, sums);
                }
                for start in (whole..b.columns).step_by(S::LANES) {
                    let columns = start..b.columns.min(start + S::LANES);
                    add::<S, T, R, 1>(simd, a, b, steps.clone(), columns, sums);
                }
            }
        },
    );
}

/// Adds some steps to `V` vectors of each row, and prefetches the same lanes of the next steps.
#[inline(always)]
fn add<S: Simd, T: Element, const R: usize, const V: usize>(
    simd: S,
    a: &Matrix<&[f32]>,
    b: &Matrix<&[T]>,
    steps: Range<usize>,
    columns: Range<usize>,
    sums: &mut [f32],
) {
    let len = if V == 1 { columns.len() } else { V * S::LANES };
    let ahead = steps.len() * b.row_stride;
    let mut tile = [[simd.zero(); V]; R];
    for step in steps {
        let run = &b.data[step * b.row_stride + columns.start..][..len];
        let mut scales = [simd.zero(); R];
        for (row, scale) in scales.iter_mut().enumerate() {
            *scale = simd.splat(a.data[a.offset(row, step)]);
        }
        for vector in 0..V {
            simd.prefetch(run.as_ptr().wrapping_add(ahead + vector * S::LANES));
            let right = T::load(simd, &run[vector * S::LANES..]);
            for (sums, scale) in tile.iter_mut().zip(scales) {
                sums[vector] = scale.mul_add(right, sums[vector]);
            }
        }
    }
    for (row, vectors) in tile.into_iter().enumerate() {
        let sums = &mut sums[row * b.columns + columns.start..][..len];
        for (vector, sum) in vectors.into_iter().enumerate() {
            let to = &mut sums[vector * S::LANES..];
            simd.store_partial(simd.load_partial(to) + sum, to);
        }
    }
}
