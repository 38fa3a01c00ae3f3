//! Channels-first convolution.
//!
//! In general the filter is the left operand of a product, and patches are packed as the right. The
//! methods that keep channels in lanes get their images transposed.

use std::ops::Range;

use unladen_threads::{Chunks, Threads};

use super::winograd::{Order, Winograd};
use super::{Call, Geometry, Operands};
use crate::gemm::blocked::{self, Right};
use crate::gemm::split::{task_count, work};
use crate::gemm::{Bias, Matrix, MatrixMut, Product, Values, gemm, pack, tile};
use crate::simd::{Floats, Isa, MAX_LANES, Simd, dispatch};

/// Channels that a depthwise convolution transposes at a time.
const SLAB: usize = MAX_LANES;

pub(super) fn patches(call: &Call<'_>, output: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let (outputs, pixels, depth) =
        (geometry.group_outputs, geometry.output_pixels(), geometry.depth());
    let (count, input_len) =
        (geometry.batch * geometry.groups, geometry.group_inputs * geometry.input_pixels());

    let serial = Threads::serial();
    let tasks = task_count(threads, work([outputs, pixels], depth).saturating_mul(count));
    let (per_task, within) = if count >= 4 * threads.count() {
        (count.div_ceil(tasks), &serial)
    } else {
        (count, threads)
    };
    let mut c = MatrixMut::new(output, count * outputs, pixels);
    c.for_each_block(threads, [per_task * outputs, pixels], |[first, _], mut c| {
        for row in (0..c.rows()).step_by(outputs) {
            let channel = (first + row) % geometry.output_channels();
            let operands = Operands {
                input: &operands.input[(first + row) / outputs * input_len..][..input_len],
                bias: operands.bias.map(|bias| &bias[channel..]),
                residual: operands.residual.map(|all| &all[(first + row) * pixels..]),
                ..operands
            };
            let a = Matrix::new(&operands.filter[channel * depth..], outputs, depth);
            let (epilogue, c) =
                (operands.epilogue(Bias::PerRow), c.block(row..row + outputs, 0..pixels));
            if geometry.is_pointwise() {
                let b = Matrix::new(Values::F32(operands.input), depth, pixels);
                gemm(isa, within, &Product { a, b, epilogue }, c);
            } else {
                let patches = Patches { geometry, input: operands.input };
                blocked::multiply(isa, within, &a, &patches, depth, &epilogue, c);
            }
        }
    });
}

/// The patches of one group of one image: a column for each output pixel.
struct Patches<'a> {
    geometry: &'a Geometry,
    input: &'a [f32],
}

impl Right for Patches<'_> {
    fn pack(&self, isa: Isa, depth: Range<usize>, columns: Range<usize>, panels: &mut [f32]) {
        for (panel, width) in tile::panels(isa, columns.len()) {
            for first in panel.clone().step_by(isa.lanes()) {
                let to = &mut panels[panel.start * depth.len() + first - panel.start..];
                let pixels =
                    columns.start + first..columns.start + panel.end.min(first + isa.lanes());
                dispatch!(isa, |simd| self.pack_lanes(simd, depth.clone(), pixels, to, width));
            }
        }
    }
}

impl Patches<'_> {
    /// Packs one vector's worth of pixels. Where a tap reads them is the same in every channel.
    #[inline(always)]
    fn pack_lanes<S: Simd>(
        &self,
        simd: S,
        depth: Range<usize>,
        pixels: Range<usize>,
        to: &mut [f32],
        width: usize,
    ) {
        let geometry = self.geometry;
        let (taps, plane) = (geometry.taps(), geometry.input_pixels());
        let mut windows = [[0; 2]; MAX_LANES];
        for (window, pixel) in windows.iter_mut().zip(pixels.clone()) {
            *window = [pixel / geometry.output[1], pixel % geometry.output[1]];
        }
        for step in depth.clone().take(taps) {
            let (first_channel, tap) = (step / taps, step % taps);
            let tap = [tap / geometry.kernel[1], tap % geometry.kernel[1]];
            let (mut offsets, mut inside) = ([0; MAX_LANES], [0.0; MAX_LANES]);
            // The offset that lane 0 would have, while the lanes inside the image are one run.
            let (mut start, mut is_run) = (None, true);
            for (lane, window) in windows[..pixels.len()].iter().enumerate() {
                let [y, x] = [0, 1].map(|axis| geometry.position(axis, window[axis], tap[axis]));
                if y < geometry.input[0] && x < geometry.input[1] {
                    (offsets[lane], inside[lane]) = (y * geometry.input[1] + x, 1.0);
                    let implied = offsets[lane].wrapping_sub(lane);
                    is_run &= *start.get_or_insert(implied) == implied;
                }
            }
            let inside = simd.load(&inside).gt(simd.zero());
            for (channel, step) in (first_channel..).zip((step..depth.end).step_by(taps)) {
                let value = if let Some(start) = start {
                    let run = self.input.get(start.wrapping_add(channel * plane)..);
                    if let Some(run) = run.filter(|run| is_run && run.len() >= S::LANES) {
                        simd.load(run)
                    } else {
                        let (input, mut lanes) = (&self.input[channel * plane..], [0.0; MAX_LANES]);
                        for (lane, offset) in lanes[..S::LANES].iter_mut().zip(offsets) {
                            *lane = input[offset];
                        }
                        simd.load(&lanes)
                    }
                } else {
                    simd.zero()
                };
                simd.store(
                    value.select(inside, simd.zero()),
                    &mut to[(step - depth.start) * width..],
                );
            }
        }
    }
}

