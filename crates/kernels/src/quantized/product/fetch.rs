//! Asking for weights before they are needed.

use crate::quantized::packed::{CACHE_LINE, Packed};

/// Asks for memory at an even pace, since a burst of requests stalls like so many loads.
pub(super) struct Fetch {
    address: *const u8,
    end: *const u8,
    step: usize,
}

impl Fetch {
    /// Covers `bytes` in `count` requests, or as much of them as those reach.
    #[inline(always)]
    pub(super) fn new(bytes: &[u8], count: usize) -> Self {
        let step = bytes.len().div_ceil(count.max(1)).min(CACHE_LINE);
        Self { address: bytes.as_ptr(), end: bytes.as_ptr_range().end, step }
    }

    #[inline(always)]
    pub(super) fn next<S: Packed>(&mut self, simd: S) {
        simd.prefetch(self.address);
        self.address = self.address.wrapping_add(self.step);
    }

    /// Makes one request in place of `count`, and covers as much as that one can.
    #[inline(always)]
    pub(super) fn next_for<S: Packed>(&mut self, simd: S, count: usize) {
        simd.prefetch(self.address);
        self.address = self.address.wrapping_add((count * self.step).min(CACHE_LINE));
    }

    /// Asks for what is left. Even a burst beats the scattered loads that packing would make.
    #[inline(always)]
    pub(super) fn finish<S: Packed>(mut self, simd: S) {
        self.step = CACHE_LINE;
        while self.address < self.end {
            self.next(simd);
        }
    }
}
