//! Patches that are read from a band of the image, across the ends of its rows.
//!
//! Gathering copies each value once for every tap, which costs as much as multiplying it by a few
//! outputs. A band with its padding written out is one copy, and an image without padding needs none.

use std::ops::Range;

use super::Geometry;
use crate::gemm::blocked::Visit;
use crate::gemm::tile::{Lines, Rows};

/// The most floats in a padded band.
const BAND_LEN: usize = 16 * 1024;

/// Pixels that are multiplied at a time, so that their inputs stay in cache from panel to panel.
const BAND_PIXELS: usize = 256;

/// How a stretch of the sum is read, in a convolution of one group.
pub(super) struct Bands<'a> {
    geometry: &'a Geometry,
    /// The rows of the filter that the stretch covers, and what it covers of each.
    taps: Range<usize>,
    run: Range<usize>,
    is_padded: bool,
    /// The floats in a row of a band.
    row_len: usize,
    /// The most rows of the output that one band serves.
    lines: usize,
}

impl<'a> Bands<'a> {
    /// `None` unless `depth` is whole rows of the filter or lies in one, and bands save copying.
    pub(super) fn new(geometry: &'a Geometry, depth: &Range<usize>, pixels: usize) -> Option<Self> {
        let Geometry { input, output, kernel, stride, dilation, groups, .. } = *geometry;
        let filter_row = kernel[1] * geometry.group_inputs;
        if depth.is_empty() || pixels == 0 || (groups, dilation[1]) != (1, 1) {
            return None;
        }
        let taps = depth.start / filter_row..depth.end.div_ceil(filter_row);
        let run = depth.start % filter_row..(depth.end - 1) % filter_row + 1;
        if taps.len() > 1 && run.len() != filter_row {
            return None;
        }
        let is_padded = (0..2).any(|axis| geometry.inner_windows(axis) != (0..output[axis]));
        let padded_width = (output[1] - 1).saturating_mul(stride[1]).saturating_add(kernel[1]);
        let width = if is_padded { padded_width } else { input[1] };
        let row_len = width.saturating_mul(geometry.group_inputs);
        let lines = BAND_PIXELS.min(pixels).div_ceil(output[1]).min(output[0]);
        let mut bands = Self { geometry, taps, run, is_padded, row_len, lines };
        if !is_padded {
            return Some(bands);
        }
        let spare_rows = (BAND_LEN / row_len).checked_sub(bands.height(1))?;
        bands.lines = lines.min(spare_rows / stride[0] + 1);
        let gathered = pixels.min(bands.lines * output[1]) * depth.len();
        (2 * bands.height(bands.lines) * row_len <= gathered).then_some(bands)
    }

    /// The rows of the input that this many of the output read.
    fn height(&self, lines: usize) -> usize {
        let Geometry { stride, dilation, .. } = self.geometry;
        let reach = (self.taps.len() - 1).saturating_mul(dilation[0]);
        (lines - 1).saturating_mul(stride[0]).saturating_add(reach).saturating_add(1)
    }

    /// Calls `visit` for strips that cover these `pixels` of the output.
    pub(super) fn for_each(
        &self,
        input: &[f32],
        pixels: Range<usize>,
        room: &mut [f32],
        visit: &mut Visit<'_>,
    ) {
        let Geometry { output: [height, width], stride, dilation, group_inputs, .. } =
            *self.geometry;
        let image_len = self.geometry.input_pixels() * group_inputs;
        let mut start = pixels.start;
        while start < pixels.end {
            let line = start / width;
            let (image, y) = (&input[line / height * image_len..][..image_len], line % height);
            let lines = self.lines.min(height - y).min(pixels.end.div_ceil(width) - line);
            let end = pixels.end.min((line + lines) * width);
            let top = self.geometry.position(0, y, self.taps.start);
            let band = if self.is_padded {
                let band = &mut room[..self.height(lines) * self.row_len];
                self.pad(image, top, band);
                band
            } else {
                &image[top * self.row_len..]
            };
            let pixel_stride = stride[1].saturating_mul(group_inputs);
            let line_stride = stride[0].saturating_mul(self.row_len);
            let rows = Rows {
                lines: Some(Lines { len: width, stride: line_stride, skipped: start % width }),
                runs: [self.taps.len(), 1],
                run_strides: [dilation[0].saturating_mul(self.row_len), 0],
                ..Rows::new(&band[self.run.start..], pixel_stride, self.run.len())
            };
            visit(start..end, &rows);
            start = end;
        }
    }

    /// Fills `band` with the rows of `image` from `top` on, which wraps around in the near padding.
    fn pad(&self, image: &[f32], top: usize, band: &mut [f32]) {
        let Geometry { input: [height, width], padding, group_inputs, .. } = *self.geometry;
        let left = padding[1].saturating_mul(group_inputs).min(self.row_len);
        let len = (width * group_inputs).min(self.row_len - left);
        for (index, row) in band.chunks_exact_mut(self.row_len).enumerate() {
            let y = top.wrapping_add(index);
            if y < height {
                row[..left].fill(0.0);
                row[left..left + len].copy_from_slice(&image[y * width * group_inputs..][..len]);
                row[left + len..].fill(0.0);
            } else {
                row.fill(0.0);
            }
        }
    }
}
