//! Fetching the next block of weights while this one is multiplied.

use crate::simd::{Isa, Simd, with_token};

const CACHE_LINE: usize = 64;

/// More lines than this at once would fill the queue of cache misses, and stall the core.
const MAX_BURST: usize = 24;

/// A walk over the cache lines of some equally spaced runs of memory.
///
/// Packing a block from main memory takes as long as multiplying dozens of rows by it. Asking for
/// a few lines every few multiplications hides that time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prefetch {
    next: usize,
    run_end: usize,
    run_bytes: usize,
    stride_bytes: usize,
    runs_left: usize,
    /// Zero when the walk is over.
    burst_lines: usize,
}

impl Prefetch {
    /// Covers `runs` runs of `len` elements, `stride` apart from the start of `values`.
    pub(crate) fn new<T>(values: &[T], runs: usize, len: usize, stride: usize) -> Self {
        let (runs, len) = if len == stride { (runs.min(1), runs * len) } else { (runs, len) };
        let (next, run_bytes) = (values.as_ptr().addr(), len * size_of::<T>());
        Self {
            next,
            run_end: next + run_bytes,
            run_bytes,
            stride_bytes: stride * size_of::<T>(),
            runs_left: runs,
            burst_lines: 0,
        }
    }

    /// Covers what would be the next `len` elements after `values`.
    pub(crate) fn after<T>(values: &[T], len: usize) -> Self {
        Self::new(&values[values.len()..], 1, len, len)
    }

    /// Starts the walk, at a pace that finishes it in this many calls of [`advance`](Self::advance).
    pub(crate) fn spread_over(self, bursts: usize) -> Self {
        let lines = self.runs_left * (self.run_bytes / CACHE_LINE + 1);
        Self { burst_lines: lines.div_ceil(bursts.max(1)).min(MAX_BURST), ..self }
    }

    /// Asks for all the lines at once.
    pub(crate) fn finish(self, isa: Isa) {
        let mut walk = self.spread_over(1);
        while walk.burst_lines > 0 {
            with_token!(isa, |simd| walk.advance(simd));
        }
    }

    /// Asks for the next few lines, if any are left.
    #[inline(always)]
    pub(crate) fn advance<S: Simd>(&mut self, simd: S) {
        if cfg!(target_family = "wasm") {
            // It has no such hint, and the walk alone costs time.
            self.burst_lines = 0;
        }
        let mut next = self.next;
        for _ in 0..self.burst_lines {
            simd.prefetch(std::ptr::without_provenance::<u8>(next));
            next = (next | (CACHE_LINE - 1)) + 1;
            if next >= self.run_end {
                self.runs_left -= 1;
                if self.runs_left == 0 {
                    self.burst_lines = 0;
                    break;
                }
                self.run_end += self.stride_bytes;
                next = self.run_end - self.run_bytes;
            }
        }
        self.next = next;
    }
}
