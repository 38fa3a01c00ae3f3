//! Channels-last depthwise convolution, with one channel in each lane.
#![allow(unsafe_code)]

mod sliding;

use super::{Call, Geometry, Operands, patches};
use crate::gemm::split::task_count;
use crate::gemm::{Matrix, MatrixMut, Values};
use crate::simd::{Floats, MAX_LANES, Simd, with_token};

/// Neighbouring output pixels that are summed together, and share loads of the filter.
const PIXELS: usize = 8;

/// The cost of a tap, and of storing an output, in multiply-adds of a matrix product.
const TAP_WORK: usize = 2;
const STORE_WORK: usize = 8;

pub(super) fn run(call: &Call<'_>, output: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let (channels, multiplier) = (geometry.output_channels(), geometry.group_outputs);
    if multiplier >= MAX_LANES || (geometry.groups == 1 && multiplier > 1) {
        // Each group fills vectors by itself, as an ordinary convolution of one channel.
        return patches::with_filters(call, output, |group| {
            let filter = Values::F32(operands.filter.get(group * multiplier..).unwrap_or_default());
            Matrix::strided(filter, geometry.taps(), multiplier, channels, 1)
        });
    }

    let ([height, width], rows) = (geometry.output, geometry.batch * geometry.output[0]);
    let each = geometry.taps().saturating_mul(TAP_WORK).saturating_add(STORE_WORK);
    let tasks = task_count(threads, each.saturating_mul(rows * width * channels));
    let task_width = width.div_ceil((tasks / rows).max(1)).next_multiple_of(PIXELS);
    let size = [rows.div_ceil(tasks), task_width * channels];
    let image_len = geometry.input_pixels() * geometry.groups;
    MatrixMut::new(output, rows, width * channels).for_each_block(
        threads,
        size,
        |at, mut block| {
            for (index, row) in (at[0]..).take(block.rows()).enumerate() {
                let operands = Operands {
                    input: &operands.input[row / height * image_len..][..image_len],
                    residual: operands.residual.map(|all| &all[row * width * channels + at[1]..]),
                    ..operands
                };
                let row =
                    Row { geometry: *geometry, operands, y: row % height, x: at[1] / channels };
                with_token!(isa, |simd| row.convolve(simd, block.row(index)));
            }
        },
    );
}

/// A row of the output from `x` on. The operands hold its image, and its part of the residual.
struct Row<'a> {
    geometry: Geometry,
    operands: Operands<'a>,
    y: usize,
    x: usize,
}

/// Up to [`PIXELS`] pixels and one vector of their channels.
#[derive(Clone, Copy)]
struct Tile {
    /// The input column of the first pixel's first tap, wrapped around if in the near padding.
    left: usize,
    pixels: usize,
    channel: usize,
    lanes: usize,
}

