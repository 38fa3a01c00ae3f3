//! Transposed convolution: input pixels times the filter, added into the pixels that they reach.
//!
//! Every multiplication is useful, whatever the stride. Each task owns a part of the output, and
//! passes its products through a small buffer.

use std::ops::Range;

use unladen_threads::Threads;

use super::{Call, Geometry};
use crate::gemm::split::{even_ranges, task_count, work};
use crate::gemm::{BatchAxis, Bias, Epilogue, Matrix, MatrixMut, Product, Values, batched, gemm};
use crate::simd::dispatch;

/// Input pixels in one product.
const PIXELS: usize = 192;

/// Rows in one channels-first product, each a tap of an output channel.
const TAP_ROWS: usize = 192;

/// Floats of scratch for each thread, channels last.
pub(super) fn nhwc_len(geometry: &Geometry) -> usize {
    geometry.output_channels().saturating_mul(PIXELS.min(geometry.input_pixels()))
}

/// Floats of scratch for each thread, channels first.
pub(super) fn nchw_len(geometry: &Geometry) -> usize {
    TAP_ROWS * PIXELS.min(geometry.input_pixels())
}

fn tasks(call: &Call<'_>) -> usize {
    let geometry = call.geometry;
    let size = [geometry.input_pixels(), geometry.output_channels()];
    let each = work(size, geometry.group_inputs).saturating_mul(geometry.taps());
    task_count(call.threads, each.saturating_mul(geometry.batch))
}

/// The input positions on one axis whose `tap` lands within `outputs`.
fn sources(geometry: &Geometry, axis: usize, tap: usize, outputs: Range<usize>) -> Range<usize> {
    let first_reaching = |output: usize| {
        let distance =
            (output + geometry.padding[axis]).saturating_sub(tap * geometry.dilation[axis]);
        distance.div_ceil(geometry.stride[axis]).min(geometry.input[axis])
    };
    first_reaching(outputs.start)..first_reaching(outputs.end)
}

/// Calls `visit` for each run of `pixels` that shares a row and whose `tap` lands inside the
/// output, with its place among `pixels` and the output pixel that its first one reaches.
fn for_each_run(
    geometry: &Geometry,
    tap: usize,
    pixels: Range<usize>,
    mut visit: impl FnMut(Range<usize>, usize),
) {
    let (tap, width) = ([tap / geometry.kernel[1], tap % geometry.kernel[1]], geometry.input[1]);
    let columns = sources(geometry, 1, tap[1], 0..geometry.output[1]);
    for row in pixels.start / width..pixels.end.div_ceil(width) {
        let start = (row * width + columns.start).max(pixels.start);
        let end = (row * width + columns.end).min(pixels.end);
        let y = geometry.position(0, row, tap[0]);
        if start < end && y < geometry.output[0] {
            let x = geometry.position(1, start - row * width, tap[1]);
            visit(start - pixels.start..end - pixels.start, y * geometry.output[1] + x);
        }
    }
}

/// Applies the epilogue to the sums in `row`.
fn finish(call: &Call<'_>, epilogue: Epilogue<'_>, row: &mut [f32]) {
    const ZEROS: [f32; 256] = [0.0; 256];
    for (index, part) in row.chunks_mut(ZEROS.len()).enumerate() {
        let epilogue = Epilogue { accumulate: true, ..epilogue.at([0, index * ZEROS.len()], 0) };
        let len = part.len();
        let mut c = MatrixMut::new(part, 1, len);
        dispatch!(call.isa, |simd| epilogue.finish(simd, &ZEROS, 0, &mut c));
    }
}

