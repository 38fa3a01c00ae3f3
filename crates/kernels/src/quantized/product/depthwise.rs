//! Depthwise convolutions, a vector of channels at a time.
//!
//! No two channels share a sum, so the terms in a lane come from neighbouring *rows* of the input:
//! four bytes, or two halves without an instruction for quads. For each stretch of an output row,
//! the rows under the kernel are zipped once, and every kernel column then reads those vectors.
//! Zipping leaves channels in just the order that narrowing the results undoes.

use std::ops::Range;

use bytemuck::cast_slice;
use unladen_threads::{Chunks, Threads};

use super::axis::{Axis, Phase};
use super::finish::Finish;
use super::{Kind, Operands, Product, Storage};
use crate::conv::Geometry;
use crate::quantized::packed::{
    BLOCK_BYTES, Encoder, MAX_BYTES, Multiplier, Packed, Vector, engage,
};
use crate::simd::{Floats, Ints, Simd};
use crate::split::rows_per_task;

/// The most outputs in a stretch, whose zipped inputs should stay in the first-level cache.
const STRETCH: usize = 28;
/// The lines of a filter before its weights: the bias and the scale.
const HEADER_LINES: usize = 2;

/// Four vectors, with a lane for each byte of one.
type Line<M> = [Vector<M>; 4];

pub(super) fn suits(product: &Product) -> bool {
    let Geometry { groups, group_inputs, .. } = product.geometry;
    (product.storage, product.kind) == (Storage::Columns, Kind::Forward)
        && groups > 1
        && group_inputs == 1
}

/// Sizes in scratch memory, which saturate.
struct Plan<'a> {
    product: &'a Product,
    across: Axis,
    /// Channels in a vector.
    width: usize,
    /// How many sets of rows are zipped to cover the kernel.
    layers: usize,
}

impl<'a> Plan<'a> {
    fn new(product: &'a Product) -> Self {
        let Geometry { kernel, output, .. } = product.geometry;
        let layers = kernel[0].div_ceil(if product.engine.full_range() { 4 } else { 2 });
        let across = Axis::new(product, 1, output[1].min(STRETCH));
        Self { product, across, width: 4 * product.engine.lanes(), layers }
    }

    /// The bytes of the packed weights of one vector of channels.
    fn filter_len(&self) -> usize {
        (self.layers * self.product.geometry.kernel[1] + HEADER_LINES) * 4 * self.width
    }

    fn filters_len(&self) -> usize {
        self.filter_len().saturating_mul(self.product.channels().div_ceil(self.width))
    }

    fn zipped_len(&self) -> usize {
        let positions = self.across.staged(self.product.geometry.output[1].min(STRETCH));
        positions.saturating_mul(self.layers).saturating_mul(4 * self.width)
    }

    fn scratch_len(&self) -> usize {
        self.filters_len().saturating_add(self.zipped_len())
    }
}

/// The bytes that each thread needs.
pub(super) fn scratch_len(product: &Product) -> usize {
    Plan::new(product).scratch_len()
}

pub(super) fn run(
    product: &Product,
    threads: &Threads,
    operands: &Operands<'_>,
    finish: &Finish<'_>,
    output: &mut [u8],
    scratch: &mut [u8],
) {
    let plan = Plan::new(product);
    let row_len = product.geometry.output[1] * product.channels();
    let cost = row_len.saturating_mul(product.geometry.kernel[1] * plan.layers) / 2;
    let rows = output.len() / row_len;
    // Each task packs the whole filter, which takes as long as a few dozen pixels.
    let least =
        (16 * STRETCH).div_ceil(product.geometry.output[1]).min(rows.div_ceil(threads.count()));
    let rows = rows_per_task(threads, rows, cost).max(least);
    let scratch = &mut scratch[..plan.scratch_len() * threads.count()];
    threads.for_each_with(Chunks::new(output, rows * row_len), scratch, |task, output, scratch| {
        let (filters, zipped) = scratch.split_at_mut(plan.filters_len());
        engage!(product.engine, |multiplier| {
            let job = Job { multiplier, plan: &plan, operands, finish };
            for (index, filter) in filters.chunks_exact_mut(plan.filter_len()).enumerate() {
                job.pack(index * plan.width, filter);
            }
            for (index, row) in output.chunks_exact_mut(row_len).enumerate() {
                job.row(task * rows + index, filters, zipped, row);
            }
        });
    });
}

