//! The driver of large products: threads, cache blocks and edges.
//!
//! Operands are traits, so that a convolution can stand in for a matrix that is never built.

use std::ops::Range;

use unladen_threads::Threads;

use super::prefetch::Prefetch;
use super::split::{even_ranges, even_size, ranges, task_count, work};
use super::stack::StackBuffer;
use super::tile::{self, ROWS, Segment, Strip};
use super::{Epilogue, Matrix, MatrixMut};
use crate::simd::{Isa, dispatch};

/// The most steps of the sum in one block. Longer sums pass through the output.
pub(crate) const MAX_DEPTH: usize = 512;

/// Floats in a packed block, which stays in the second-level cache.
const BLOCK_LEN: usize = MAX_DEPTH * tile::MAX_WIDTH;

/// The most rows in a task, so that they stay in cache from one block to the next.
const MAX_ROWS: usize = 384;

/// The fewest rows worth packing the right operand again for.
const MIN_ROWS: usize = 96;

/// Multiplies the given rows of the left operand, described by segments and a step, by a block.
pub(crate) type Visit<'v> = dyn FnMut(Range<usize>, &[Segment<'_>], usize) + 'v;

/// A left operand, which is read in place.
pub(crate) trait Left: Sync {
    /// Calls `visit` with each of [`tiles`]`(rows)` and its values in the columns `depth`.
    fn for_each_tile(&self, rows: Range<usize>, depth: Range<usize>, visit: &mut Visit<'_>);
}

/// A right operand, which is packed a block at a time.
pub(crate) trait Right: Sync {
    /// Copies a block, never empty, to panels. What lies past its last column is of no account.
    fn pack(&self, isa: Isa, depth: Range<usize>, columns: Range<usize>, panels: &mut [f32]);

    /// The memory of a block, whose columns may lie past the end.
    fn prefetch(&self, _depth: Range<usize>, _columns: Range<usize>) -> Prefetch {
        Prefetch::default()
    }
}

/// Cuts rows into tiles of like height, since a very low one cannot keep the FMA units busy.
pub(crate) fn tiles(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    even_ranges(rows.len(), ROWS).map(move |tile| rows.start + tile.start..rows.start + tile.end)
}

impl Left for Matrix<&[f32]> {
    fn for_each_tile(&self, rows: Range<usize>, depth: Range<usize>, visit: &mut Visit<'_>) {
        for tile in tiles(rows) {
            let mut segment = Segment { rows: [&[]; ROWS], len: depth.len() };
            for (values, row) in segment.rows.iter_mut().zip(tile.clone()) {
                *values = super::matrix::tail(self.data, self.offset(row, depth.start));
            }
            visit(tile, &[segment], self.column_stride);
        }
    }
}

/// Writes `left · right`, whose sums have `depth` steps, to `c`, which is not empty.
pub(crate) fn multiply(
    isa: Isa,
    threads: &Threads,
    left: &dyn Left,
    right: &dyn Right,
    depth: usize,
    epilogue: &Epilogue<'_>,
    mut c: MatrixMut<'_, f32>,
) {
    let width = tile::width_of(isa);
    let size = task_size(threads, [c.rows(), c.columns()], depth, width);
    let job = Job { isa, left, right, depth, width };
    c.for_each_block(threads, size, |at, c| job.run(at, &epilogue.at(at, c.stride()), c));
}

/// Tall outputs are cut into rows, which keeps each thread on the same pixels from layer to layer.
/// Others are cut into columns, so that no weight is packed twice.
fn task_size(
    threads: &Threads,
    [rows, columns]: [usize; 2],
    depth: usize,
    width: usize,
) -> [usize; 2] {
    let tasks = task_count(threads, work([rows, columns], depth));
    let (team, panels) = (threads.count().min(tasks), columns.div_ceil(width));
    let one_block = depth <= MAX_DEPTH && depth * panels * width <= BLOCK_LEN;
    let mut down = if one_block { 1 } else { rows.div_ceil(MAX_ROWS) };
    if rows >= MIN_ROWS * team || (panels < 4 * team && !panels.is_multiple_of(team)) {
        down = down.max(tasks.min(rows / (2 * MIN_ROWS))).max(1).next_multiple_of(team);
    }
    let across = tasks.div_ceil(down);
    let mut task_panels = (panels / across).max(1);
    // An odd task at the end would leave all threads but one idle.
    while task_panels > 1 && !(down * panels.div_ceil(task_panels)).is_multiple_of(team) {
        task_panels -= 1;
    }
    [rows.div_ceil(down), task_panels * width]
}

struct Job<'a> {
    isa: Isa,
    left: &'a dyn Left,
    right: &'a dyn Right,
    depth: usize,
    width: usize,
}

impl Job<'_> {
    /// Computes the rectangle of the output that starts at `[top, first]`.
    fn run(&self, [top, first]: [usize; 2], epilogue: &Epilogue<'_>, mut c: MatrixMut<'_, f32>) {
        let block_depth = even_size(self.depth, MAX_DEPTH, 16).min(self.depth.max(1));
        let most_columns = BLOCK_LEN / block_depth / self.width * self.width;
        let block_columns = even_size(c.columns(), most_columns, self.width);
        let mut buffer = StackBuffer::<BLOCK_LEN>::new();
        let panels = buffer.zeroed(block_depth * block_columns);

        for columns in ranges(c.columns(), block_columns) {
            let source = first + columns.start..first + columns.end;
            // An empty sum still has an epilogue.
            for start in (0..self.depth.max(1)).step_by(block_depth) {
                let depth = start..self.depth.min(start + block_depth);
                let last = depth.end == self.depth;
                if !depth.is_empty() {
                    self.right.pack(self.isa, depth.clone(), source.clone(), panels);
                }
                // The columns after this task's are most likely this thread's next.
                let mut ahead = if last {
                    self.right.prefetch(0..block_depth, source.end..source.end + block_columns)
                } else {
                    let next = depth.end..self.depth.min(depth.end + block_depth);
                    self.right.prefetch(next, source.clone())
                };
                let part = epilogue.of_part(start == 0, last);
                let (rows, len) = (top..top + c.rows(), depth.len());
                self.left.for_each_tile(rows, depth, &mut |rows, segments, step| {
                    let epilogue = &part.at([rows.start - top, columns.start], c.stride());
                    let strip = Strip { segments, step, panels, depth: len, epilogue };
                    let mut c = c.block(rows.start - top..rows.end - top, columns.clone());
                    dispatch!(self.isa, |simd| tile::multiply(simd, &strip, &mut c, &mut ahead));
                });
            }
        }
    }
}
