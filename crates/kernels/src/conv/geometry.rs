//! The sizes of a convolution.

use std::ops::Range;

/// The sizes of a convolution, with pairs as `[height, width]`. The default is all ones, unpadded.
///
/// Output position `o` and tap `k` meet input position `o * stride + k * dilation - padding`, and
/// positions outside the input hold zero. In a transposed convolution, input and output exchange
/// these roles. The far padding is therefore implied by the sizes. Strides and dilations must not
/// be zero, and the length of each tensor must fit in `usize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The number of images.
    pub batch: usize,
    /// The size of an input image.
    pub input: [usize; 2],
    /// The size of an output image.
    pub output: [usize; 2],
    /// The size of the filter.
    pub kernel: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The distance between taps.
    pub dilation: [usize; 2],
    /// The padding at the top and on the left.
    pub padding: [usize; 2],
    /// The number of groups.
    pub groups: usize,
    /// Input channels in each group.
    pub group_inputs: usize,
    /// Output channels in each group.
    pub group_outputs: usize,
}

impl Default for Geometry {
    fn default() -> Self {
        Self {
            batch: 1,
            input: [1; 2],
            output: [1; 2],
            kernel: [1; 2],
            stride: [1; 2],
            dilation: [1; 2],
            padding: [0; 2],
            groups: 1,
            group_inputs: 1,
            group_outputs: 1,
        }
    }
}

impl Geometry {
    pub(super) fn input_channels(&self) -> usize {
        self.groups * self.group_inputs
    }

    pub(super) fn output_channels(&self) -> usize {
        self.groups * self.group_outputs
    }

    pub(super) fn input_pixels(&self) -> usize {
        self.input[0].saturating_mul(self.input[1])
    }

    pub(super) fn output_pixels(&self) -> usize {
        self.output[0].saturating_mul(self.output[1])
    }

    pub(super) fn taps(&self) -> usize {
        self.kernel[0].saturating_mul(self.kernel[1])
    }

    /// The terms of each output's sum.
    pub(super) fn depth(&self) -> usize {
        self.taps().saturating_mul(self.group_inputs)
    }

    pub(super) fn output_is_empty(&self) -> bool {
        [self.batch, self.output_pixels(), self.groups, self.group_outputs].contains(&0)
    }

    /// Whether each output pixel depends on the input pixel at its own position only.
    pub(crate) fn is_pointwise(&self) -> bool {
        (self.kernel, self.stride, self.padding, self.input)
            == ([1; 2], [1; 2], [0; 2], self.output)
    }

    /// The position that a window and a tap meet on one axis. Those in the near padding wrap around
    /// to huge values, so one comparison with the size rules out both paddings.
    #[inline(always)]
    pub(crate) fn position(&self, axis: usize, window: usize, tap: usize) -> usize {
        let start = window.wrapping_mul(self.stride[axis]).wrapping_sub(self.padding[axis]);
        start.wrapping_add(tap.wrapping_mul(self.dilation[axis]))
    }

    /// The distance from the first tap to the last on one axis.
    pub(super) fn reach(&self, axis: usize) -> usize {
        self.kernel[axis].saturating_sub(1).saturating_mul(self.dilation[axis])
    }

    /// The rows of one input image that these rows of the output read, and the convolution between
    /// just those.
    pub(super) fn band(&self, rows: Range<usize>) -> (Range<usize>, Self) {
        let top = rows.start.saturating_mul(self.stride[0]);
        let last = rows.end.saturating_sub(1).saturating_mul(self.stride[0]);
        let bottom = last.saturating_add(self.reach(0)).saturating_add(1).max(top);
        let [start, end] =
            [top, bottom].map(|row| row.saturating_sub(self.padding[0]).min(self.input[0]));
        let mut band = Self { batch: 1, ..*self };
        (band.input[0], band.output[0]) = (end - start, rows.len());
        band.padding[0] = self.padding[0].saturating_sub(top);
        (start..end, band)
    }

    /// The windows on one axis that meet no padding.
    pub(super) fn inner_windows(&self, axis: usize) -> Range<usize> {
        let room =
            self.input[axis].saturating_add(self.padding[axis]).saturating_sub(self.reach(axis));
        let end = room.div_ceil(self.stride[axis]).min(self.output[axis]);
        self.padding[axis].div_ceil(self.stride[axis]).min(end)..end
    }

    /// Turns a convolution of one column into one of one row, which has the same memory layout.
    pub(crate) fn with_long_rows(mut self) -> Self {
        if (self.input[1], self.output[1], self.kernel[1], self.padding[1]) == (1, 1, 1, 0) {
            let Self { input, output, kernel, stride, dilation, padding, .. } = &mut self;
            for pair in [input, output, kernel, stride, dilation, padding] {
                pair.reverse();
            }
        }
        self
    }
}
