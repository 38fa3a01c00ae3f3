//! Stages the input that a band of output rows reads.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::axis::Phase;
use super::task::Job;
use crate::quantized::packed::Packed;

/// One output pixel of a band.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pixel {
    /// Where its inputs start in the band, in bytes.
    pub(super) start: usize,
    /// Its row in the task's block of output.
    pub(super) row: usize,
    /// The scale of its inputs.
    pub(super) scale: f32,
    /// What stands for zero among them, if they are bytes.
    pub(super) zero: i32,
}

/// Inputs of a pixel that are neighbours both in the band and in the filter.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Run {
    /// Bytes from the start of a pixel's inputs.
    pub(super) offset: usize,
    /// The index of its first weight among those of an output channel.
    pub(super) weight: usize,
}

/// The part of the input that one phase of a task reads.
pub(super) struct Band<'a> {
    pub(super) job: &'a Job<'a>,
    /// Output rows, counted through all images.
    pub(super) rows: Range<usize>,
    /// The phase down the image.
    pub(super) row_phase: usize,
    pub(super) across: Phase,
    /// The input channels of one group.
    pub(super) channels: Range<usize>,
}

/// The rows of a band that lie in one image.
pub(super) struct Piece {
    pub(super) image: usize,
    pub(super) down: Phase,
    /// Its rows in the staged band.
    pub(super) staged: Range<usize>,
}

impl Band<'_> {
    /// The bytes of a staged pixel.
    pub(super) fn pixel_len(&self) -> usize {
        self.channels.len() * self.job.plan.form.element_size()
    }

    fn staged_width(&self) -> usize {
        let plan = self.job.plan;
        plan.axes[1].staged(plan.staged_outputs(self.across.outputs))
    }

    /// The bytes of a staged row.
    pub(super) fn row_len(&self) -> usize {
        self.staged_width() * self.pixel_len()
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = Piece> {
        let plan = self.job.plan;
        let height = plan.product.geometry.output[0];
        let mut next_row = 0;
        (self.rows.start / height..self.rows.end.div_ceil(height)).filter_map(move |image| {
            let top = image * height;
            let rows = self.rows.start.saturating_sub(top)..height.min(self.rows.end - top);
            let down = plan.axes[0].phase(self.row_phase, rows);
            (down.outputs > 0).then(|| {
                let start = next_row;
                next_row += plan.axes[0].staged(plan.staged_outputs(down.outputs));
                Piece { image, down, staged: start..next_row }
            })
        })
    }

    /// The first output pixel of a piece.
    pub(super) fn first_pixel(&self, piece: &Piece) -> Pixel {
        let [height, width] = self.job.plan.product.geometry.output;
        let affine = self.job.affine(piece.image);
        let row = piece.image * height + piece.down.first_output - self.rows.start;
        Pixel {
            start: piece.staged.start * self.row_len(),
            row: row * width + self.across.first_output,
            scale: affine.scale,
            zero: self.job.zero(affine),
        }
    }

    /// Lists the band's output pixels at the start of `table`. If their number is odd, the last
    /// comes twice.
    pub(super) fn list_pixels<'t>(&self, table: &'t mut [Pixel]) -> &'t [Pixel] {
        let [down, across] = &self.job.plan.axes;
        let width = self.job.plan.product.geometry.output[1];
        let line_step = down.staged_steps()[0] * self.row_len();
        let pixel_step = across.staged_steps()[0] * self.pixel_len();
        let mut len = 0;
        for piece in self.pieces() {
            let first = self.first_pixel(&piece);
            let lines = (piece.down.outputs, line_step, down.phases() * width);
            let pixels = (self.across.outputs, pixel_step, across.phases());
            // Pointwise products are one column, which must be the inner loop.
            let (outer, (count, step, row_step)) =
                if pixels.0 == 1 { (pixels, lines) } else { (lines, pixels) };
            for line in 0..outer.0 {
                let (start, row) = (first.start + line * outer.1, first.row + line * outer.2);
                for (index, entry) in table[len..len + count].iter_mut().enumerate() {
                    *entry =
                        Pixel { start: start + index * step, row: row + index * row_step, ..first };
                }
                len += count;
            }
        }
        table[len] = table[len - 1];
        &table[..len.next_multiple_of(2)]
    }

    /// Lists the runs that every pixel has at the start of `table`.
    pub(super) fn list_runs<'t>(&self, table: &'t mut [Run]) -> &'t [Run] {
        let plan = self.job.plan;
        let ([down, across], geometry) = (&plan.axes, &plan.product.geometry);
        let rows = down.phase(self.row_phase, 0..geometry.output[0]);
        let per_row = if plan.runs_are_kernel_rows() { 1 } else { self.across.taps };
        let table = &mut table[..rows.taps * per_row];
        for (index, run) in table.iter_mut().enumerate() {
            let (y, x) = (index / per_row, index % per_row);
            run.offset = y * down.staged_steps()[1] * self.row_len()
                + x * across.staged_steps()[1] * self.pixel_len();
            let tap = down.kernel_position(&rows, y) * geometry.kernel[1]
                + across.kernel_position(&self.across, x);
            run.weight = tap * geometry.group_inputs;
        }
        table
    }

    /// Writes the band from the start of `to`. Each write may spill into the place of the next.
    #[inline(always)]
    pub(super) fn stage<S: Packed>(&self, simd: S, to: &mut [u8]) {
        let plan = self.job.plan;
        let geometry = &plan.product.geometry;
        let [height, width] = geometry.input;
        let depth = geometry.groups * geometry.group_inputs;
        let (staged_width, row_len) = (self.staged_width(), self.row_len());
        let span = plan.axes[1].span(&self.across, staged_width);
        let whole_rows = span == Some((0, 0..width)) && staged_width == width;
        for piece in self.pieces() {
            let image = &self.job.operands.input[piece.image * height * width * depth..];
            let writer = Writer {
                simd,
                band: self,
                image: bytemuck::cast_slice(image),
                depth,
                zero_point: self.job.affine(piece.image).zero_point,
            };
            let to = &mut to[piece.staged.start * row_len..];
            if let Some((0, rows)) = plan.axes[0].span(&piece.down, piece.staged.len())
                && rows.len() == piece.staged.len()
                && whole_rows
            {
                writer.copy(rows.start * width..rows.end * width, to);
                continue;
            }
            for y in 0..piece.staged.len() {
                let to = &mut to[y * row_len..];
                match plan.axes[0].source(&piece.down, y) {
                    Some(row) => writer.row(row * width, span.clone(), staged_width, to),
                    None => writer.pad(staged_width, to),
                }
            }
        }
    }
}

