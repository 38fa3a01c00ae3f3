//! Transforms tiles of the input to points, and points to tiles of the output.

use std::ops::Range;

use super::points::Points;
use super::transforms::{self, OUT, SIDE};
use super::{COLUMNS, POINTS, Winograd};
use crate::conv::Call;
use crate::gemm::MatrixMut;
use crate::simd::{Floats, Simd};

/// Fills `points` from `tiles`.
#[inline(always)]
pub(super) fn load<S: Simd>(
    simd: S,
    plan: &Winograd,
    call: &Call<'_>,
    tiles: Range<usize>,
    points: &mut [f32],
) {
    let geometry = call.geometry;
    let ([height, width], channels) = (geometry.input, geometry.group_inputs);
    for (index, tile) in tiles.enumerate() {
        let (image, corner) = plan.locate(tile);
        // A pixel in the padding is empty, and so loads as zeros.
        let mut pixels: [[&[f32]; SIDE]; SIDE] = [[&[]; SIDE]; SIDE];
        for (down, row) in pixels.iter_mut().enumerate() {
            for (across, pixel) in row.iter_mut().enumerate() {
                let y = geometry.position(0, corner[0], down);
                let x = geometry.position(1, corner[1], across);
                if y < height && x < width {
                    let at = ((image * height + y) * width + x) * channels;
                    *pixel = &call.operands.input[at..at + channels];
                }
            }
        }
        for (slice, start) in (0..channels).step_by(plan.slice).enumerate() {
            for channel in (start..channels.min(start + plan.slice)).step_by(S::LANES) {
                let at =
                    slice * POINTS * plan.point_stride() + index * plan.slice + channel - start;
                let mut to = Points::new(simd, &mut points[at..], plan.point_stride());
                let mut rows = [[simd.zero(); SIDE]; SIDE];
                for (row, pixels) in rows.iter_mut().zip(&pixels) {
                    let mut values = [simd.zero(); SIDE];
                    for (value, pixel) in values.iter_mut().zip(pixels) {
                        if channel + S::LANES <= pixel.len() {
                            *value = simd.load(&pixel[channel..channel + S::LANES]);
                        } else if channel < pixel.len() {
                            *value = simd.load_partial(&pixel[channel..]);
                        }
                    }
                    *row = transforms::input(simd, values);
                }
                for across in 0..SIDE {
                    let values = transforms::input(simd, column(&rows, across));
                    for (down, value) in values.into_iter().enumerate() {
                        to.store(down * SIDE + across, value);
                    }
                }
            }
        }
    }
}

/// Finishes `tiles` in `c`, which starts at this pixel and channel of the output.
#[inline(always)]
pub(super) fn store<S: Simd>(
    simd: S,
    plan: &Winograd,
    call: &Call<'_>,
    tiles: Range<usize>,
    sums: &[f32],
    [top, first_channel]: [usize; 2],
    c: &mut MatrixMut<'_, f32>,
) {
    let (geometry, operands) = (call.geometry, &call.operands);
    let (min, max) = (simd.splat(operands.min), simd.splat(operands.max));
    let ([height, width], channels) = (geometry.output, geometry.group_outputs);
    for (index, tile) in tiles.enumerate() {
        let (image, [y, x]) = plan.locate(tile);
        let corner = (image * height + y) * width + x;
        for lane in (0..c.columns()).step_by(S::LANES) {
            let from = Points::new(simd, &sums[index * COLUMNS + lane..], plan.sum_stride());
            let mut columns = [[simd.zero(); OUT]; SIDE];
            for (across, column) in columns.iter_mut().enumerate() {
                let mut values = [simd.zero(); SIDE];
                for (down, value) in values.iter_mut().enumerate() {
                    *value = from.load(down * SIDE + across);
                }
                *column = transforms::output(simd, values);
            }
            let (channel, lanes) = (first_channel + lane, S::LANES.min(c.columns() - lane));
            let bias = simd.load_partial(operands.bias.map_or(&[], |bias| &bias[channel..]));
            for down in 0..OUT.min(height - y) {
                let values = transforms::output(simd, column(&columns, down));
                for (across, mut value) in values.into_iter().enumerate() {
                    if x + across < width {
                        let pixel = corner + down * width + across;
                        value = value + bias;
                        if let Some(residual) = operands.residual {
                            value =
                                value + simd.load_partial(&residual[pixel * channels + channel..]);
                        }
                        let to = &mut c.row(pixel - top)[lane..lane + lanes];
                        simd.store_partial(value.clamp(min, max), to);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn column<T: Copy, const N: usize>(rows: &[[T; N]; SIDE], index: usize) -> [T; SIDE] {
    let [a, b, c, d, e, f] = rows;
    [a[index], b[index], c[index], d[index], e[index], f[index]]
}
