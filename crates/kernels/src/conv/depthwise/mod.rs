//! Channels-last depthwise convolution, with one channel in each lane.
#![allow(unsafe_code)]

mod sliding;

use super::{Call, Geometry, Operands, patches};
use crate::gemm::split::ranges;
use crate::gemm::{Matrix, MatrixMut, Values};
use crate::simd::{Floats, Isa, MAX_LANES, Simd, with_token};
use crate::split::image_rows_per_task;

/// Neighbouring output pixels that are summed together, and share loads of the filter.
const PIXELS: usize = 8;

/// The fewest rows in a task, if a thread is to have several.
const TASK_ROWS: usize = 4;

/// This many taps take as long as one pass over the image.
const TAPS_PER_PASS: usize = 8;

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

    let (width, pixels) = (geometry.output[1], geometry.batch * geometry.output_pixels());
    let share =
        image_rows_per_task(threads, pixels, channels, geometry.taps().div_ceil(TAPS_PER_PASS));
    let (rows, team) = (pixels / width, threads.count().min(pixels.div_ceil(share)));
    let per_task = if rows < team {
        share.next_multiple_of(PIXELS)
    } else {
        rows.div_ceil((pixels / share.max(TASK_ROWS * width) / team).max(1) * team) * width
    };
    let mut c = MatrixMut::new(output, pixels, channels);
    c.for_each_block(threads, [per_task, channels], |[top, _], c| {
        let residual = operands.residual.map(|all| &all[top * channels..]);
        let operands = Operands { residual, ..operands };
        let slab =
            Slab { geometry: *geometry, operands, filter_stride: channels, ring: usize::MAX };
        slab.convolve(isa, top, c);
    });
}

/// A convolution of some neighbouring channels of a filter, which are all that the input holds.
pub(super) struct Slab<'a> {
    /// Has only those channels.
    pub(super) geometry: Geometry,
    /// The residual has the start and the stride of the output.
    pub(super) operands: Operands<'a>,
    /// The distance between taps.
    pub(super) filter_stride: usize,
    /// The input holds this many rows, each at the remainder of its number through the batch.
    pub(super) ring: usize,
}

/// A row of the output from `x` on, and its part of the residual.
#[derive(Clone, Copy)]
struct Line<'a> {
    image: usize,
    y: usize,
    x: usize,
    residual: Option<&'a [f32]>,
}

/// Up to [`PIXELS`] pixels and one vector of their channels.
#[derive(Clone, Copy)]
struct Tile {
    /// The input column of the first pixel's first tap, wrapped around if in the near padding.
    left: usize,
    channel: usize,
    lanes: usize,
}

