//! Which pixels a sliding window covers.

/// A window that slides over an image. Each field holds the vertical value, then the horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The number of taps.
    pub kernel: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The distance between taps. Not zero.
    pub dilation: [usize; 2],
    /// How far the first window starts before the image.
    pub padding: [usize; 2],
}

/// The taps of one window, along one axis, that fall inside the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taps {
    /// The position of the first.
    pub first: usize,
    /// The distance to the next.
    pub step: usize,
    /// How many there are.
    pub count: usize,
    /// How many taps come before the first, in the padding.
    pub skipped: usize,
}

impl Taps {
    /// The position of each.
    pub fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |tap| self.first + tap * self.step)
    }
}

impl Window {
    /// The taps of window `index` along `axis` (0 is vertical), where the image is `len` long.
    #[inline]
    pub fn taps(&self, axis: usize, index: usize, len: usize) -> Taps {
        let (kernel, step, padding) = (self.kernel[axis], self.dilation[axis], self.padding[axis]);
        let start = index * self.stride[axis];
        let taps_before = |position: usize| match position.saturating_sub(start) {
            distance if step == 1 => distance.min(kernel),
            distance => distance.div_ceil(step).min(kernel),
        };
        let skipped = taps_before(padding);
        // Distances that are never travelled could overflow once they are scaled to elements.
        match taps_before(padding + len) - skipped {
            0 => Taps { first: 0, step: 1, count: 0, skipped },
            count => {
                let first = start + skipped * step - padding;
                Taps { first, step: step.min(len), count, skipped }
            }
        }
    }
}
