//! Channels-last convolution as a product whose left operand, the patches, is never built.

use std::ops::Range;

use unladen_threads::Threads;

use super::{Call, Geometry};
use crate::gemm::blocked::{self, Left, MAX_DEPTH, Visit};
use crate::gemm::split::{task_count, work};
use crate::gemm::stack::StackBuffer;
use crate::gemm::tile::{ROWS, Segment};
use crate::gemm::{Bias, Matrix, MatrixMut, Product, Values, gemm};

/// With fewer channels, a tap is too short a segment, and patches are gathered instead.
const MIN_CHANNELS: usize = 16;

/// Short runs are copied in whole chunks of this length, which takes no call and no branch.
const CHUNK: usize = 8;

/// What a tap in the padding reads.
static ZEROS: [f32; MAX_DEPTH] = [0.0; MAX_DEPTH];

pub(super) fn run(call: &Call<'_>, output: &mut [f32]) {
    let (outputs, depth) = (call.geometry.group_outputs, call.geometry.depth());
    with_filters(call, output, |group| {
        let filter = Values::F32(&call.operands.filter[group * outputs * depth..]);
        Matrix::new(filter, outputs, depth).transposed()
    });
}

/// Convolves with the matrix of taps and input channels by output channels that each group has.
pub(super) fn with_filters<'a>(
    call: &Call<'_>,
    output: &mut [f32],
    filter: impl Fn(usize) -> Matrix<Values<'a>> + Sync,
) {
    let Call { isa, threads, geometry, operands } = *call;
    let (pixels, outputs) = (geometry.batch * geometry.output_pixels(), geometry.group_outputs);
    let (channels, depth) = (geometry.input_channels(), geometry.depth());
    let mut c = MatrixMut::new(output, pixels, geometry.output_channels());

    // Several groups share the threads by pixels, since their channels share cache lines.
    let serial = Threads::serial();
    let tasks = task_count(threads, work([pixels, c.columns()], depth)).min(pixels / (4 * ROWS));
    let by_pixels = geometry.groups > 1 && tasks >= threads.count();
    let (bands, within) = if by_pixels { (tasks, &serial) } else { (1, threads) };
    c.for_each_block(threads, [pixels.div_ceil(bands), c.columns()], |[first, _], mut c| {
        for group in 0..geometry.groups {
            let epilogue =
                operands.epilogue(Bias::PerColumn).at([first, group * outputs], c.stride());
            let c = c.block(0..c.rows(), group * outputs..(group + 1) * outputs);
            let input = operands.input.get(group * geometry.group_inputs..).unwrap_or_default();
            if geometry.is_pointwise() {
                let a = Matrix::strided(&input[first * channels..], c.rows(), depth, channels, 1);
                gemm(isa, within, &Product { a, b: filter(group), epilogue }, c);
            } else {
                let patches = Patches { geometry, input, first };
                blocked::multiply(isa, within, &patches, &filter(group), depth, &epilogue, c);
            }
        }
    });
}

/// One group's patches: a row for each output pixel from `first` on.
struct Patches<'a> {
    geometry: &'a Geometry,
    /// The input from the group's first channel on.
    input: &'a [f32],
    first: usize,
}

/// Where a patch lies: its image's first row in the batch, and the position of its first tap.
#[derive(Clone, Copy, Default)]
struct Window {
    image_row: usize,
    y: usize,
    x: usize,
}

/// Consecutive steps of the sum that lie within one row of the filter.
#[derive(Clone, Copy, Default)]
struct Run {
    /// The distance of the first tap from the window's corner.
    down: usize,
    across: usize,
    /// Where the run starts within that tap's channels.
    channel: usize,
    len: usize,
}

impl Left for Patches<'_> {
    fn for_each_tile(&self, rows: Range<usize>, depth: Range<usize>, visit: &mut Visit<'_>) {
        if self.geometry.group_inputs >= MIN_CHANNELS {
            self.in_place(rows, depth, visit);
        } else {
            self.gathered(rows, depth, visit);
        }
    }
}

