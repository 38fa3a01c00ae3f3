//! Fetching the next block of weights while this one is multiplied.

use crate::simd::Simd;

const CACHE_LINE: usize = 64;

/// A walk over the cache lines of some equally spaced runs of memory.
///
/// Packing a block from main memory takes as long as multiplying dozens of rows by it. Taking one
/// step every few multiplications hides that time, and never fills the queue of cache misses.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prefetch {
    next: usize,
    run_end: usize,
    run_bytes: usize,
    stride_bytes: usize,
    runs_left: usize,
}

impl Prefetch {
    /// Covers `runs` runs of `len` elements, `stride` apart from the start of `values`.
    pub(crate) fn new<T>(values: &[T], runs: usize, len: usize, stride: usize) -> Self {
        let (runs, len) = if len == stride { (runs.min(1), runs * len) } else { (runs, len) };
        let (next, run_bytes) = (values.as_ptr().addr(), len * size_of::<T>());
        Self {
            next,
            run_end: if runs == 0 { 0 } else { next + run_bytes },
            run_bytes,
            stride_bytes: stride * size_of::<T>(),
            runs_left: runs.saturating_sub(1),
        }
    }

    /// Asks for one more line, if any is left.
    #[inline(always)]
    pub(crate) fn step<S: Simd>(&mut self, simd: S) {
        if self.next < self.run_end {
            simd.prefetch(std::ptr::without_provenance::<u8>(self.next));
            self.next = (self.next | (CACHE_LINE - 1)) + 1;
        } else if self.runs_left > 0 {
            self.runs_left -= 1;
            self.run_end += self.stride_bytes;
            self.next = self.run_end - self.run_bytes;
        }
    }
}
