//! Dense filters that are packed once and kept, for images too small to hide the packing.
//!
//! The copy is a sequence of blocks in the order of their use: for each group of [`GROUP`] output
//! channels, the panels of each stretch of the sum. A filter's channels from any multiple of
//! `GROUP` on therefore start at the same place in the copy as in the original.

use std::ops::{Range, RangeInclusive};

use super::{Call, Geometry, patches};
use crate::gemm::blocked::{Left, MAX_DEPTH, Right};
use crate::gemm::prefetch::Prefetch;
use crate::gemm::split::{even_size, ranges, task_count, work};
use crate::gemm::tile::{self, MAX_WIDTH, ROWS};
use crate::gemm::workspace::Workspace;
use crate::gemm::{Bias, Epilogue, Matrix, MatrixMut, Values};
use crate::simd::{Isa, MAX_LANES};

pub(super) const GROUP: usize = MAX_WIDTH;

/// With fewer pixels a product waits for memory, and with more its packing hardly counts.
const PIXELS: RangeInclusive<usize> = 16..=400;

/// A larger filter would take much memory for the time that it saves.
const MOST_LEN: usize = 512 * 1024;

/// Groups with shorter sums than this are multiplied together, as far as the nearest cache holds them.
const SHORT_DEPTH: usize = 128;

/// The fewest pixels for which a thread reads the whole filter. Otherwise threads share the filter,
/// and each reads the whole input, which costs its next writer dearly.
const LEAST_PIXELS: usize = 2 * ROWS;

/// The floats in the copy, unless it is too large.
pub(super) fn len(geometry: &Geometry) -> Option<usize> {
    let outputs = geometry.group_outputs.checked_next_multiple_of(MAX_LANES)?;
    let len = outputs.saturating_mul(geometry.depth());
    (geometry.groups == 1 && (1..=MOST_LEN).contains(&len)).then_some(len)
}

/// Whether a convolution that stands alone gains enough from a copy.
pub(super) fn pays(geometry: &Geometry) -> bool {
    PIXELS.contains(&geometry.batch.saturating_mul(geometry.output_pixels()))
}

/// Packs a `[outputs, KH, KW, I]` filter for [`Operands::prepacked`](super::Operands::prepacked).
///
/// # Panics
/// Unless `to` has the length that a plan with this filter asks for.
pub fn prepack(isa: Isa, filter: &[f32], outputs: usize, to: &mut [f32]) {
    let depth = filter.len() / outputs;
    let matrix = Matrix::new(Values::F32(filter), outputs, depth).transposed();
    for columns in ranges(outputs, GROUP) {
        for steps in stretches(depth) {
            let block = &mut to[block(depth, &columns, &steps)];
            matrix.pack(isa, steps, columns.clone(), block);
        }
    }
}

fn stretches(depth: usize) -> impl Iterator<Item = Range<usize>> {
    ranges(depth, even_size(depth, MAX_DEPTH, MAX_LANES))
}

/// Where a block lies in the copy. It may span several groups if it has the whole sum.
fn block(depth: usize, columns: &Range<usize>, steps: &Range<usize>) -> Range<usize> {
    let (start, width) = (columns.start * depth, columns.len().next_multiple_of(MAX_LANES));
    start + steps.start * width..start + steps.end * width
}

pub(super) fn run(call: &Call<'_>, filter: &[f32], output: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let (pixels, outputs) = (geometry.batch * geometry.output_pixels(), geometry.group_outputs);
    let (depth, epilogue) = (geometry.depth(), operands.epilogue(Bias::PerColumn));
    let tasks = task_count(threads, work([pixels, outputs], depth));
    let team = threads.count().min(tasks);
    let size = if pixels >= LEAST_PIXELS * team || outputs <= GROUP {
        [pixels.div_ceil(tasks.min(pixels / (16 * ROWS) / team * team).max(team)), outputs]
    } else {
        [pixels, outputs.div_ceil(tasks).next_multiple_of(GROUP)]
    };
    patches::with_left(call, |left| {
        let job = Job { isa, left, filter, depth };
        let mut c = MatrixMut::new(output, pixels, outputs);
        c.for_each_block(threads, size, |at, c| job.run(at, &epilogue.at(at, outputs), c));
    });
}

struct Job<'a> {
    isa: Isa,
    left: &'a dyn Left,
    filter: &'a [f32],
    depth: usize,
}

impl Job<'_> {
    /// Computes the rectangle of the output that starts at `[top, first]`.
    fn run(&self, [top, first]: [usize; 2], epilogue: &Epilogue<'_>, mut c: MatrixMut<'_, f32>) {
        let (&Self { isa, left, filter, depth }, mut room) = (self, Workspace::borrow());
        let rows = top..top + c.rows();
        for part in ranges(c.columns(), (SHORT_DEPTH / depth).max(1) * GROUP) {
            let columns = first + part.start..first + part.end;
            for steps in stretches(depth) {
                let block = block(depth, &columns, &steps);
                let (panels, later) = filter[block.start..].split_at(block.len());
                let next = later.len().min(block.len());
                let mut ahead = Prefetch::new(later, next.min(1), next, next)
                    .spread_over(tile::bursts(isa, [rows.len(), part.len()], steps.len()));
                let epilogue = epilogue.of_part(steps.start == 0, steps.end == depth);
                left.for_each_strip(rows.clone(), steps, room.floats(), &mut |strip, left| {
                    let strip = strip.start - top..strip.end - top;
                    let epilogue = &epilogue.at([strip.start, part.start], c.stride());
                    let mut c = c.block(strip, part.clone());
                    tile::multiply(isa, left, panels, epilogue, &mut c, &mut ahead);
                });
            }
        }
    }
}
