//! Reads the filter in place, and transforms blocks of it.

use std::ops::Range;

use super::points::Points;
use super::transforms::{self, SIDE};
use crate::conv::Call;
use crate::gemm::pack;
use crate::gemm::prefetch::Prefetch;
use crate::simd::{Isa, Simd};

pub(super) const TAPS: usize = 9;

/// The order of a filter's dimensions.
#[derive(Clone, Copy, Debug)]
pub(in crate::conv) enum Order {
    Ohwi,
    Oihw,
}

pub(super) struct Filter<'a> {
    values: &'a [f32],
    order: Order,
    pub(super) inputs: usize,
    outputs: usize,
}

impl<'a> Filter<'a> {
    pub(super) fn new(call: &Call<'a>, order: Order) -> Self {
        let (inputs, outputs) = (call.geometry.group_inputs, call.geometry.group_outputs);
        Self { values: call.operands.filter, order, inputs, outputs }
    }

    /// Fills `taps` as `[input][tap][output]`, for at most one vector of outputs.
    pub(super) fn gather(
        &self,
        isa: Isa,
        inputs: Range<usize>,
        outputs: Range<usize>,
        taps: &mut [f32],
    ) {
        let (stride, lanes) = (TAPS * self.inputs, isa.lanes());
        let values = &self.values[outputs.start * stride..];
        // The taps of one input are neighbours in one order, and nine separate runs in the other.
        let (runs, step) = match self.order {
            Order::Ohwi => (TAPS, 1),
            Order::Oihw => (1, TAPS),
        };
        let size = [outputs.len(), step * inputs.len()];
        for run in 0..runs {
            let from = &values[run * self.inputs + step * inputs.start..];
            pack::transpose(isa, from, stride, size, &mut taps[run * lanes..], runs * lanes);
        }
    }

    /// The weights of the block after this one: its next inputs, or else the next outputs' first.
    pub(super) fn next(&self, inputs: &Range<usize>, outputs: &Range<usize>) -> Prefetch {
        let (input, output) =
            if inputs.end < self.inputs { (inputs.end, outputs.start) } else { (0, outputs.end) };
        let (len, count) =
            (super::SLICE.min(self.inputs - input), outputs.len().min(self.outputs - output));
        let values = &self.values[output * TAPS * self.inputs..];
        match self.order {
            _ if count == 0 => Prefetch::default(),
            Order::Ohwi => Prefetch::new(&values[input..], TAPS * count, len, self.inputs),
            Order::Oihw => {
                Prefetch::new(&values[TAPS * input..], count, TAPS * len, TAPS * self.inputs)
            }
        }
    }
}

/// Transforms gathered taps. Each input's points start `width` after the last's in `panels`, and
/// lie `stride` apart.
#[inline(always)]
pub(super) fn transform<S: Simd>(
    simd: S,
    taps: &[f32],
    panels: &mut [f32],
    width: usize,
    stride: usize,
) {
    for (input, taps) in taps.chunks_exact(TAPS * S::LANES).enumerate() {
        let mut columns = [[simd.zero(); SIDE]; 3];
        for (across, column) in columns.iter_mut().enumerate() {
            let mut values = [simd.zero(); 3];
            for (down, value) in values.iter_mut().enumerate() {
                *value = simd.load(&taps[(3 * down + across) * S::LANES..]);
            }
            *column = transforms::filter(simd, values);
        }
        let mut points = Points::new(simd, &mut panels[input * width..], stride);
        let [left, middle, right] = columns;
        for down in 0..SIDE {
            let row = [left[down], middle[down], right[down]];
            for (across, value) in transforms::filter(simd, row).into_iter().enumerate() {
                points.store(down * SIDE + across, value);
            }
        }
    }
}
