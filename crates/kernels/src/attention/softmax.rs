//! Softmax over scores that arrive one block at a time.

use crate::elementwise::math::exp_nonpositive;
use crate::simd::{Floats, Simd};

/// Turns `scores` into weights relative to the largest score so far, which is `maximum`, and adds
/// them to `total`. If the maximum rises, `total` and the weighted `sum` are rescaled to it.
#[inline(always)]
pub(super) fn advance<S: Simd>(
    simd: S,
    scores: &mut [f32],
    maximum: &mut f32,
    total: &mut f32,
    sum: &mut [f32],
) {
    let lowest = simd.splat(f32::NEG_INFINITY);
    let mut largest = simd.splat(*maximum);
    for chunk in scores.chunks(S::LANES) {
        largest =
            largest.max(simd.load_partial(chunk).select(simd.first_lanes(chunk.len()), lowest));
    }
    let largest = largest.max_lane();
    if largest == f32::NEG_INFINITY {
        return scores.fill(0.0);
    }

    let mut added = simd.zero();
    for chunk in scores.chunks_mut(S::LANES) {
        let shifted = simd.load_partial(chunk) - simd.splat(largest);
        let weights =
            exp_nonpositive(simd, shifted).select(simd.first_lanes(chunk.len()), simd.zero());
        simd.store_partial(weights, chunk);
        added = added + weights;
    }
    if *total != 0.0 && largest != *maximum {
        let factor = (*maximum - largest).exp();
        *total *= factor;
        sum.iter_mut().for_each(|value| *value *= factor);
    }
    *total += added.sum();
    *maximum = largest;
}