/// Floats in channels-last copies of the input and the output.
pub(super) fn images_len(geometry: &Geometry) -> usize {
    let input = geometry.input_pixels() * geometry.input_channels();
    let output = geometry.output_pixels() * geometry.output_channels();
    input.saturating_add(output).saturating_mul(geometry.batch)
}

pub(super) fn winograd(call: &Call<'_>, plan: &Winograd, output: &mut [f32], scratch: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let before = [geometry.input_channels(), geometry.input_pixels()];
    let after = [geometry.output_pixels(), geometry.output_channels()];
    let (input, scratch) = scratch.split_at_mut(geometry.batch * before[0] * before[1]);
    let (result, scratch) = scratch.split_at_mut(geometry.batch * after[0] * after[1]);
    transpose(isa, threads, before, operands.input, input);
    let call = Call { operands: Operands { input, ..operands }, ..*call };
    plan.run(&call, Order::Oihw, result, scratch);
    transpose(isa, threads, after, result, &mut output[..result.len()]);
}

pub(super) fn is_depthwise(geometry: &Geometry) -> bool {
    (geometry.group_inputs, geometry.group_outputs) == (1, 1) && geometry.groups >= 3
}

/// Floats of scratch for each thread of a depthwise convolution.
pub(super) fn depthwise_len(geometry: &Geometry) -> usize {
    let images = geometry.input_pixels().saturating_add(geometry.output_pixels());
    images.saturating_add(geometry.taps()).saturating_mul(SLAB.min(geometry.groups))
}

pub(super) fn depthwise(call: &Call<'_>, output: &mut [f32], scratch: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let (before, after, taps) =
        (geometry.input_pixels(), geometry.output_pixels(), geometry.taps());
    let (channels, serial) = (geometry.groups, &Threads::serial());
    // A row for each image, so that no slab spans two.
    let mut images = MatrixMut::new(output, geometry.batch, channels * after);
    images.for_each_block_with(
        threads,
        [1, SLAB * after],
        scratch,
        |[image, at], mut slab, scratch| {
            let (first, groups) = (at / after, slab.columns() / after);
            let (input, scratch) = scratch.split_at_mut(groups * before);
            let (filter, result) = scratch.split_at_mut(groups * taps);
            let planes = &operands.input[(image * channels + first) * before..];
            transpose(isa, serial, [groups, before], planes, input);
            transpose(isa, serial, [groups, taps], &operands.filter[first * taps..], filter);
            let bias = operands.bias.map(|bias| &bias[first..]);
            let operands = Operands { input, filter, bias, ..operands };
            let geometry = &Geometry { batch: 1, groups, ..*geometry };
            super::depthwise::run(&Call { isa, threads: serial, geometry, operands }, result);
            transpose(isa, serial, [after, groups], result, slab.row(0));
        },
    );
}

/// Fills `to` with the transposes of the matrices of this size at the start of `from`.
fn transpose(
    isa: Isa,
    threads: &Threads,
    [rows, columns]: [usize; 2],
    from: &[f32],
    to: &mut [f32],
) {
    /// Rows of the result that are written together.
    const BAND: usize = 64;
    for (from, to) in
        from.chunks((rows * columns).max(1)).zip(to.chunks_mut((rows * columns).max(1)))
    {
        threads.for_each(Chunks::new(to, BAND * rows), |band, to| {
            let (from, len) = (&from[band * BAND..], to.len() / rows);
            let lanes = isa.lanes();
            if rows < lanes {
                for (at, to) in to.chunks_exact_mut(rows).enumerate() {
                    to.iter_mut().enumerate().for_each(|(row, to)| *to = from[row * columns + at]);
                }
                return;
            }
            // The last vector overlaps the one before it, rather than be cut short.
            for row in (0..rows).step_by(lanes).map(|row| row.min(rows - lanes)) {
                pack::transpose(
                    isa,
                    &from[row * columns..],
                    columns,
                    [lanes, len],
                    &mut to[row..],
                    rows,
                );
            }
        });
    }
}
