//! Few rows times a right operand whose rows are runs: each is scaled, and added to the sums.
//!
//! A group of its rows is swept from left to right, which memory delivers as that many streams,
//! while the next group is prefetched.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Matrix;
use super::matrix::{Element, span};
use super::split::{even_ranges, ranges};
use super::tile::ROWS;
use crate::simd::{Floats, Simd};

/// The most rows. With more, packing the right operand costs less than reloading the sums.
pub(super) const MAX_ROWS: usize = 4 * ROWS;

/// Rows of the right operand that are read side by side: few if they are long, as memory likes it.
const LONG_STEPS: usize = 16;
const SHORT_STEPS: usize = 32;
const LONG_FROM: usize = 256;

/// Adds `a · b` to the dense `sums`. It prefetches `ahead` elements on, or else one group.
pub(super) fn add<S: Simd, T: Element>(
    simd: S,
    a: &Matrix<&[f32]>,
    b: &Matrix<&[T]>,
    ahead: Option<usize>,
    sums: &mut [f32],
) {
    assert!(a.rows <= MAX_ROWS && a.rows * b.columns <= sums.len());
    assert!(b.columns == 0 || span(b.rows, b.row_stride, b.columns) <= b.data.len());
    assert!(
        a.rows == 0
            || a.columns == 0
            || span(a.rows, a.row_stride, span(a.columns, a.column_stride, 1)) <= a.data.len()
    );
    assert!(a.columns == b.rows);
    let group = if b.columns >= LONG_FROM { LONG_STEPS } else { SHORT_STEPS };
    let ahead = ahead.unwrap_or(group * b.row_stride);
    for steps in ranges(b.rows, group) {
        let sweep = Sweep { a, b, steps, ahead };
        match a.rows {
            1..=3 => sweep.run::<S, 4>(simd, sums),
            _ if const { S::REGISTERS >= 32 } => sweep.run::<S, 4>(simd, sums),
            _ => sweep.run::<S, 2>(simd, sums),
        }
    }
}

/// One group of steps. Both operands are known to hold their sizes.
struct Sweep<'a, T> {
    a: &'a Matrix<&'a [f32]>,
    b: &'a Matrix<&'a [T]>,
    steps: Range<usize>,
    ahead: usize,
}

impl<T: Element> Sweep<'_, T> {
    /// Goes across in tiles of `V` vectors, and finishes with single ones.
    fn run<S: Simd, const V: usize>(&self, simd: S, sums: &mut [f32]) {
        simd.vectorize(
            #[inline(always)]
            || {
                let width = V * S::LANES;
                let whole = self.b.columns / width * width;
                let passes = Passes::new(self.a.rows);
                for start in (0..whole).step_by(width) {
                    self.strip::<S, V>(simd, &passes, start..start + width, sums);
                }
                for start in (whole..self.b.columns).step_by(S::LANES) {
                    let columns = start..self.b.columns.min(start + S::LANES);
                    self.strip::<S, 1>(simd, &passes, columns, sums);
                }
            },
        );
    }

    /// Takes the rows in passes over the same columns, which share the prefetching.
    #[inline(always)]
    fn strip<S: Simd, const V: usize>(
        &self,
        simd: S,
        passes: &Passes,
        columns: Range<usize>,
        sums: &mut [f32],
    ) {
        for pass in 0..passes.count {
            let top = passes.tops[pass];
            let turn = [pass, passes.count];
            let columns = columns.clone();
            match passes.tops[pass + 1] - top {
                1 => self.tile::<S, 1, V>(simd, top, columns, turn, sums),
                2 => self.tile::<S, 2, V>(simd, top, columns, turn, sums),
                3 => self.tile::<S, 3, V>(simd, top, columns, turn, sums),
                _ if const { V == 4 && S::REGISTERS < 32 } => unreachable!("a wide tile is low"),
                4 => self.tile::<S, 4, V>(simd, top, columns, turn, sums),
                5 => self.tile::<S, 5, V>(simd, top, columns, turn, sums),
                _ => self.tile::<S, ROWS, V>(simd, top, columns, turn, sums),
            }
        }
    }

    /// Adds the steps to `V` vectors of `R` rows, and prefetches for this pass's share of the steps.
    #[inline(always)]
    fn tile<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        top: usize,
        columns: Range<usize>,
        [pass, passes]: [usize; 2],
        sums: &mut [f32],
    ) {
        let Self { a, b, .. } = *self;
        let len = if V == 1 { columns.len() } else { V * S::LANES };
        let line = (64 / size_of::<T>()).max(S::LANES);
        let mut tile = [[simd.zero(); V]; R];
        let mut until_turn = pass;
        for step in self.steps.clone() {
            let start = step * b.row_stride + columns.start;
            // SAFETY: these are columns of a row of `b`, whose end `add` checked.
            let run = unsafe { b.data.get_unchecked(start..start + len) };
            if until_turn == 0 {
                until_turn = passes;
                for lane in (0..V * S::LANES).step_by(line) {
                    simd.prefetch(run.as_ptr().wrapping_add(self.ahead + lane));
                }
            }
            until_turn -= 1;
            let mut right = [simd.zero(); V];
            for (index, vector) in right.iter_mut().enumerate() {
                *vector = T::load(simd, &run[index * S::LANES..]);
            }
            for (row, sums) in tile.iter_mut().enumerate() {
                // SAFETY: this is an element of `a`, whose last one `add` checked.
                let scale = simd.splat(unsafe { *a.data.get_unchecked(a.offset(top + row, step)) });
                for (sum, right) in sums.iter_mut().zip(right) {
                    *sum = scale.mul_add(right, *sum);
                }
            }
        }
        for (row, vectors) in tile.into_iter().enumerate() {
            let sums = &mut sums[(top + row) * b.columns + columns.start..][..len];
            for (vector, sum) in vectors.into_iter().enumerate() {
                let to = &mut sums[vector * S::LANES..];
                simd.store_partial(simd.load_partial(to) + sum, to);
            }
        }
    }
}

/// Runs of at most [`ROWS`] rows, of like height.
struct Passes {
    count: usize,
    /// Where each starts, and where the last ends.
    tops: [usize; MAX_ROWS / ROWS + 1],
}

impl Passes {
    #[inline(always)]
    fn new(rows: usize) -> Self {
        let mut passes = Self { count: 0, tops: [0; MAX_ROWS / ROWS + 1] };
        for pass in even_ranges(rows, ROWS) {
            passes.count += 1;
            passes.tops[passes.count] = pass.end;
        }
        passes
    }
}
