//! Products with too few rows to repay packing. They stream the right operand once, in place.

use unladen_threads::Threads;

use super::matrix::with_values;
use super::split::{ranges, task_count};
use super::workspace::Workspace;
use super::{Matrix, MatrixMut, Method, Product, dots, scaled_rows};
use crate::simd::{Isa, dispatch, with_token};

/// Each task starts its streams of memory cold, so a thread gets several only if they are this long.
const LONG_TASK_WORK: usize = 3 << 19;

/// Floats of raw sums that wait for their epilogue.
const SUMS_LEN: usize = 8192;

pub(super) fn multiply(
    isa: Isa,
    threads: &Threads,
    product: &Product<'_>,
    method: Method,
    mut c: MatrixMut<'_, f32>,
) {
    let Product { a, b, epilogue } = product;
    let long = (product.work() / LONG_TASK_WORK / threads.count()).max(1) * threads.count();
    let tasks = task_count(threads, product.work()).min(long);
    // Whole cache lines of the output to each task.
    let task_columns = b.columns.div_ceil(tasks).next_multiple_of(16);
    c.for_each_block(threads, [a.rows, task_columns], |[_, first], mut c| {
        let mut buffer = Workspace::borrow();
        for columns in ranges(c.columns(), SUMS_LEN / a.rows / 16 * 16) {
            let sums = &mut buffer.floats()[..a.rows * columns.len()];
            with_values!(b.data, |values| {
                let values = &values[b.offset(0, first + columns.start)..];
                let b = Matrix { columns: columns.len(), ..b.with_data(values) };
                if method == Method::Dots {
                    dispatch!(isa, |simd| dots::multiply(simd, a, &b, sums));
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