struct Job<'a, M> {
    multiplier: M,
    plan: &'a Plan<'a>,
    operands: &'a Operands<'a>,
    finish: &'a Finish<'a>,
}

impl<M: Multiplier> Job<'_, M> {
    /// The rows in a layer.
    const ROWS: usize = if M::FULL_RANGE { 4 } else { 2 };
    /// Added to every input. Halves are widened with zeros, so they are unsigned everywhere.
    const OFFSET: u8 = if M::FULL_RANGE { M::Simd::INPUT_OFFSET } else { 128 };
    const LINE_LEN: usize = 4 * M::Simd::BYTES;

    /// Packs the channels from `first` on: the header, then the layers of each kernel column.
    #[inline(always)]
    fn pack(&self, first: usize, to: &mut [u8]) {
        let (simd, product) = (self.multiplier.simd(), self.plan.product);
        let (header, lines) = to.split_at_mut(HEADER_LINES * Self::LINE_LEN);
        let ([height, width], layers) = (product.geometry.kernel, self.plan.layers);
        let zero = self.operands.affines[0].zero_point + i32::from(Self::OFFSET);
        let zeros = if M::FULL_RANGE {
            simd.splat_bytes(zero as u8)
        } else {
            simd.splat_halves(zero as i16)
        };
        let mut offsets = [simd.splat_i32(0); 4];
        let mut lines = lines.chunks_exact_mut(Self::LINE_LEN);
        for x in 0..width {
            for (layer, to) in (0..layers).zip(&mut lines) {
                let mut rows = [simd.splat_i32(0); 4];
                for (row, y) in rows.iter_mut().zip(layer * Self::ROWS..height).take(Self::ROWS) {
                    let start = (y * width + x) * product.channels() + first;
                    *row = simd.load_bytes_partial(&self.operands.filter[start..]);
                }
                let line = self.zip_weights(rows);
                store_line(simd, line, to);
                offsets = self.add(offsets, [zeros; 4], line);
            }
        }

        let (biases, scales) = header.split_at_mut(Self::LINE_LEN);
        let channels = self.finish.channels::<_, 4>(simd, first);
        store_in_zipped_order(simd, channels.scale, scales);
        store_in_zipped_order(simd, channels.bias, biases);
        let mut starts = load_line(simd, biases);
        for (start, offset) in starts.iter_mut().zip(offsets) {
            *start = *start - offset;
        }
        store_line(simd, starts, biases);
    }

    #[inline(always)]
    fn zip_weights(&self, rows: Line<M>) -> Line<M> {
        let simd = self.multiplier.simd();
        if M::FULL_RANGE {
            return self.zip(rows);
        }
        let flip = simd.splat_bytes(128);
        let mut line = self.zip([rows[0] ^ flip, rows[1] ^ flip, flip, flip]);
        for pairs in &mut line {
            *pairs = simd.sub_halves(*pairs, simd.splat_halves(128));
        }
        line
    }

    /// Puts the first [`Self::ROWS`] of `rows` side by side in each lane.
    #[inline(always)]
    fn zip(&self, [a, b, c, d]: Line<M>) -> Line<M> {
        let (simd, zero) = (self.multiplier.simd(), self.multiplier.simd().splat_i32(0));
        let [a, b, c, d] = if M::FULL_RANGE { [a, b, c, d] } else { [a, zero, b, zero] };
        let (first, second) = (simd.zip_bytes(a, b), simd.zip_bytes(c, d));
        let ([a, b], [c, d]) =
            (simd.zip_halves(first[0], second[0]), simd.zip_halves(first[1], second[1]));
        [a, b, c, d]
    }

    #[inline(always)]
    fn add(&self, mut sums: Line<M>, inputs: Line<M>, weights: Line<M>) -> Line<M> {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = if M::FULL_RANGE {
                self.multiplier.add_quads(*sum, inputs[index], weights[index])
            } else {
                *sum + self.multiplier.simd().dot_pairs(inputs[index], weights[index])
            };
        }
        sums
    }

    /// Computes one row of the output, counted through all images.
    #[inline(always)]
    fn row(&self, index: usize, filters: &[u8], zipped: &mut [u8], output: &mut [u8]) {
        let (plan, geometry) = (self.plan, &self.plan.product.geometry);
        let ([height, width], channels) = (geometry.output, plan.product.channels());
        let (image, y) = (index / height, index % height);
        for start in (0..width).step_by(STRETCH) {
            let stretch = plan.across.phase(0, start..width.min(start + STRETCH));
            let zipped =
                &mut zipped[..plan.across.staged(stretch.outputs) * plan.layers * Self::LINE_LEN];
            let output = &mut output[start * channels..][..stretch.outputs * channels];
            for (index, filter) in filters.chunks_exact(plan.filter_len()).enumerate() {
                let first = index * M::Simd::BYTES;
                for layer in 0..plan.layers {
                    self.stage(self.rows(image, y, layer), &stretch, first, layer, zipped);
                }
                self.multiply(filter, zipped, first..channels.min(first + M::Simd::BYTES), output);
            }
        }
    }

    /// The input from the start of each row of a layer, or `None` for padding.
    #[inline(always)]
    fn rows(&self, image: usize, y: usize, layer: usize) -> [Option<&[u8]>; 4] {
        let geometry = &self.plan.product.geometry;
        let ([height, width], input) = (geometry.input, cast_slice::<i8, u8>(self.operands.input));
        let mut rows = [None; 4];
        for (row, tap) in
            rows.iter_mut().zip(layer * Self::ROWS..geometry.kernel[0]).take(Self::ROWS)
        {
            let source = geometry.position(0, y, tap);
            if source < height {
                *row = Some(&input[(image * height + source) * width * geometry.groups..]);
            }
        }
        rows
    }

    /// Zips one layer of the inputs that a stretch reads, for the channels from `first` on.
    #[inline(always)]
    fn stage(
        &self,
        rows: [Option<&[u8]>; 4],
        stretch: &Phase,
        first: usize,
        layer: usize,
        to: &mut [u8],
    ) {
        let (simd, plan) = (self.multiplier.simd(), self.plan);
        let Geometry { groups, group_outputs, .. } = plan.product.geometry;
        let offset = simd.splat_bytes(Self::OFFSET);
        let padding = simd.splat_bytes(self.operands.affines[0].zero_point as u8) ^ offset;
        let positions = to.len() / (plan.layers * Self::LINE_LEN);
        let mut lines = to[layer * Self::LINE_LEN..].chunks_mut(plan.layers * Self::LINE_LEN);
        if let (Some((before, inputs)), 1) = (plan.across.span(stretch, positions), group_outputs) {
            // A row of padding is one vector, which is read again and again.
            let zeros = [self.operands.affines[0].zero_point as u8; MAX_BYTES];
            let mut sources = [(&zeros[..], 0); 4];
            for (source, row) in sources.iter_mut().zip(rows).filter(|_| !inputs.is_empty()) {
                if let Some(row) = row {
                    *source = (&row[inputs.start * groups + first..], groups);
                }
            }
            let padding = self.zip([padding; 4]);
            for to in lines.by_ref().take(before) {
                store_line(simd, padding, to);
            }
            for (x, to) in lines.by_ref().take(inputs.len()).enumerate() {
                let mut vectors = [offset; 4];
                for (vector, (row, step)) in vectors.iter_mut().zip(sources).take(Self::ROWS) {
                    *vector = offset ^ simd.load_bytes_partial(&row[x * step..]);
                }
                store_line(simd, self.zip(vectors), to);
            }
            for to in lines {
                store_line(simd, padding, to);
            }
            return;
        }
        for (position, to) in lines.enumerate() {
            let mut vectors = [padding; 4];
            if let Some(x) = plan.across.source(stretch, position) {
                for (vector, row) in vectors.iter_mut().zip(rows).take(Self::ROWS) {
                    let Some(row) = row else { continue };
                    *vector = offset
                        ^ simd.load_bytes(&repeat(
                            &row[x * groups..][..groups],
                            first,
                            group_outputs,
                        ));
                }
            }
            store_line(simd, self.zip(vectors), to);
        }
    }

    /// Computes some `channels` of every pixel in `output`.
    #[inline(always)]
    fn multiply(&self, filter: &[u8], zipped: &[u8], channels: Range<usize>, output: &mut [u8]) {
        let (simd, plan) = (self.multiplier.simd(), self.plan);
        let (header, weights) = filter.split_at(HEADER_LINES * Self::LINE_LEN);
        let (starts, scales) =
            (load_line(simd, header), load_line(simd, &header[Self::LINE_LEN..]));
        let encoder = Encoder::new(simd, self.finish.encoding());
        let column_len = plan.layers * Self::LINE_LEN;
        let [step, tap_step] =
            plan.across.staged_steps().map(|step| step.saturating_mul(column_len));
        let ahead = output.len();
        let pixels = output.chunks_exact_mut(plan.product.channels()).enumerate();
        // Three lines of weights, as of a 3x3 kernel, stay in registers.
        if M::FULL_RANGE && weights.len() == 3 * Self::LINE_LEN && tap_step == column_len {
            let mut lines = [starts; 3];
            for (line, weights) in lines.iter_mut().zip(weights.chunks_exact(Self::LINE_LEN)) {
                *line = load_line(simd, weights);
            }
            for (x, pixel) in pixels {
                let (inputs, mut sums) = (&zipped[x * step..][..3 * Self::LINE_LEN], starts);
                for (inputs, line) in inputs.chunks_exact(Self::LINE_LEN).zip(lines) {
                    sums = self.add(sums, load_line(simd, inputs), line);
                }
                store(simd, encoder, sums, scales, ahead, &mut pixel[channels.clone()]);
            }
            return;
        }
        // Without dilation, all the lines that a pixel reads follow one another.
        let run_len = if tap_step == column_len { weights.len() } else { column_len };
        let runs = weights.len() / run_len;
        for (x, pixel) in pixels {
            let mut sums = starts;
            for run in 0..runs {
                let inputs =
                    zipped[x * step + run * tap_step..][..run_len].chunks_exact(Self::LINE_LEN);
                for (inputs, line) in
                    inputs.zip(weights[run * run_len..][..run_len].chunks_exact(Self::LINE_LEN))
                {
                    sums = self.add(sums, load_line(simd, inputs), load_line(simd, line));
                }
            }
            store(simd, encoder, sums, scales, ahead, &mut pixel[channels.clone()]);
        }
    }
}

