//! Channels-last convolution as a product whose left operand is the patches of the input.

use std::ops::Range;

use unladen_threads::Threads;

use super::bands::Bands;
use super::{Call, Geometry, prepacked};
use crate::gemm::blocked::{self, Left, Visit};
use crate::gemm::split::{task_count, work};
use crate::gemm::tile::{ROWS, Rows};
use crate::gemm::workspace::{room_for, split};
use crate::gemm::{Bias, Matrix, MatrixMut, Product, Values, gemm};
use crate::simd::{Isa, MAX_LANES, Simd, dispatch};

/// The fewest neighbouring patches that are worth a product of their own.
const MIN_IN_PLACE: usize = 2 * ROWS;

/// About how many floats of patches are gathered at a time, which the first-level cache holds.
const GATHERED_LEN: usize = 4096;

/// The most patches, and floats in them, that are built all at once.
pub(super) const FEW_PATCHES: usize = 64;
const FEW_LEN: usize = 128 * 1024;

pub(super) fn run(call: &Call<'_>, output: &mut [f32]) {
    let (outputs, depth) = (call.geometry.group_outputs, call.geometry.depth());
    with_filters(call, output, |group| {
        let filter = Values::F32(&call.operands.filter[group * outputs * depth..]);
        Matrix::new(filter, outputs, depth).transposed()
    });
}

/// Whether there are so few patches that packing the filter would cost more than building them.
pub(super) fn are_few(geometry: &Geometry) -> bool {
    let pixels = geometry.batch.saturating_mul(geometry.output_pixels());
    let fits = pixels <= FEW_PATCHES && (1..=FEW_LEN / pixels.max(1)).contains(&geometry.depth());
    fits && geometry.groups == 1 && !geometry.is_pointwise()
}

/// Floats of scratch for [`run_few`].
pub(super) fn few_len(geometry: &Geometry) -> usize {
    room_for([geometry.batch * geometry.output_pixels() * patch_stride(geometry.depth())])
}

/// Builds all the patches, and leaves the rest to a plain product.
pub(super) fn run_few(call: &Call<'_>, output: &mut [f32], scratch: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    let (pixels, outputs) = (geometry.batch * geometry.output_pixels(), geometry.group_outputs);
    let (depth, stride) = (geometry.depth(), patch_stride(geometry.depth()));
    let [rows] = split(scratch, [pixels * stride]);
    Patches { isa, geometry, input: operands.input, first: 0 }.build(0, &(0..depth), rows);
    let product = Product {
        a: Matrix::strided(rows, pixels, depth, stride, 1),
        b: Matrix::new(Values::F32(operands.filter), outputs, depth).transposed(),
        epilogue: operands.epilogue(Bias::PerColumn),
    };
    gemm(isa, threads, &product, MatrixMut::new(output, pixels, outputs));
}

/// Patches are copied in whole vectors, so each needs room for one to overhang.
fn patch_stride(len: usize) -> usize {
    len.next_multiple_of(MAX_LANES) + MAX_LANES
}

/// Convolves one group, adding the terms of each sum in an order that the image's size does not
/// change.
pub(super) fn in_order(call: &Call<'_>, output: &mut [f32]) {
    let Call { isa, threads, geometry, operands } = *call;
    if let Some(filter) = operands.prepacked {
        return prepacked::run(call, filter, output);
    }
    let (pixels, outputs) = (geometry.batch * geometry.output_pixels(), geometry.group_outputs);
    let (depth, epilogue) = (geometry.depth(), operands.epilogue(Bias::PerColumn));
    let filter = Matrix::new(Values::F32(operands.filter), outputs, depth).transposed();
    let c = MatrixMut::new(output, pixels, outputs);
    with_left(call, |left| blocked::multiply(isa, threads, left, &filter, depth, &epilogue, c));
}

/// Lends the patches of a convolution of one group.
pub(super) fn with_left(call: &Call<'_>, then: impl FnOnce(&dyn Left)) {
    let (Call { isa, geometry, .. }, input) = (*call, call.operands.input);
    if geometry.is_pointwise() {
        then(&Matrix::new(input, geometry.batch * geometry.output_pixels(), geometry.depth()));
    } else {
        then(&Patches { isa, geometry, input, first: 0 });
    }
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
                let patches = Patches { isa, geometry, input, first };
                blocked::multiply(isa, within, &patches, &filter(group), depth, &epilogue, c);
            }
        }
    });
}

/// One group's patches: a row for each output pixel from `first` on.
struct Patches<'a> {
    isa: Isa,
    geometry: &'a Geometry,
    /// The input from the group's first channel on.
    input: &'a [f32],
    first: usize,
}

/// An output pixel.
#[derive(Clone, Copy)]
struct Pixel {
    image: usize,
    y: usize,
    x: usize,
}

impl Left for Patches<'_> {
    /// Without [`Bands`], stretches of a row whose windows avoid the padding are read in place, and the
    /// rest gathered.
    fn for_each_strip(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        room: &mut [f32],
        visit: &mut Visit<'_>,
    ) {
        // Only groups start from a later pixel, and they have no bands.
        if let Some(bands) = Bands::new(self.geometry, &depth, rows.len()) {
            return bands.for_each(self.input, rows, room, visit);
        }
        let mut done = rows.start;
        let inner = self.geometry.inner_windows(1);
        if let Some(shape) = self.shape_in_place(&depth).filter(|_| inner.len() >= MIN_IN_PLACE) {
            let (width, inner_rows) = (self.geometry.output[1], self.geometry.inner_windows(0));
            let (start, end) = (self.first + rows.start, self.first + rows.end);
            for line in (start / width..end.div_ceil(width)).map(|line| line * width) {
                let stretch = start.max(line + inner.start)..end.min(line + inner.end);
                let stretch = stretch.start - self.first..stretch.end.saturating_sub(self.first);
                let pixel = self.pixel(stretch.start);
                if stretch.len() >= MIN_IN_PLACE && inner_rows.contains(&pixel.y) {
                    self.gather(done..stretch.start, &depth, room, visit);
                    done = stretch.end;
                    let first_tap = depth.start / self.geometry.group_inputs;
                    let at = self.offset(pixel, [first_tap / self.geometry.kernel[1], 0]);
                    visit(stretch, &Rows { values: &self.input[at.unwrap_or(0)..], ..shape });
                }
            }
        }
        self.gather(done..rows.end, &depth, room, visit);
    }
}

