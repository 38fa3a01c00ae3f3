//! The driver of large products: threads and cache blocks.
//!
//! Operands are traits, so that a convolution can stand in for a matrix that is never built.

use std::ops::Range;

use unladen_threads::Threads;

use super::matrix::tail;
use super::prefetch::Prefetch;
use super::split::{even_size, task_count, work};
use super::tile::{self, MAX_WIDTH, ROWS, Rows};
use super::workspace::Workspace;
use super::{Epilogue, Matrix, MatrixMut};
use crate::simd::{Isa, MAX_LANES};

/// The most steps of the sum in one block. Longer sums pass through the output.
pub(crate) const MAX_DEPTH: usize = 768;

/// Floats in a packed block, which stays in the second-level cache.
const BLOCK_LEN: usize = MAX_DEPTH * MAX_WIDTH;

/// The most rows in a task, so that they stay in cache from one block to the next.
const MAX_ROWS: usize = 64 * ROWS;

/// The most rows that are multiplied at once, so that they stay in cache from panel to panel.
const STRIP_ROWS: usize = 8 * ROWS;

/// Multiplies some rows of the left operand, given with their numbers, by a block.
pub(crate) type Visit<'v> = dyn FnMut(Range<usize>, &Rows<'_>) + 'v;

/// A left operand, which is read in place if it can be.
pub(crate) trait Left: Sync {
    /// Calls `visit` for strips that cover `rows`, with their values in the columns `depth`.
    /// Those may be gathered in `room`.
    fn for_each_strip(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        room: &mut [f32],
        visit: &mut Visit<'_>,
    );
}

/// A right operand, which is packed a block at a time.
pub(crate) trait Right: Sync {
    /// Copies a block, never empty, to [`tile::panels`]. What lies past its last column is of no
    /// account.
    fn pack(&self, isa: Isa, depth: Range<usize>, columns: Range<usize>, panels: &mut [f32]);

    /// The memory of a block, whose columns may lie past the end.
    fn prefetch(&self, _depth: Range<usize>, _columns: Range<usize>) -> Prefetch {
        Prefetch::default()
    }
}

/// Cuts rows into strips of about `most`, with as few tiles as the rows need.
pub(crate) fn strips(rows: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    // The last strip takes the odd rows, and is long enough to spread them over its tiles.
    let count = ((rows.len() + most / 2) / most).max(1);
    (0..count).map(move |index| {
        let start = rows.start + index * most;
        start..if index + 1 == count { rows.end } else { start + most }
    })
}

impl Left for Matrix<&[f32]> {
    fn for_each_strip(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        _: &mut [f32],
        visit: &mut Visit<'_>,
    ) {
        for strip in strips(rows, STRIP_ROWS) {
            let values = tail(self.data, self.offset(strip.start, depth.start));
            let step = self.column_stride;
            visit(strip, &Rows { step, ..Rows::new(values, self.row_stride, depth.len()) });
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
    let block_depth = even_size(depth, MAX_DEPTH, MAX_LANES).min(depth.max(1));
    let job = Job { isa, left, right, depth, block_depth };
    let size = job.task_size(threads, [c.rows(), c.columns()]);
    c.for_each_block_init(
        threads,
        size,
        &mut [(); 0],
        |_| Packer::new(),
        |at, c, packer| {
            job.run(at, &epilogue.at(at, c.stride()), c, packer);
        },
    );
}

struct Job<'a> {
    isa: Isa,
    left: &'a dyn Left,
    right: &'a dyn Right,
    depth: usize,
    block_depth: usize,
}

/// One thread's packed block, which its next task may need too.
pub(super) struct Packer {
    pub(super) workspace: Workspace,
    /// The block's first step and column.
    pub(super) holds: Option<[usize; 2]>,
}

impl Packer {
    pub(super) fn new() -> Self {
        Self { workspace: Workspace::borrow(), holds: None }
    }
}

impl Job<'_> {
    /// The most columns in a block.
    fn block_columns(&self) -> usize {
        BLOCK_LEN / self.block_depth / MAX_WIDTH * MAX_WIDTH
    }

    /// Tall outputs are cut into rows, which keeps each thread on the same pixels from layer to
    /// layer. Others are cut into columns, so that no weight is packed twice.
    fn task_size(&self, threads: &Threads, [rows, columns]: [usize; 2]) -> [usize; 2] {
        /// The fewest rows worth packing the right operand again for, if it is wide.
        const MIN_ROWS: usize = 96;
        let tasks = task_count(threads, work([rows, columns], self.depth));
        let team = threads.count().min(tasks);
        let tall = rows >= MIN_ROWS * team || rows >= columns;
        if tall && self.depth <= MAX_DEPTH && columns <= self.block_columns() {
            // Each thread packs the only block once, however many tasks it takes.
            let tasks = tasks.min(rows / STRIP_ROWS / team * team).max(team);
            return [rows.div_ceil(tasks), columns];
        }
        let down = rows.div_ceil(MAX_ROWS).next_multiple_of(if tall { team } else { 1 });
        // Blocks no larger than they need be, since nothing prefetches a thread's first.
        let widest = (BLOCK_LEN / 3 / self.block_depth / MAX_WIDTH).max(1) * MAX_WIDTH;
        // An odd task at the end would leave all threads but one idle, and narrow ones are slower.
        let time = |&width: &usize| {
            (down * columns.div_ceil(width)).div_ceil(team) * (width.min(columns) + 2)
        };
        let widths = (2..=widest / MAX_LANES).map(|vectors| vectors * MAX_LANES);
        let widths = widths.filter(|width| width % MAX_WIDTH != MAX_LANES);
        [rows.div_ceil(down), widths.min_by_key(time).unwrap_or(widest)]
    }

    /// Computes the rectangle of the output that starts at `[top, first]`, and is one block wide.
    fn run(
        &self,
        [top, first]: [usize; 2],
        epilogue: &Epilogue<'_>,
        mut c: MatrixMut<'_, f32>,
        packer: &mut Packer,
    ) {
        let (size, columns) = ([c.rows(), c.columns()], first..first + c.columns());
        let (panels, room) = packer.workspace.floats().split_at_mut(BLOCK_LEN);
        // An empty sum still has an epilogue.
        for start in (0..self.depth.max(1)).step_by(self.block_depth) {
            let depth = start..self.depth.min(start + self.block_depth);
            let last = depth.end == self.depth;
            if !depth.is_empty() && packer.holds.replace([start, first]) != Some([start, first]) {
                self.right.pack(self.isa, depth.clone(), columns.clone(), panels);
            }
            // The columns after this task's are most likely this thread's next.
            let ahead = if last {
                self.right.prefetch(0..self.block_depth, columns.end..columns.end + columns.len())
            } else {
                let next = depth.end..self.depth.min(depth.end + self.block_depth);
                self.right.prefetch(next, columns.clone())
            };
            let mut ahead = ahead.spread_over(tile::bursts(self.isa, size, depth.len()));
            let part = epilogue.of_part(start == 0, last);
            self.left.for_each_strip(top..top + size[0], depth, room, &mut |rows, left| {
                let epilogue = &part.at([rows.start - top, 0], c.stride());
                let mut c = c.block(rows.start - top..rows.end - top, 0..size[1]);
                tile::multiply(self.isa, left, panels, epilogue, &mut c, &mut ahead);
            });
        }
    }
}
