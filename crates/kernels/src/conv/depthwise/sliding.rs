//! Square windows that slide along a row, with the filter of one vector of channels in registers.
//!
//! Each column of the input is loaded once, and added to the sums of all the windows that cover it.

use super::Row;
use crate::simd::{Floats, Simd};

/// Convolves a row whose filter is `K` by `K`, and whose channels fill a vector.
pub(super) fn convolve<S: Simd, const K: usize, const STRIDE: usize>(
    simd: S,
    row: &Row<'_>,
    output: &mut [f32],
) {
    let (geometry, operands) = (&row.geometry, &row.operands);
    let (channels, row_len) = (geometry.groups, geometry.input[1] * geometry.groups);
    let mut inputs = [None; K];
    for (tap, input) in inputs.iter_mut().enumerate() {
        *input = row.rows(tap).map(|(input, _)| &input[..row_len]);
    }
    let window = Window { row, inputs, filter: &operands.filter[..K * K * channels] };
    // The rows that the next row of windows adds are asked for in order, as memory likes it.
    let next = geometry.position(0, row.y, K - 1).wrapping_add(1).wrapping_mul(row_len);
    let mut ahead = operands.input.as_ptr().wrapping_add(next);
    simd.vectorize(
        #[inline(always)]
        || {
            for channel in (0..channels).step_by(S::LANES) {
                // The last vector overlaps the one before it, rather than be cut short.
                let channel = channel.min(channels - S::LANES);
                window.slide::<S, STRIDE>(simd, channel, output, &mut ahead);
            }
        },
    );
}

struct Window<'a, const K: usize> {
    row: &'a Row<'a>,
    /// The whole rows of the input that it covers, less those in the padding.
    inputs: [Option<&'a [f32]>; K],
    filter: &'a [f32],
}

impl<const K: usize> Window<'_, K> {
    #[inline(always)]
    fn slide<S: Simd, const STRIDE: usize>(
        &self,
        simd: S,
        channel: usize,
        output: &mut [f32],
        ahead: &mut *const f32,
    ) {
        let (geometry, operands) = (&self.row.geometry, &self.row.operands);
        let (channels, width) = (geometry.groups, geometry.input[1]);
        assert!(channel + S::LANES <= channels);
        let mut weights = [[simd.zero(); K]; K];
        for (tap, weight) in weights.as_flattened_mut().iter_mut().enumerate() {
            let at = tap * channels + channel;
            // SAFETY: the filter has `channels` values for each tap, and the lanes lie within those.
            *weight = simd.load(unsafe { self.filter.get_unchecked(at..at + S::LANES) });
        }
        let bias = match operands.bias {
            Some(bias) => simd.load(&bias[channel..]),
            None => simd.zero(),
        };
        let (min, max) = (simd.splat(operands.min), simd.splat(operands.max));

        // `sums[age]` belongs to the window that started `age` steps ago.
        let open = K.div_ceil(STRIDE);
        let mut sums = [bias; K];
        let mut x = geometry.position(1, self.row.x, 0);
        let mut to = channel.wrapping_sub((open - 1) * channels);
        let end = output.len() + channel;
        while to != end {
            for phase in 0..STRIDE {
                if x < width {
                    let at = x * channels + channel;
                    for (input, weights) in self.inputs.iter().zip(&weights) {
                        let Some(input) = input else { continue };
                        // SAFETY: the row has `width` pixels, and the lanes lie within one.
                        let value = simd.load(unsafe { input.get_unchecked(at..at + S::LANES) });
                        for (age, sum) in sums.iter_mut().enumerate() {
                            if let Some(&weight) = weights.get(age * STRIDE + phase) {
                                *sum = value.mul_add(weight, *sum);
                            }
                        }
                    }
                }
                x = x.wrapping_add(1);
                for _ in 0..STRIDE {
                    simd.prefetch(*ahead);
                    *ahead = ahead.wrapping_add(S::LANES);
                }
            }
            if to < output.len() {
                let mut sum = sums[open - 1];
                if let Some(residual) = operands.residual {
                    sum = sum + simd.load(&residual[to..]);
                }
                simd.prefetch_for_write(output.as_ptr().wrapping_add(to + 2 * S::LANES));
                simd.store(sum.clamp(min, max), &mut output[to..]);
            }
            to = to.wrapping_add(channels);
            for age in (1..open).rev() {
                sums[age] = sums[age - 1];
            }
            sums[0] = bias;
        }
    }
}
