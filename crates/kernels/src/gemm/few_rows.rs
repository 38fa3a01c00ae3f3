//! Products with too few rows to repay packing. They stream the right operand once, in place.
#![allow(unsafe_code)]

use unladen_threads::Threads;

use super::matrix::{Element, with_values};
use super::split::{even_size, ranges, task_count};
use super::workspace::Workspace;
use super::{Matrix, MatrixMut, Product, scaled_rows};
use crate::simd::{Floats, Isa, Simd, dispatch, with_token};

/// The most rows for which dot products beat packing, and the steps of the sum that each row must
/// have to repay adding up its lanes.
const MAX_DOT_ROWS: usize = 24;
const DOT_DEPTH_PER_ROW: usize = 12;

/// Runs of memory that are read side by side. One alone leaves the memory system partly idle.
const STREAMS: usize = 4;

/// How far ahead of each stream to prefetch, in bytes.
const LOOKAHEAD: usize = 3072;

/// Floats of raw sums that wait for their epilogue.
const SUMS_LEN: usize = 4096;

pub(super) fn suits(product: &Product<'_>) -> bool {
    let Product { a, b, .. } = product;
    if a.columns == 0 {
        false
    } else if by_dots(a, b) {
        a.rows <= MAX_DOT_ROWS.min(a.columns.div_ceil(DOT_DEPTH_PER_ROW))
    } else {
        b.column_stride == 1 && a.rows <= scaled_rows::MAX_ROWS
    }
}

fn by_dots<A, B>(a: &Matrix<A>, b: &Matrix<B>) -> bool {
    a.column_stride == 1 && b.row_stride == 1
}

pub(super) fn multiply(
    isa: Isa,
    threads: &Threads,
    product: &Product<'_>,
    mut c: MatrixMut<'_, f32>,
) {
    let Product { a, b, epilogue } = product;
    // Whole cache lines of the output to each task.
    let task_columns = b.columns.div_ceil(task_count(threads, product.work())).next_multiple_of(16);
    c.for_each_block(threads, [a.rows, task_columns], |[_, first], mut c| {
        let mut buffer = Workspace::borrow();
        for columns in ranges(c.columns(), SUMS_LEN / a.rows / 16 * 16) {
            let sums = &mut buffer.floats()[..a.rows * columns.len()];
            with_values!(b.data, |values| {
                let values = &values[b.offset(0, first + columns.start)..];
                let b = Matrix { columns: columns.len(), ..b.with_data(values) };
                if by_dots(a, &b) {
                    dispatch!(isa, |simd| dots(simd, a, &b, sums));
                } else {
                    with_token!(isa, |simd| scaled_rows::multiply(simd, a, &b, sums));
                }
            });
            let (epilogue, stride) =
                (epilogue.at([0, first + columns.start], c.stride()), columns.len());
            let mut c = c.block(0..a.rows, columns);
            dispatch!(isa, |simd| epilogue.finish(simd, sums, stride, &mut c));
        }
    });
}

/// Fills `sums` from a right operand whose columns are runs.
#[inline(always)]
fn dots<S: Simd, T: Element>(simd: S, a: &Matrix<&[f32]>, b: &Matrix<&[T]>, sums: &mut [f32]) {
    // Each stream walks its own quarter of the columns, so it is one long run of memory.
    let quarter = b.columns.div_ceil(STREAMS);
    // Between columns that do not follow one another, that means the same place in a later one.
    let ahead = LOOKAHEAD / size_of::<T>();
    let ahead = if b.column_stride == b.rows || b.rows > 4 * ahead {
        ahead
    } else {
        ahead.div_ceil(b.rows) * b.column_stride
    };
    let height = even_size(a.rows, if S::REGISTERS >= 32 { 4 } else { 3 }, 1);
    for index in 0..quarter {
        let mut columns = [0; STREAMS];
        let mut runs = [&b.data[..0]; STREAMS];
        for (stream, (column, run)) in columns.iter_mut().zip(&mut runs).enumerate() {
            *column = (stream * quarter + index).min(b.columns - 1);
            *run = &b.data[*column * b.column_stride..];
        }
        for top in (0..a.rows).step_by(height) {
            let rows = top..a.rows.min(top + height);
            let left = &a.data[rows.start * a.row_stride..];
            let sums = &mut sums[rows.start * b.columns..];
            macro_rules! tile {
                ($rows:literal) => {{
                    let tile =
                        dot_tile::<S, T, $rows>(simd, left, a.row_stride, runs, a.columns, ahead);
                    for (row, totals) in tile.into_iter().enumerate() {
                        for (column, total) in columns.into_iter().zip(simd.sums(totals)) {
                            sums[row * b.columns + column] = total;
                        }
                    }
                }};
            }
            match rows.len() {
                1 => tile!(1),
                2 => tile!(2),
                4 if const { S::REGISTERS >= 32 } => tile!(4),
                _ => tile!(3),
            }
        }
    }
}

/// The lanes of the dot products of `R` rows, `stride` apart, with each of `runs`.
#[inline(always)]
fn dot_tile<S: Simd, T: Element, const R: usize>(
    simd: S,
    left: &[f32],
    stride: usize,
    mut runs: [&[T]; STREAMS],
    depth: usize,
    ahead: usize,
) -> [[S::F32; STREAMS]; R] {
    let mut rows = [left; R];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &left[index * stride..][..depth];
    }
    for run in &mut runs {
        *run = &run[..depth];
    }
    let mut sums = [[simd.zero(); STREAMS]; R];
    macro_rules! add {
        ($at:expr, $len:expr) => {{
            let mut left = [simd.zero(); R];
            for (vector, row) in left.iter_mut().zip(rows) {
                // SAFETY: the loops below stay within `depth`, the length of every row.
                *vector = simd.load_partial(unsafe { row.get_unchecked($at..$at + $len) });
            }
            for (stream, run) in runs.into_iter().enumerate() {
                // SAFETY: likewise, of every run.
                let right = T::load(simd, unsafe { run.get_unchecked($at..$at + $len) });
                for (sums, left) in sums.iter_mut().zip(left) {
                    sums[stream] = left.mul_add(right, sums[stream]);
                }
            }
        }};
    }
    let line = (64 / size_of::<T>()).max(S::LANES);
    let mut at = 0;
    while at + line <= depth {
        for run in runs {
            simd.prefetch(run.as_ptr().wrapping_add(at + ahead));
        }
        for _ in 0..line / S::LANES {
            add!(at, S::LANES);
            at += S::LANES;
        }
    }
    while at + S::LANES <= depth {
        add!(at, S::LANES);
        at += S::LANES;
    }
    if at < depth {
        add!(at, depth - at);
    }
    sums
}