impl Patches<'_> {
    /// Whether the taps of a row of the filter read one run of the input.
    fn taps_adjoin(&self) -> bool {
        self.geometry.groups == 1 && self.geometry.dilation[1] == 1
    }

    /// The strides of patches in the input, if `depth` is whole rows of the filter.
    fn shape_in_place(&self, depth: &Range<usize>) -> Option<Rows<'static>> {
        let Geometry { kernel, stride, dilation, input, group_inputs, .. } = *self.geometry;
        let (row_len, channels) = (kernel[1] * group_inputs, self.geometry.input_channels());
        let whole = depth.start.is_multiple_of(row_len) && depth.end.is_multiple_of(row_len);
        let across = if self.taps_adjoin() { 1 } else { kernel[1] };
        (!depth.is_empty() && whole).then(|| Rows {
            runs: [depth.len() / row_len, across],
            run_strides: [
                dilation[0].saturating_mul(input[1] * channels),
                dilation[1].saturating_mul(channels),
            ],
            ..Rows::new(&[], stride[1].saturating_mul(channels), row_len / across)
        })
    }

    fn gather(
        &self,
        rows: Range<usize>,
        depth: &Range<usize>,
        room: &mut [f32],
        visit: &mut Visit<'_>,
    ) {
        if rows.is_empty() {
            return;
        }
        let stride = patch_stride(depth.len());
        for strip in blocked::strips(rows, (GATHERED_LEN / stride / ROWS).clamp(2, 8) * ROWS) {
            if !depth.is_empty() {
                self.build(strip.start, depth, &mut room[..strip.len() * stride]);
            }
            visit(strip, &Rows::new(room, stride, depth.len()));
        }
    }

    /// Fills `patches` with the rows from `first` on.
    fn build(&self, first: usize, depth: &Range<usize>, patches: &mut [f32]) {
        dispatch!(self.isa, |simd| self.copy(simd, first, depth, patches));
    }

    #[inline(always)]
    fn copy<S: Simd>(&self, simd: S, first: usize, depth: &Range<usize>, patches: &mut [f32]) {
        let Geometry { kernel, group_inputs, output: [height, width], .. } = *self.geometry;
        let (first_tap, first_channel) = (depth.start / group_inputs, depth.start % group_inputs);
        let first_tap = [first_tap / kernel[1], first_tap % kernel[1]];
        let adjoin = self.taps_adjoin();
        let mut pixel = self.pixel(first);
        for patch in patches.chunks_exact_mut(patch_stride(depth.len())) {
            let (mut tap, mut channel, mut done) = (first_tap, first_channel, 0);
            while done < depth.len() {
                // The taps up to the next edge of the image, or to the end of the filter's row.
                let x = self.geometry.position(1, pixel.x, tap[1]);
                let to_edge = self.geometry.input[1].checked_sub(x).unwrap_or(x.wrapping_neg());
                let taps = if adjoin { to_edge.clamp(1, kernel[1] - tap[1]) } else { 1 };
                let len = (taps * group_inputs - channel).min(depth.len() - done);
                let to = &mut patch[done..done + len.next_multiple_of(S::LANES)];
                match self.offset(pixel, tap) {
                    Some(at) => copy_vectors(simd, &self.input[at + channel..], to),
                    None => copy_vectors(simd, &[], to),
                }
                tap = if tap[1] + taps == kernel[1] {
                    [tap[0] + 1, 0]
                } else {
                    [tap[0], tap[1] + taps]
                };
                (channel, done) = (0, done + len);
            }
            pixel.x += 1;
            if pixel.x == width {
                let last = pixel.y + 1 == height;
                let (image, y) =
                    if last { (pixel.image + 1, 0) } else { (pixel.image, pixel.y + 1) };
                pixel = Pixel { image, y, x: 0 };
            }
        }
    }

    fn pixel(&self, row: usize) -> Pixel {
        let ([height, width], index) = (self.geometry.output, self.first + row);
        Pixel { image: index / width / height, y: index / width % height, x: index % width }
    }

    /// Where in the input a tap of a pixel's window lies, unless in the padding.
    #[inline(always)]
    fn offset(&self, pixel: Pixel, tap: [usize; 2]) -> Option<usize> {
        let (geometry, [height, width]) = (self.geometry, self.geometry.input);
        let (y, x) = (geometry.position(0, pixel.y, tap[0]), geometry.position(1, pixel.x, tap[1]));
        (y < height && x < width)
            .then(|| ((pixel.image * height + y) * width + x) * geometry.input_channels())
    }
}

/// Fills whole vectors from the start of `from`, and with zeros past its end.
#[inline(always)]
fn copy_vectors<S: Simd>(simd: S, mut from: &[f32], to: &mut [f32]) {
    for to in to.chunks_exact_mut(S::LANES) {
        simd.store(simd.load_partial(from), to);
        from = &from[S::LANES.min(from.len())..];
    }
}
