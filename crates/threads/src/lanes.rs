//! Hands out the indices of one loop.

use std::sync::atomic::{AtomicUsize, Ordering};

/// More workers than this share lanes, which keeps the set small enough for the stack.
const MAX_LANES: usize = 16;

/// A run of indices, on a cache line of its own.
#[repr(align(64))]
struct Lane {
    next: AtomicUsize,
    end: usize,
}

/// One run of indices for each worker. A worker that keeps to the same run in successive loops
/// finds the last loop's results in its own cache.
pub(crate) struct Lanes {
    lanes: [Lane; MAX_LANES],
    used: usize,
}

impl Lanes {
    pub(crate) fn new(count: usize, workers: usize) -> Self {
        let used = workers.clamp(1, MAX_LANES);
        let (len, longer) = (count / used, count % used);
        let start = |lane: usize| lane.min(used) * len + lane.min(longer);
        let lane = |at| Lane { next: AtomicUsize::new(start(at)), end: start(at + 1) };
        Self { lanes: std::array::from_fn(lane), used }
    }

    /// Takes the indices left in `worker`'s lane, then those left in the others.
    pub(crate) fn drain(&self, worker: usize) -> impl Iterator<Item = usize> {
        let (before, from) = self.lanes[..self.used].split_at(worker % self.used);
        from.iter().chain(before).flat_map(|lane| std::iter::from_fn(|| lane.take()))
    }
}

impl Lane {
    fn take(&self) -> Option<usize> {
        // Looking first spares the owner's cache line when nothing is left.
        let open = self.next.load(Ordering::Relaxed) < self.end;
        open.then(|| self.next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < self.end)
    }
}