impl Patches<'_> {
    /// Gives each tap a segment that points into the input.
    fn in_place(&self, rows: Range<usize>, depth: Range<usize>, visit: &mut Visit<'_>) {
        const MOST: usize = MAX_DEPTH / MIN_CHANNELS + 1;
        let mut runs = [Run::default(); MOST];
        let count = runs.iter_mut().zip(self.runs(depth, 1)).map(|(slot, run)| *slot = run).count();
        let mut segments = runs.map(|run| Segment { rows: [&ZEROS; ROWS], len: run.len });
        let mut windows = self.windows(rows.start);
        for tile in blocked::tiles(rows) {
            for (row, window) in (0..tile.len()).zip(&mut windows) {
                for (segment, run) in segments.iter_mut().zip(&runs[..count]) {
                    let pixel = self.pixel(window, run.down, run.across);
                    segment.rows[row] = pixel.map_or(&ZEROS, |at| &self.input[at + run.channel..]);
                }
            }
            visit(tile, &segments[..count], 1);
        }
    }

    /// Copies each tile's patches to the stack.
    fn gathered(&self, rows: Range<usize>, depth: Range<usize>, visit: &mut Visit<'_>) {
        let Geometry { kernel, dilation, groups, group_inputs, input: [_, width], .. } =
            *self.geometry;
        // Neighbouring taps are one run of the input unless something lies between them.
        let taps = if groups == 1 && dilation[1] == 1 { kernel[1] } else { 1 };
        let stride = depth.len() + CHUNK;
        let mut buffer = StackBuffer::<{ ROWS * (MAX_DEPTH + CHUNK) }>::new();
        let patches = buffer.zeroed(ROWS * stride);
        let runs = self.runs(depth.clone(), taps);
        let mut windows = self.windows(rows.start);
        for tile in blocked::tiles(rows) {
            for (patch, window) in
                patches.chunks_exact_mut(stride).take(tile.len()).zip(&mut windows)
            {
                let mut to = patch;
                for run in runs.clone() {
                    let inside = window.x.wrapping_add(run.across).wrapping_add(taps - 1) < width;
                    let whole = self.pixel(window, run.down, run.across).filter(|_| inside);
                    let padded = run.len.next_multiple_of(CHUNK);
                    match whole.and_then(|at| self.input[at + run.channel..].get(..padded)) {
                        Some(from) => copy_chunks(from, to),
                        None => self.gather_at_edge(window, run, group_inputs, to),
                    }
                    to = &mut to[run.len..];
                }
            }
            let rows_at = std::array::from_fn(|row| &patches[row * stride..]);
            visit(tile, &[Segment { rows: rows_at, len: depth.len() }], 1);
        }
    }

    fn gather_at_edge(&self, window: Window, mut run: Run, channels: usize, to: &mut [f32]) {
        for value in &mut to[..run.len] {
            while run.channel >= channels {
                (run.across, run.channel) = (run.across + 1, run.channel - channels);
            }
            let pixel = self.pixel(window, run.down, run.across);
            *value = pixel.map_or(0.0, |at| self.input[at + run.channel]);
            run.channel += 1;
        }
    }

    /// Where in the input a tap of a window lies, unless in the padding.
    #[inline(always)]
    fn pixel(&self, window: Window, down: usize, across: usize) -> Option<usize> {
        let [height, width] = self.geometry.input;
        let (y, x) = (window.y.wrapping_add(down), window.x.wrapping_add(across));
        (y < height && x < width)
            .then(|| ((window.image_row + y) * width + x) * self.geometry.input_channels())
    }

    /// The windows of the rows from `row` on.
    fn windows(&self, row: usize) -> impl Iterator<Item = Window> {
        let (geometry, pixel) = (self.geometry, self.first + row);
        let [height, width] = geometry.output;
        let (mut image, mut y, mut x) =
            (pixel / width / height, pixel / width % height, pixel % width);
        std::iter::repeat_with(move || {
            let window = Window {
                image_row: image * geometry.input[0],
                y: geometry.position(0, y, 0),
                x: geometry.position(1, x, 0),
            };
            x += 1;
            if x == width {
                (image, y, x) = if y + 1 == height { (image + 1, 0, 0) } else { (image, y + 1, 0) };
            }
            window
        })
    }

    /// Cuts steps of the sum into runs of `taps` taps: one, or a row of the filter.
    fn runs(&self, depth: Range<usize>, taps: usize) -> impl Iterator<Item = Run> + Clone {
        let Geometry { kernel: [_, width], dilation, group_inputs, .. } = *self.geometry;
        let whole = (taps * group_inputs).max(1);
        let tap = depth.start / whole * taps;
        let (mut y, mut x) = (tap / width.max(1), tap % width.max(1));
        let (mut channel, mut left) = (depth.start % whole, depth.len());
        std::iter::from_fn(move || {
            (left > 0).then(|| {
                let len = left.min(whole - channel);
                let run = Run { down: y * dilation[0], across: x * dilation[1], channel, len };
                (y, x) = if x + taps == width { (y + 1, 0) } else { (y, x + taps) };
                (channel, left) = (0, left - len);
                run
            })
        })
    }
}

/// Copies `from`, whose length is a multiple of [`CHUNK`], to the start of `to`.
#[inline(always)]
fn copy_chunks(from: &[f32], to: &mut [f32]) {
    for (from, to) in from.as_chunks::<CHUNK>().0.iter().zip(to.as_chunks_mut().0) {
        *to = *from;
        // Keeps the compiler from turning the loop into a call, which costs more than the copy.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
    }
}
