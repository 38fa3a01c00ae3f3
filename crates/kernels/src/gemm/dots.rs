//! Few rows times a right operand whose columns are runs: every sum is a dot product.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Matrix;
use super::matrix::{Element, span};
use super::split::even_size;
use crate::simd::{Floats, Simd};

/// Runs of memory that are read side by side. One alone leaves the memory system partly idle.
pub(super) const STREAMS: usize = 4;

/// How far ahead of each stream to prefetch, in bytes. Further is slower, by a tenth at 3 KiB.
const LOOKAHEAD: usize = 1280;

/// How many elements ahead to prefetch in a matrix that is read once from start to end. Between
/// short columns that do not follow one another, that means the same place in a later one.
pub(super) fn lookahead<T>(b: &Matrix<&[T]>) -> usize {
    match LOOKAHEAD / size_of::<T>() {
        ahead if b.column_stride == b.rows || b.rows > 4 * ahead => ahead,
        ahead => ahead.div_ceil(b.rows) * b.column_stride,
    }
}

/// Multiplies `a` by `len` columns from each of `starts` on, and fills `sums` with one row of all
/// those for each row of `a`. Columns past the last repeat it. It prefetches `ahead` elements on.
#[inline(always)]
pub(super) fn multiply<S: Simd, T: Element>(
    simd: S,
    a: &Matrix<&[f32]>,
    b: &Matrix<&[T]>,
    (starts, len): ([usize; STREAMS], usize),
    ahead: usize,
    sums: &mut [f32],
) {
    let (a, b) = (*a, *b);
    assert!(a.columns == b.rows && span(a.rows, a.row_stride, a.columns) <= a.data.len());
    let sums = &mut sums[..a.rows.saturating_mul(len).saturating_mul(STREAMS)];
    // Rows are taken in passes over the same columns, and the passes share the prefetching.
    let height = even_size(a.rows, if S::REGISTERS >= 32 { 5 } else { 3 }, 1);
    let passes = a.rows.div_ceil(height);
    let fetched_in = [0, 1, 2, 3].map(|stream| stream * passes / STREAMS * height);

    for index in 0..len {
        let mut runs = [b.data; STREAMS];
        for (run, start) in runs.iter_mut().zip(starts) {
            *run = &b.data[(start + index).min(b.columns - 1) * b.column_stride..][..b.rows];
        }
        let mut top = 0;
        while top < a.rows {
            let mut wanted = [b.data.as_ptr(); STREAMS];
            for (stream, wanted) in wanted.iter_mut().enumerate() {
                let distance = if fetched_in[stream] == top { ahead } else { 0 };
                *wanted = runs[stream].as_ptr().wrapping_add(distance);
            }
            macro_rules! tile {
                ($rows:literal) => {{
                    // SAFETY: these are rows of `a`, whose end was checked above, as the runs' were.
                    let tile = unsafe { tile::<S, T, $rows>(simd, &a, top, &runs, wanted) };
                    for (row, lanes) in tile.into_iter().enumerate() {
                        for (stream, sum) in simd.sums(lanes).into_iter().enumerate() {
                            let at = ((top + row) * STREAMS + stream) * len + index;
                            // SAFETY: `sums` was cut to `len` for each stream of each row of `a`.
                            unsafe { *sums.get_unchecked_mut(at) = sum };
                        }
                    }
                }};
            }
            match height.min(a.rows - top) {
                1 => tile!(1),
                2 => tile!(2),
                4 if const { S::REGISTERS >= 32 } => tile!(4),
                5 if const { S::REGISTERS >= 32 } => tile!(5),
                _ => tile!(3),
            }
            top += height;
        }
    }
}

/// The lanes of the dot products of `R` rows with each of `runs`. It prefetches as many values from
/// each of `wanted` as it reads from a run.
///
/// # Safety
/// `a` must hold `R` rows from `top` on, and each run be as long as a row.
#[inline(always)]
unsafe fn tile<S: Simd, T: Element, const R: usize>(
    simd: S,
    a: &Matrix<&[f32]>,
    top: usize,
    runs: &[&[T]; STREAMS],
    wanted: [*const T; STREAMS],
) -> [[S::F32; STREAMS]; R] {
    let mut sums = [[simd.zero(); STREAMS]; R];
    let mut add = {
        #[inline(always)]
        |at: usize, len: usize| {
            let lanes = |start: usize| -> Range<usize> { start + at..start + at + len };
            let mut left = [simd.zero(); R];
            for (row, vector) in left.iter_mut().enumerate() {
                // SAFETY: the loops below stay within the length of a row.
                *vector = simd.load_partial(unsafe {
                    a.data.get_unchecked(lanes((top + row) * a.row_stride))
                });
            }
            for (stream, run) in runs.iter().enumerate() {
                // SAFETY: likewise.
                let right = T::load(simd, unsafe { run.get_unchecked(lanes(0)) });
                for (sums, left) in sums.iter_mut().zip(left) {
                    sums[stream] = left.mul_add(right, sums[stream]);
                }
            }
        }
    };
    let line = (64 / size_of::<T>()).max(S::LANES);
    let mut at = 0;
    while at + line <= a.columns {
        for wanted in wanted {
            simd.prefetch(wanted.wrapping_add(at));
        }
        for _ in 0..line / S::LANES {
            add(at, S::LANES);
            at += S::LANES;
        }
    }
    while at < a.columns {
        add(at, S::LANES.min(a.columns - at));
        at += S::LANES;
    }
    sums
}