/// Converts pixels of one image to their staged form.
struct Writer<'a, S> {
    simd: S,
    band: &'a Band<'a>,
    /// Runs on to the end of the input, so that whole vectors can be read.
    image: &'a [u8],
    depth: usize,
    zero_point: i32,
}

impl<S: Packed> Writer<'_, S> {
    #[inline(always)]
    fn row(&self, first: usize, span: Option<(usize, Range<usize>)>, width: usize, to: &mut [u8]) {
        let pixel_len = self.band.pixel_len();
        if let Some((before, inputs)) = span {
            let end = before + inputs.len();
            self.pad(before, to);
            self.copy(first + inputs.start..first + inputs.end, &mut to[before * pixel_len..]);
            return self.pad(width - end, &mut to[end * pixel_len..]);
        }
        for x in 0..width {
            let to = &mut to[x * pixel_len..];
            match self.band.job.plan.axes[1].source(&self.band.across, x) {
                Some(column) => self.copy(first + column..first + column + 1, to),
                None => self.pad(1, to),
            }
        }
    }

    #[inline(always)]
    fn pad(&self, pixels: usize, to: &mut [u8]) {
        let wide = self.band.job.plan.form.element_size() == 2;
        let zero = if wide { 0 } else { self.zero_point as u8 ^ S::INPUT_OFFSET };
        to[..pixels * self.band.pixel_len()].fill(zero);
    }

    #[inline(always)]
    fn copy(&self, pixels: Range<usize>, to: &mut [u8]) {
        let channels = &self.band.channels;
        let from = &self.image[pixels.start * self.depth..];
        if channels.len() == self.depth {
            return self.convert(from, pixels.len() * self.depth, to);
        }
        let pixel_len = self.band.pixel_len();
        for pixel in 0..pixels.len() {
            let from = &from[pixel * self.depth + channels.start..];
            self.convert(from, channels.len(), &mut to[pixel * pixel_len..]);
        }
    }

    /// Converts `len` values, rounded up to whole vectors.
    #[inline(always)]
    fn convert(&self, from: &[u8], len: usize, to: &mut [u8]) {
        let simd = self.simd;
        if self.band.job.plan.form.element_size() == 2 {
            let zero_point = simd.splat_halves(self.zero_point as i16);
            let to = to[..len.div_ceil(S::HALVES) * S::BYTES].chunks_exact_mut(S::BYTES);
            for (from, to) in from.chunks(S::HALVES).zip(to) {
                simd.store_bytes(simd.sub_halves(simd.load_widened_partial(from), zero_point), to);
            }
        } else {
            let to = to[..len.next_multiple_of(S::BYTES)].chunks_exact_mut(S::BYTES);
            for (from, to) in from.chunks(S::BYTES).zip(to) {
                simd.store_bytes(
                    simd.load_bytes_partial(from) ^ simd.splat_bytes(S::INPUT_OFFSET),
                    to,
                );
            }
        }
    }
}