impl Row<'_> {
    fn convolve<S: Simd>(&self, simd: S, output: &mut [f32]) {
        let Geometry { kernel, stride, dilation, groups, group_outputs, .. } = self.geometry;
        if group_outputs > 1 {
            return self.by_tiles::<S, true>(simd, output);
        }
        match (kernel, stride[1], dilation[1], groups >= S::LANES) {
            ([3, 3], 1, 1, true) => sliding::convolve::<S, 3, 1>(simd, self, output),
            ([3, 3], 2, 1, true) => sliding::convolve::<S, 3, 2>(simd, self, output),
            ([5, 5], 1, 1, true) => sliding::convolve::<S, 5, 1>(simd, self, output),
            ([5, 5], 2, 1, true) => sliding::convolve::<S, 5, 2>(simd, self, output),
            ([7, 7], 1, 1, true) => sliding::convolve::<S, 7, 1>(simd, self, output),
            _ => self.by_tiles::<S, false>(simd, output),
        }
    }

    /// Serves any window. With a multiplier, neighbouring lanes `SHARE` an input channel.
    fn by_tiles<S: Simd, const SHARE: bool>(&self, simd: S, output: &mut [f32]) {
        let channels = self.geometry.output_channels();
        simd.vectorize(
            #[inline(always)]
            || {
                for (index, output) in output.chunks_mut(PIXELS * channels).enumerate() {
                    let left = self.geometry.position(1, self.x + index * PIXELS, 0);
                    let pixels = output.len() / channels;
                    for channel in (0..channels).step_by(S::LANES) {
                        let lanes = S::LANES.min(channels - channel);
                        let tile = Tile { left, pixels, channel, lanes };
                        let sums = self.tap_by_tap::<S, SHARE>(simd, tile);
                        self.finish(simd, tile, sums, index * PIXELS * channels, output);
                    }
                }
            },
        );
    }

    /// The rows of the input and of the filter that meet at row `tap` of the window, if any do.
    #[inline(always)]
    fn rows(&self, tap: usize) -> Option<(&[f32], &[f32])> {
        let (geometry, operands) = (&self.geometry, &self.operands);
        let (y, len) = (geometry.position(0, self.y, tap), geometry.input[1] * geometry.groups);
        if y >= geometry.input[0] {
            return None;
        }
        let filter_len = geometry.kernel[1] * geometry.output_channels();
        Some((
            &operands.input[y * len..][..len],
            &operands.filter[tap * filter_len..][..filter_len],
        ))
    }

    #[inline(always)]
    fn tap_by_tap<S: Simd, const SHARE: bool>(&self, simd: S, tile: Tile) -> [S::F32; PIXELS] {
        let Geometry { kernel, stride, dilation, groups, group_outputs, .. } = self.geometry;
        let mut sources = [0; MAX_LANES];
        if SHARE {
            for (lane, source) in sources[..tile.lanes].iter_mut().enumerate() {
                *source = (tile.channel + lane) / group_outputs;
            }
        }
        let mut sums = [self.bias(simd, tile); PIXELS];
        for tap in 0..kernel[0] {
            let Some((input, filter)) = self.rows(tap) else { continue };
            for tap in 0..kernel[1] {
                let at = tap * groups * group_outputs + tile.channel;
                let weight = simd.load_partial(&filter[at..at + tile.lanes]);
                let mut x = tile.left.wrapping_add(tap * dilation[1]);
                for sum in &mut sums {
                    if x < self.geometry.input[1] {
                        let value = if SHARE {
                            let mut lanes = [0.0; MAX_LANES];
                            for (lane, source) in lanes[..S::LANES].iter_mut().zip(sources) {
                                *lane = input[x * groups + source];
                            }
                            simd.load(&lanes)
                        } else {
                            let at = x * groups + tile.channel;
                            // SAFETY: `x` is inside the row, and the lanes lie within one pixel.
                            simd.load_partial(unsafe { input.get_unchecked(at..at + tile.lanes) })
                        };
                        *sum = value.mul_add(weight, *sum);
                    }
                    x = x.wrapping_add(stride[1]);
                }
            }
        }
        sums
    }

    #[inline(always)]
    fn bias<S: Simd>(&self, simd: S, tile: Tile) -> S::F32 {
        match self.operands.bias {
            Some(bias) => simd.load_partial(&bias[tile.channel..][..tile.lanes]),
            None => simd.zero(),
        }
    }

    /// Stores a tile in `output`, which starts `offset` elements into this part of the row.
    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        simd: S,
        tile: Tile,
        sums: [S::F32; PIXELS],
        offset: usize,
        output: &mut [f32],
    ) {
        let (min, max) = (simd.splat(self.operands.min), simd.splat(self.operands.max));
        for (pixel, mut sum) in sums.into_iter().enumerate() {
            if pixel < tile.pixels {
                let at = pixel * self.geometry.output_channels() + tile.channel;
                if let Some(residual) = self.operands.residual {
                    sum = sum + simd.load_partial(&residual[offset + at..][..tile.lanes]);
                }
                simd.store_partial(sum.clamp(min, max), &mut output[at..][..tile.lanes]);
            }
        }
    }
}