pub(super) fn nhwc(call: &Call<'_>, output: &mut [f32], scratch: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let Geometry { batch, groups, group_inputs, group_outputs, .. } = *geometry;
    let (inputs, outputs) = (geometry.input_channels(), geometry.output_channels());
    let (depth, row_len) = (geometry.depth(), geometry.output[1] * outputs);
    let groups =
        [BatchAxis { len: groups, a: group_inputs, b: group_outputs * depth, c: group_outputs }];
    // Each band reads the whole filter, so there are no more than the threads and the cache need.
    let bands =
        tasks(call).min(threads.count()).div_ceil(batch).max(geometry.input_pixels() / PIXELS);
    let size = [1, geometry.output[0].div_ceil(bands) * row_len];
    let mut images = MatrixMut::new(output, batch, geometry.output[0] * row_len);
    images.for_each_block_with(threads, size, scratch, |[image, at], mut band, products| {
        let band = band.row(0);
        band.fill(0.0);
        for tap in (0..geometry.taps()).take(depth) {
            let rows = at / row_len..(at + band.len()) / row_len;
            let (rows, width) =
                (sources(geometry, 0, tap / geometry.kernel[1], rows), geometry.input[1]);
            for part in even_ranges(rows.len() * width, PIXELS) {
                let pixels = rows.start * width + part.start..rows.start * width + part.end;
                let input =
                    &operands.input[(image * geometry.input_pixels() + pixels.start) * inputs..];
                let filter = Values::F32(&operands.filter[tap * group_inputs..]);
                let product = Product {
                    a: Matrix::strided(input, pixels.len(), group_inputs, inputs, 1),
                    b: Matrix::strided(filter, group_inputs, group_outputs, 1, depth),
                    epilogue: Epilogue::default(),
                };
                let c = MatrixMut::strided(products, pixels.len(), group_outputs, outputs);
                batched(isa, &Threads::serial(), &product, &groups, c);
                for_each_run(geometry, tap, pixels, |run, pixel| {
                    let to = band[pixel * outputs - at..]
                        .chunks_mut(outputs)
                        .step_by(geometry.stride[1]);
                    for (to, from) in
                        to.zip(products[run.start * outputs..run.end * outputs].chunks(outputs))
                    {
                        to.iter_mut().zip(from).for_each(|(sum, term)| *sum += term);
                    }
                });
            }
        }
        let first = image * geometry.output_pixels() + at / outputs;
        for (pixel, sums) in (first..).zip(band.chunks_mut(outputs)) {
            finish(call, operands.epilogue(Bias::PerColumn).at([pixel, 0], outputs), sums);
        }
    });
}

pub(super) fn nchw(call: &Call<'_>, output: &mut [f32], scratch: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let Geometry { batch, groups, group_inputs, group_outputs, .. } = *geometry;
    let (before, after, taps) =
        (geometry.input_pixels(), geometry.output_pixels(), geometry.taps());
    let task_channels = group_outputs.div_ceil(tasks(call).div_ceil(batch * groups));
    let mut parts = MatrixMut::new(output, batch * groups, group_outputs * after);
    parts.for_each_block_with(
        threads,
        [1, task_channels * after],
        scratch,
        |[part, at], mut planes, products| {
            let (planes, group, first) = (planes.row(0), part % groups, at / after);
            planes.fill(0.0);
            let tap_rows = if group_inputs == 0 { 0 } else { planes.len() / after * taps };
            for rows in even_ranges(tap_rows, TAP_ROWS) {
                let filter = &operands.filter
                    [(group * group_inputs * group_outputs + first) * taps + rows.start..];
                for pixels in even_ranges(before, PIXELS) {
                    let input =
                        Values::F32(&operands.input[part * group_inputs * before + pixels.start..]);
                    let product = Product {
                        a: Matrix::strided(
                            filter,
                            rows.len(),
                            group_inputs,
                            1,
                            group_outputs * taps,
                        ),
                        b: Matrix::strided(input, group_inputs, pixels.len(), before, 1),
                        epilogue: Epilogue::default(),
                    };
                    gemm(
                        isa,
                        &Threads::serial(),
                        &product,
                        MatrixMut::new(products, rows.len(), pixels.len()),
                    );
                    for (row, terms) in rows.clone().zip(products.chunks(pixels.len())) {
                        for_each_run(geometry, row % taps, pixels.clone(), |run, pixel| {
                            let sums = planes[row / taps * after + pixel..]
                                .iter_mut()
                                .step_by(geometry.stride[1]);
                            sums.zip(&terms[run]).for_each(|(sum, term)| *sum += term);
                        });
                    }
                }
            }
            for (channel, plane) in (first..).zip(planes.chunks_mut(after)) {
                let epilogue = Epilogue {
                    residual: operands
                        .residual
                        .map(|all| &all[(part * group_outputs + channel) * after..]),
                    ..operands.epilogue(Bias::PerRow).at([group * group_outputs + channel, 0], 0)
                };
                finish(call, epilogue, plane);
            }
        },
    );
}
