//! From floats to int8, four vectors at a time.

use super::Packed;
use crate::quantized::Encoding;
use crate::simd::Floats;

/// Rounds and limits results that are counted in steps of an [`Encoding`]'s scale. NaN becomes the
/// lowest value.
#[derive(Clone, Copy)]
pub(in crate::quantized) struct Encoder<S: Packed> {
    simd: S,
    /// Applied to floats, since rounding turns those above `i32` into its lowest value on x86.
    ceiling: S::F32,
    zero_point: S::I32,
    floor: S::I32,
}

impl<S: Packed> Encoder<S> {
    #[inline(always)]
    pub(in crate::quantized) fn new(simd: S, encoding: Encoding) -> Self {
        let zero_point = encoding.affine.zero_point;
        Self {
            simd,
            ceiling: simd.splat((i32::from(encoding.max) - zero_point) as f32),
            zero_point: simd.splat_halves(zero_point as i16),
            floor: simd.splat_bytes(encoding.min.cast_unsigned()),
        }
    }

    /// The bytes, in the order that [`Packed::narrow`] gives.
    #[inline(always)]
    pub(in crate::quantized) fn narrow(self, steps: [S::F32; 4]) -> S::I32 {
        let mut rounded = [self.floor; 4];
        for (rounded, steps) in rounded.iter_mut().zip(steps) {
            *rounded = self.simd.round_saturating(steps.at_most(self.ceiling));
        }
        self.simd.narrow(rounded, self.zero_point, self.floor)
    }

    /// The bytes, in order.
    #[inline(always)]
    pub(in crate::quantized) fn encode(self, steps: [S::F32; 4]) -> S::I32 {
        self.simd.order_narrowed(self.narrow(steps))
    }

    /// Stores as many results as fit.
    #[inline(always)]
    pub(in crate::quantized) fn store(self, steps: [S::F32; 4], to: &mut [i8]) {
        self.simd.store_bytes_partial(self.encode(steps), bytemuck::cast_slice_mut(to));
    }
}