#[inline(always)]
fn store<S: Packed>(
    simd: S,
    encoder: Encoder<S>,
    sums: [S::I32; 4],
    scales: [S::I32; 4],
    ahead: usize,
    to: &mut [u8],
) {
    simd.prefetch_for_write(to.as_ptr().wrapping_add(ahead));
    let mut steps = [simd.zero(); 4];
    for (index, steps) in steps.iter_mut().enumerate() {
        *steps = sums[index].to_float() * scales[index].bits_to_float();
    }
    simd.store_bytes_partial(encoder.narrow(steps), to);
}

/// The input of each output channel from `first` on, when `copies` of them read each of `pixel`.
#[inline(never)]
fn repeat(pixel: &[u8], first: usize, copies: usize) -> [u8; MAX_BYTES] {
    let mut bytes = [0; MAX_BYTES];
    if copies == 1 {
        let len = MAX_BYTES.min(pixel.len() - first);
        bytes[..len].copy_from_slice(&pixel[first..][..len]);
        return bytes;
    }
    let (mut input, mut left) = (first / copies, copies - first % copies);
    for byte in &mut bytes {
        *byte = pixel.get(input).copied().unwrap_or_default();
        (input, left) = if left == 1 { (input + 1, copies) } else { (input, left - 1) };
    }
    bytes
}

