//! One vector at each of the 36 points, with their bounds checked once.
#![allow(unsafe_code)]

use super::POINTS;
use crate::simd::Simd;

/// Vectors that lie `stride` apart from the start of `values`.
pub(super) struct Points<S, V> {
    simd: S,
    values: V,
    stride: usize,
}

impl<S: Simd> Points<S, &[f32]> {
    #[inline(always)]
    pub(super) fn load(&self, point: usize) -> S::F32 {
        assert!(point < POINTS);
        let at = point * self.stride;
        // SAFETY: `new` checked the end of the last point.
        self.simd.load(unsafe { self.values.get_unchecked(at..at + S::LANES) })
    }
}

impl<S: Simd> Points<S, &mut [f32]> {
    #[inline(always)]
    pub(super) fn store(&mut self, point: usize, vector: S::F32) {
        assert!(point < POINTS);
        let at = point * self.stride;
        // SAFETY: `new` checked the end of the last point.
        self.simd.store(vector, unsafe { self.values.get_unchecked_mut(at..at + S::LANES) });
    }
}

impl<S: Simd, V: AsRef<[f32]>> Points<S, V> {
    #[inline(always)]
    pub(super) fn new(simd: S, values: V, stride: usize) -> Self {
        assert!(
            stride.saturating_mul(POINTS - 1).saturating_add(S::LANES) <= values.as_ref().len()
        );
        Self { simd, values, stride }
    }
}
