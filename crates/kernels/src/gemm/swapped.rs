//! Products of a few dozen rows with large weights, computed as their transposes.
//!
//! The weights are then the left operand, which is read in place and exactly once, while the much
//! smaller activations are packed. The price is a transposition of the result.

use std::ops::Range;

use unladen_threads::Threads;

use super::blocked::{Packer, Right};
use super::prefetch::Prefetch;
use super::split::{even_size, ranges, task_count};
use super::tile::{self, MAX_WIDTH, ROWS, Rows};
use super::workspace::split;
use super::{Epilogue, MatrixMut, Product, Values, pack};
use crate::simd::{Isa, MAX_LANES, dispatch};

/// The most rows of the output in a task. They are the columns of its panels.
pub(super) const BAND: usize = MAX_WIDTH;

/// The most steps of the sum in a packed block.
const MAX_DEPTH: usize = 1536;

/// Columns of the output that are multiplied at once, and that are finished at once.
pub(super) const STRIP: usize = 2 * ROWS;
const GROUP: usize = 3 * MAX_LANES;

/// The most columns in a task.
const MAX_COLUMNS: usize = 8 * GROUP;

/// Some steps of a product's sum, and `room` for a strip of weights that long.
pub(super) struct Block<'a> {
    pub(super) isa: Isa,
    pub(super) product: &'a Product<'a>,
    pub(super) depth: Range<usize>,
    pub(super) room: &'a mut [f32],
}

/// How the activations are packed, and then multiplied by the weights.
pub(super) trait Arithmetic: Sync {
    fn pack(&self, block: &mut Block<'_>, rows: Range<usize>, panels: &mut [f32]);

    /// Multiplies these columns of the weights, one for each row of `sums`. Every block after the
    /// first adds to `sums`.
    fn multiply(
        &self,
        block: &mut Block<'_>,
        columns: Range<usize>,
        panels: &[f32],
        sums: &mut MatrixMut<'_, f32>,
        ahead: Prefetch,
    );
}

/// In `f32`, with the weights in place or widened.
pub(super) struct Exact;

impl Arithmetic for Exact {
    fn pack(&self, block: &mut Block<'_>, rows: Range<usize>, panels: &mut [f32]) {
        let a = &block.product.a;
        a.with_data(Values::F32(a.data)).transposed().pack(
            block.isa,
            block.depth.clone(),
            rows,
            panels,
        );
    }

    fn multiply(
        &self,
        Block { isa, product: Product { b, .. }, depth, room }: &mut Block<'_>,
        columns: Range<usize>,
        panels: &[f32],
        sums: &mut MatrixMut<'_, f32>,
        ahead: Prefetch,
    ) {
        let left = match b.data.skip(b.offset(depth.start, columns.start)) {
            Values::F32(values) => Rows::new(values, b.column_stride, depth.len()),
            values => {
                for (index, to) in
                    room.chunks_exact_mut(depth.len()).take(columns.len()).enumerate()
                {
                    pack::widen(*isa, values.skip(index * b.column_stride), to);
                }
                Rows::new(room, depth.len(), depth.len())
            }
        };
        let mut ahead = ahead.spread_over(tile::bursts(*isa, [STRIP, sums.columns()], depth.len()));
        let partial = Epilogue { accumulate: depth.start > 0, ..Epilogue::default() };
        tile::multiply(*isa, &left, panels, &partial, sums, &mut ahead);
    }
}

pub(super) fn multiply(
    isa: Isa,
    threads: &Threads,
    product: &Product<'_>,
    arithmetic: &dyn Arithmetic,
    mut c: MatrixMut<'_, f32>,
) {
    let Product { a, b, .. } = product;
    let job =
        Job { isa, product, arithmetic, block_depth: even_size(a.columns, MAX_DEPTH, MAX_LANES) };
    let band = even_size(a.rows, BAND, isa.lanes());
    let team = threads.count().min(task_count(threads, product.work()));
    // A thread packs a lone block once for all its tasks, but several again for each.
    let columns = if a.columns <= MAX_DEPTH {
        GROUP
    } else {
        let across = team.div_ceil(a.rows.div_ceil(band));
        let tasks = b.columns.div_ceil(MAX_COLUMNS).next_multiple_of(across);
        b.columns.div_ceil(tasks).next_multiple_of(MAX_LANES)
    };
    let serial = Threads::serial();
    let threads = if team > 1 { threads } else { &serial };
    let task = |at, c: MatrixMut<'_, f32>, packer: &mut Packer| job.run(at, c, packer);
    c.for_each_block_init(threads, [band, columns], &mut [(); 0], |_| Packer::new(), task);
}

struct Job<'a> {
    isa: Isa,
    product: &'a Product<'a>,
    arithmetic: &'a dyn Arithmetic,
    block_depth: usize,
}

impl Job<'_> {
    /// Computes the rectangle of the output that starts at `[top, first]`.
    fn run(&self, [top, first]: [usize; 2], mut c: MatrixMut<'_, f32>, packer: &mut Packer) {
        let (isa, Product { a, b, epilogue }) = (self.isa, self.product);
        let (rows, width) = (top..top + c.rows(), c.rows().next_multiple_of(isa.lanes()));
        let lens =
            [self.block_depth * BAND, self.block_depth * STRIP, GROUP * BAND, c.columns() * BAND];
        let [panels, widened, staged, sums] = split(packer.workspace.floats(), lens);

        for depth in ranges(a.columns, self.block_depth) {
            let mut block =
                Block { isa, product: self.product, depth: depth.clone(), room: widened };
            if packer.holds.replace([depth.start, top]) != Some([depth.start, top]) {
                self.arithmetic.pack(&mut block, rows.clone(), panels);
            }
            for strip in ranges(c.columns(), STRIP) {
                let columns = first + strip.start..first + strip.end;
                let ahead = b.prefetch(depth.clone(), columns.end..columns.end + STRIP);
                let mut sums = MatrixMut::new(&mut sums[strip.start * width..], strip.len(), width);
                self.arithmetic.multiply(&mut block, columns, panels, &mut sums, ahead);
            }
        }

        for group in ranges(c.columns(), GROUP) {
            let size = [group.len(), c.rows()];
            pack::transpose(isa, &sums[group.start * width..], width, size, staged, GROUP);
            let epilogue = epilogue.at([top, first + group.start], c.stride());
            let mut c = c.block(0..c.rows(), group);
            dispatch!(isa, |simd| epilogue.finish(simd, staged, GROUP, &mut c));
        }
    }
}
