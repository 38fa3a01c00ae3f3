//! One spatial axis of a convolution: which inputs are staged, and where each tap finds them.

use std::ops::Range;

use super::{Kind, Product};

/// How an axis lies in a staged band. Sizes saturate, since they decide how much scratch to ask for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    kind: Kind,
    input: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    padding: usize,
    /// The greatest common divisor of stride and dilation.
    common: usize,
    /// Whether each output's taps are staged apart. Otherwise outputs share a span of the input,
    /// which is shorter unless they skip most of it.
    gathered: bool,
}

/// Outputs that use the same taps, with the inputs of each a fixed step from those of the last.
/// A transposed convolution has one for each remainder of its stride, and so multiplies no zeros.
#[derive(Clone, Copy, Debug)]
pub(super) struct Phase {
    pub(super) first_output: usize,
    pub(super) outputs: usize,
    pub(super) taps: usize,
    /// The kernel position of the tap that reads the lowest input.
    first_tap: usize,
    /// The input that it reads for the first output.
    origin: isize,
}

impl Axis {
    /// The axis at `index`, in bands of about `outputs` outputs.
    pub(super) fn new(product: &Product, index: usize, outputs: usize) -> Self {
        let geometry = &product.geometry;
        let (stride, dilation) = (geometry.stride[index], geometry.dilation[index]);
        let spanned = Self {
            kind: product.kind,
            input: geometry.input[index],
            kernel: geometry.kernel[index],
            stride,
            dilation,
            padding: geometry.padding[index],
            common: gcd(stride, dilation),
            gathered: false,
        };
        let gathered = Self { gathered: true, ..spanned };
        if gathered.most_staged(outputs, 1) < spanned.most_staged(outputs, 1) {
            gathered
        } else {
            spanned
        }
    }

    /// The number of phases, which is also the distance between the outputs of one.
    pub(super) fn phases(&self) -> usize {
        if self.kind == Kind::Transposed { self.stride } else { 1 }
    }

    /// The most taps that a phase has.
    pub(super) fn most_taps(&self) -> usize {
        match self.kind {
            Kind::Forward => self.kernel,
            Kind::Transposed => self.kernel.div_ceil(self.stride / self.common),
        }
    }

    /// The distances in the input between neighbouring outputs of a phase, and between its taps.
    fn input_steps(&self) -> [usize; 2] {
        match self.kind {
            Kind::Forward => [self.stride, self.dilation],
            Kind::Transposed => [1, self.dilation / self.common],
        }
    }

    /// The same distances in the band.
    pub(super) fn staged_steps(&self) -> [usize; 2] {
        if self.gathered { [self.most_taps(), 1] } else { self.input_steps() }
    }

    /// How many positions are staged for `outputs` outputs of a phase, which is at least one.
    pub(super) fn staged(&self, outputs: usize) -> usize {
        let [step, tap_step] = self.staged_steps();
        let reach = (self.most_taps() - 1).saturating_mul(tap_step).saturating_add(1);
        (outputs - 1).saturating_mul(step).saturating_add(reach)
    }

    /// A bound on the positions staged for `outputs` outputs that come in `pieces` pieces.
    pub(super) fn most_staged(&self, outputs: usize, pieces: usize) -> usize {
        let step = self.staged_steps()[0];
        let overlap = self.staged(1).saturating_sub(step).saturating_mul(pieces);
        outputs.saturating_mul(step).saturating_add(overlap)
    }

    /// The outputs in `range` that leave the remainder `phase`.
    #[inline]
    pub(super) fn phase(&self, phase: usize, range: Range<usize>) -> Phase {
        if self.kind == Kind::Forward {
            let (first_output, outputs) = (range.start, range.len());
            let origin = (first_output * self.stride) as isize - self.padding as isize;
            return Phase { first_output, outputs, taps: self.kernel, first_tap: 0, origin };
        }
        let period = self.stride;
        let first_output = range.start + (phase + period - range.start % period) % period;
        let outputs = range.end.saturating_sub(first_output).div_ceil(period);
        let (taps, first_tap, origin) = self.transposed_taps(first_output + self.padding);
        Phase { first_output, outputs, taps, first_tap, origin }
    }

    /// Input `i` and tap `t` meet where `i * stride + t * dilation == position`.
    fn transposed_taps(&self, position: usize) -> (usize, usize, isize) {
        let behind = |tap: usize| position as isize - (tap * self.dilation) as isize;
        let stride = self.stride as isize;
        match (0..self.kernel).rfind(|&tap| behind(tap) % stride == 0) {
            Some(last) => (last / (self.stride / self.common) + 1, last, behind(last) / stride),
            None => (0, 0, 0),
        }
    }

    /// The kernel position of one of a phase's taps.
    pub(super) fn kernel_position(&self, phase: &Phase, tap: usize) -> usize {
        match self.kind {
            Kind::Forward => tap,
            Kind::Transposed => phase.first_tap - tap * (self.stride / self.common),
        }
    }

    /// Whether the taps of an output are neighbours both in the band and in the filter.
    pub(super) fn taps_adjoin(&self) -> bool {
        self.kind == Kind::Forward && self.staged_steps()[1] == 1
    }

    /// The input at a staged position, or `None` for padding.
    #[inline]
    pub(super) fn source(&self, phase: &Phase, position: usize) -> Option<usize> {
        let offset = if self.gathered {
            let ([step, tap_step], taps) = (self.input_steps(), self.most_taps());
            position / taps * step + position % taps * tap_step
        } else {
            position
        };
        offset.checked_add_signed(phase.origin).filter(|&input| input < self.input)
    }

    /// Unless gathered: the padding that starts `len` staged positions, and the inputs after it.
    pub(super) fn span(&self, phase: &Phase, len: usize) -> Option<(usize, Range<usize>)> {
        let before = phase.origin.min(0).unsigned_abs().min(len);
        let start = phase.origin.max(0).unsigned_abs().min(self.input);
        (!self.gathered).then(|| (before, start..self.input.min(start + len - before)))
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