impl Slab<'_> {
    /// Fills `c`, which has a row for each pixel from `top` on.
    pub(super) fn convolve(&self, isa: Isa, top: usize, mut c: MatrixMut<'_, f32>) {
        let Geometry { kernel, stride, dilation, groups, group_outputs, output, .. } =
            self.geometry;
        let ([height, width], mut done) = (output, 0);
        let slides =
            group_outputs == 1 && (dilation[1] == 1 || stride[1] == 1) && groups >= isa.lanes();
        let pairs = slides && (kernel, stride, dilation) == ([3; 2], [1; 2], [1; 2]);
        while done < c.rows() {
            let (row, x) = ((top + done) / width, (top + done) % width);
            let residual = self.operands.residual.map(|all| &all[done * c.stride()..]);
            let line = Line { image: row / height, y: row % height, x, residual };
            let pair = pairs && x == 0 && line.y + 1 < height && done + 2 * width <= c.rows();
            let end = c.rows().min(done + if pair { 2 * width } else { width - x });
            let c = &mut c.block(done..end, 0..c.columns());
            with_token!(isa, |simd| match (slides, kernel, stride[1]) {
                _ if pair => sliding::convolve::<_, 3, 1, 2, 4>(simd, self, line, c),
                (true, [1, 1], 1) => sliding::convolve::<_, 1, 1, 1, 1>(simd, self, line, c),
                (true, [3, 3], 1) => sliding::convolve::<_, 3, 1, 1, 3>(simd, self, line, c),
                (true, [3, 3], 2) => sliding::convolve::<_, 3, 2, 1, 3>(simd, self, line, c),
                (true, [5, 5], 1) => sliding::convolve::<_, 5, 1, 1, 5>(simd, self, line, c),
                (true, [5, 5], 2) => sliding::convolve::<_, 5, 2, 1, 5>(simd, self, line, c),
                (true, [7, 7], 1) => sliding::convolve::<_, 7, 1, 1, 7>(simd, self, line, c),
                _ if group_outputs > 1 => self.by_tiles::<_, true>(simd, line, c),
                _ => self.by_tiles::<_, false>(simd, line, c),
            });
            done = end;
        }
    }

    /// The row of the input under row `tap` of a line's windows, unless it is padding.
    #[inline(always)]
    fn input_row(&self, line: Line<'_>, tap: usize) -> Option<&[f32]> {
        let (y, [height, width]) = (self.geometry.position(0, line.y, tap), self.geometry.input);
        (y < height).then(|| {
            let row = line.image * height + y;
            let row = if row < self.ring { row } else { row % self.ring };
            let len = width.saturating_mul(self.geometry.groups);
            &self.operands.input[row * len..][..len]
        })
    }

    /// Serves any window. With a multiplier, neighbouring lanes `SHARE` an input channel.
    fn by_tiles<S: Simd, const SHARE: bool>(
        &self,
        simd: S,
        line: Line<'_>,
        c: &mut MatrixMut<'_, f32>,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                for pixels in ranges(c.rows(), PIXELS) {
                    let left = self.geometry.position(1, line.x + pixels.start, 0);
                    for channels in ranges(c.columns(), S::LANES) {
                        let tile = Tile { left, channel: channels.start, lanes: channels.len() };
                        let sums = self.tap_by_tap::<S, SHARE>(simd, line, tile);
                        let at = pixels.start * c.stride() + tile.channel;
                        let residual = line.residual.map(|all| &all[at..]);
                        self.finish(simd, sums, residual, c.block(pixels.clone(), channels));
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn tap_by_tap<S: Simd, const SHARE: bool>(
        &self,
        simd: S,
        line: Line<'_>,
        tile: Tile,
    ) -> [S::F32; PIXELS] {
        let Geometry { kernel, stride, dilation, groups, group_outputs, .. } = self.geometry;
        let mut sources = [0; MAX_LANES];
        if SHARE {
            for (lane, source) in sources[..tile.lanes].iter_mut().enumerate() {
                *source = (tile.channel + lane) / group_outputs;
            }
        } else {
            assert!(tile.channel + tile.lanes <= groups);
        }
        let bias = match self.operands.bias {
            Some(bias) => simd.load_partial(&bias[tile.channel..][..tile.lanes]),
            None => simd.zero(),
        };
        let mut sums = [bias; PIXELS];
        for down in 0..kernel[0] {
            let Some(input) = self.input_row(line, down) else { continue };
            for across in 0..kernel[1] {
                let at = (down * kernel[1] + across) * self.filter_stride + tile.channel;
                let weight = simd.load_partial(&self.operands.filter[at..at + tile.lanes]);
                let mut x = tile.left.wrapping_add(across * dilation[1]);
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

    /// Stores as many pixels as `c` has.
    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        simd: S,
        sums: [S::F32; PIXELS],
        residual: Option<&[f32]>,
        mut c: MatrixMut<'_, f32>,
    ) {
        let (min, max) = (simd.splat(self.operands.min), simd.splat(self.operands.max));
        for (pixel, mut sum) in sums.into_iter().enumerate() {
            if pixel < c.rows() {
                if let Some(residual) = residual {
                    sum = sum + simd.load_partial(&residual[pixel * c.stride()..][..c.columns()]);
                }
                simd.store_partial(sum.clamp(min, max), c.row(pixel));
            }
        }
    }
}
