//! Products with too few rows to repay packing. They stream the right operand once, in place.

use unladen_threads::Threads;

use super::dots::{self, STREAMS};
use super::matrix::with_values;
use super::split::{even_size, ranges, task_count};
use super::tile::MAX_WIDTH;
use super::workspace::Workspace;
use super::{Matrix, MatrixMut, Product, Values, scaled_rows};
use crate::simd::{Isa, dispatch, with_token};

/// Floats of raw sums that wait for their epilogue.
const SUMS_LEN: usize = 8192;

/// Each stream walks its own band of the columns, and a thread's next task goes on where its last
/// one stopped. Tasks can thus be short, so that a faster core takes more, and streams still long.
pub(super) fn by_dots(
    isa: Isa,
    threads: &Threads,
    product: &Product<'_>,
    mut c: MatrixMut<'_, f32>,
) {
    /// The weights in a task. The memory idles for about 0.2 µs between two, a fiftieth of this.
    const TASK_BYTES: usize = 224 << 10;
    let Product { a, b, epilogue } = product;
    let (band, most) = (b.columns.div_ceil(STREAMS), SUMS_LEN / STREAMS / a.rows);
    let is_shared = task_count(threads, product.work()) > 1;
    let sum = |starts, len, sums: &mut [f32]| {
        with_values!(b.data, |values| {
            let b = b.with_data(values);
            dispatch!(isa, |simd| dots::multiply(
                simd,
                a,
                &b,
                (starts, len),
                dots::lookahead(&b),
                sums
            ));
        });
    };
    if !is_shared && band <= most {
        let mut buffer = Workspace::borrow();
        let sums = buffer.floats();
        sum(std::array::from_fn(|stream| stream * band), band, sums);
        return dispatch!(isa, |simd| epilogue.finish(simd, sums, STREAMS * band, &mut c));
    }
    let serial = Threads::serial();
    let threads = if is_shared { threads } else { &serial };
    let bytes = b.rows * b.columns * with_values!(b.data, |values| size_of_val(&values[0]));
    let tasks = if is_shared { (bytes / TASK_BYTES).max(1) } else { 1 };
    let tasks = tasks.next_multiple_of(threads.count());
    c.for_each_stripe::<STREAMS>(threads, band.div_ceil(tasks).min(most), |pieces| {
        let starts = pieces.each_ref().map(|piece| piece.as_ref().map_or(0, |piece| piece.0));
        let len = pieces[0].as_ref().map_or(0, |piece| piece.1.columns());
        let mut buffer = Workspace::borrow();
        let sums = buffer.floats();
        sum(starts, len, sums);
        dispatch!(isa, |simd| for (stream, piece) in pieces.into_iter().enumerate() {
            if let Some((first, mut c)) = piece {
                let epilogue = epilogue.at([0, first], c.stride());
                epilogue.finish(simd, &sums[stream * len..], STREAMS * len, &mut c);
            }
        });
    });
}

pub(super) fn by_scaled_rows(
    isa: Isa,
    threads: &Threads,
    product: &Product<'_>,
    mut c: MatrixMut<'_, f32>,
) {
    /// Each task starts its streams of memory cold, so a thread gets several only if they are this long.
    const LONG_TASK_WORK: usize = 3 << 19;
    /// Memory is slow to deliver shorter runs of a row than this many columns.
    const LEAST_RUN: usize = 768;
    let Product { a, b, epilogue } = product;
    let long = (product.work() / LONG_TASK_WORK / threads.count()).max(1) * threads.count();
    let wide = (b.columns / LEAST_RUN / threads.count()).max(1) * threads.count();
    let tasks = task_count(threads, product.work()).min(long).min(wide);
    // Whole cache lines of the output to each task.
    let task_columns = b.columns.div_ceil(tasks).next_multiple_of(16);
    c.for_each_block(threads, [a.rows, task_columns], |[_, first], mut c| {
        let mut buffer = Workspace::borrow();
        for columns in ranges(
            c.columns(),
            even_size(
                c.columns(),
                SUMS_LEN.max(a.rows * LEAST_RUN) / a.rows / MAX_WIDTH * MAX_WIDTH,
                MAX_WIDTH,
            ),
        ) {
            let sums = &mut buffer.floats()[..a.rows * columns.len()];
            sums.fill(0.0);
            with_values!(b.data, |values| {
                let values = &values[b.offset(0, first + columns.start)..];
                let b = Matrix { columns: columns.len(), ..b.with_data(values) };
                with_token!(isa, |simd| scaled_rows::add(simd, a, &b, None, sums));
            });
            let (epilogue, stride) =
                (epilogue.at([0, first + columns.start], c.stride()), columns.len());
            let mut c = c.block(0..a.rows, columns);
            dispatch!(isa, |simd| epilogue.finish(simd, sums, stride, &mut c));
        }
    });
}

/// Adds the product of at most [`scaled_rows::MAX_ROWS`] rows and a small block of a long operand to
/// the dense `sums`, on this thread. It prefetches the block that is `[rows, columns]` further on.
///
/// The rows of `a` must be runs, and either the rows or the columns of `b`.
pub(crate) fn add_streamed(
    isa: Isa,
    a: &Matrix<&[f32]>,
    b: &Matrix<Values<'_>>,
    [rows, columns]: [usize; 2],
    sums: &mut [f32],
) {
    let ahead = b.offset(rows, columns);
    with_values!(b.data, |values| {
        let b = b.with_data(values);
        if b.column_stride == 1 {
            return with_token!(isa, |simd| scaled_rows::add(simd, a, &b, Some(ahead), sums));
        }
        let mut buffer = Workspace::borrow();
        let products = buffer.floats();
        for columns in ranges(b.columns, SUMS_LEN / a.rows / STREAMS * STREAMS) {
            let len = columns.len().div_ceil(STREAMS);
            let starts = std::array::from_fn(|stream| columns.start + stream * len);
            dispatch!(isa, |simd| {
                dots::multiply(simd, a, &b, (starts, len), ahead, products);
                for (sums, terms) in
                    sums.chunks_exact_mut(b.columns).zip(products.chunks(STREAMS * len))
                {
                    sums[columns.clone()]
                        .iter_mut()
                        .zip(terms)
                        .for_each(|(sum, term)| *sum += term);
                }
            });
        }
    });
}