#[inline(always)]
fn load_line<S: Packed>(simd: S, from: &[u8]) -> [S::I32; 4] {
    let mut line = [simd.splat_i32(0); 4];
    for (vector, from) in line.iter_mut().zip(from[..4 * S::BYTES].chunks_exact(S::BYTES)) {
        *vector = simd.load_bytes(from);
    }
    line
}

#[inline(always)]
fn store_line<S: Packed>(simd: S, line: [S::I32; 4], to: &mut [u8]) {
    for (vector, to) in line.into_iter().zip(to[..4 * S::BYTES].chunks_exact_mut(S::BYTES)) {
        simd.store_bytes(vector, to);
    }
}

/// Stores a line with its lanes in the order that zipping gives channels.
#[inline(always)]
fn store_in_zipped_order<S: Packed>(simd: S, [a, b, c, d]: [S::F32; 4], to: &mut [u8]) {
    let mut bytes = [0; 4 * MAX_BYTES];
    store_line(simd, [a.to_bits(), b.to_bits(), c.to_bits(), d.to_bits()], &mut bytes);
    for (index, block) in bytes[..4 * S::BYTES].chunks_exact(BLOCK_BYTES).enumerate() {
        to[index % 4 * S::BYTES + index / 4 * BLOCK_BYTES..][..BLOCK_BYTES].copy_from_slice(block);
    }
}
