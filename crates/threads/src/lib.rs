//! Fork-join over a rayon pool that costs well under a microsecond and allocates nothing.
//!
//! A model call is hundreds of short parallel loops with little between them. Handing each to
//! rayon's scheduler would cost more than many of them take, so helpers stay on their pool threads
//! and watch a mailbox, and go to sleep when it stays empty. The calling thread works too and never
//! waits for a helper to arrive, so a pool that is busy or shared slows a loop to serial speed at
//! worst. This crate knows nothing of tensors.
//!
//! ```
//! use unladen_threads::{Chunks, Threads};
//!
//! let mut squares = [0; 10];
//! Threads::new(2).for_each(Chunks::new(&mut squares, 4), |index, chunk| {
//!     for (value, n) in chunk.iter_mut().zip(4 * index..) {
//!         *value = n * n;
//!     }
//! });
//! assert_eq!(squares[9], 81);
//! ```

mod cores;
mod crew;
mod lanes;
mod parts;

use std::fmt;
use std::sync::Arc;

use crew::Crew;
use lanes::Lanes;
pub use parts::{Chunks, Parts};

/// The threads that run a model. Clones share them, and any number of callers may use them at once.
///
/// The default has one thread for each core, or for each fast one where cores differ. Threads start
/// when they are first needed, and sleep when there is no work. If they had started before a fork,
/// the child does all the work itself, as the caller always does in WebAssembly.
#[derive(Clone)]
pub struct Threads {
    crew: Option<Arc<Crew>>,
}

impl Threads {
    /// The most threads that work on one loop; larger counts are lowered to it.
    pub const MAX: usize = 256;

    /// Runs everything on the calling thread.
    pub const fn serial() -> Self {
        Self { crew: None }
    }

    /// Uses `count` threads: the caller's, and the rest from a pool of its own.
    pub fn new(count: usize) -> Self {
        Self::with_helpers(count, Crew::with_own_pool)
    }

    /// Uses as many threads as `pool` has: the caller's, and the rest from `pool`, which gets them
    /// back within a millisecond of their last task.
    pub fn from_pool(pool: Arc<rayon::ThreadPool>) -> Self {
        Self::with_helpers(pool.current_num_threads(), |helpers| Crew::in_pool(helpers, pool))
    }

    fn with_helpers(count: usize, crew: impl FnOnce(usize) -> Crew) -> Self {
        let has_helpers = count > 1 && !cfg!(target_family = "wasm");
        Self { crew: has_helpers.then(|| Arc::new(crew(count.min(Self::MAX) - 1))) }
    }

    /// How many threads may work on one loop, the caller's included.
    pub fn count(&self) -> usize {
        self.crew.as_ref().map_or(1, |crew| crew.helpers() + 1)
    }

    /// Calls `task` with the index and the contents of each of `parts`, and returns when all are
    /// done. A single part runs inline, and a panic in a task resumes on the caller.
    ///
    /// Each thread starts on its own run of neighbouring parts, the same one in every loop, and
    /// then takes what the others have left.
    pub fn for_each<P: Parts>(&self, parts: P, task: impl Fn(usize, P::Part) + Sync) {
        self.for_each_with(parts, &mut [(); 0], |index, part, _| task(index, part));
    }

    /// Like [`for_each`](Self::for_each), and lends each task the running thread's share of
    /// `scratch`, which is `scratch.len() / self.count()` elements long.
    pub fn for_each_with<P: Parts, S: Send>(
        &self,
        parts: P,
        scratch: &mut [S],
        task: impl Fn(usize, P::Part, &mut [S]) + Sync,
    ) {
        self.for_each_init(parts, scratch, |share| share, |index, part, s| task(index, part, s));
    }

    /// Like [`for_each_with`](Self::for_each_with), but each thread that takes part first makes a
    /// value from its share with `init`. Its tasks get that value, and can leave work for the next.
    #[allow(unsafe_code)]
    pub fn for_each_init<'s, P: Parts, S: Send, W>(
        &self,
        parts: P,
        scratch: &'s mut [S],
        init: impl Fn(&'s mut [S]) -> W + Sync,
        task: impl Fn(usize, P::Part, &mut W) + Sync,
    ) {
        let share = scratch.len() / self.count();
        let shares = Chunks::new(&mut scratch[..share * self.count()], share);
        self.run(parts.count(), &|worker, indices| {
            // SAFETY: `run` calls this at most once for each worker.
            let mut state = init(unsafe { shares.chunk(worker) });
            for index in indices {
                // SAFETY: `run` gives out each index below the count once.
                task(index, unsafe { parts.take(index) }, &mut state);
            }
        });
    }

    /// Calls `work` at most once for each worker below `self.count()`, with indices that together
    /// are those below `count`.
    fn run(&self, count: usize, work: &(dyn Fn(usize, &mut dyn Iterator<Item = usize>) + Sync)) {
        match &self.crew {
            Some(crew) if count > 1 => {
                let workers = count.min(self.count());
                let lanes = Lanes::new(count, workers);
                crew.share(workers - 1, &|worker| work(worker, &mut lanes.drain(worker)));
            }
            _ if count > 0 => work(0, &mut (0..count)),
            _ => {}
        }
    }
}

impl Default for Threads {
    fn default() -> Self {
        Self::new(cores::default_count())
    }
}

impl From<usize> for Threads {
    fn from(count: usize) -> Self {
        Self::new(count)
    }
}

impl From<Arc<rayon::ThreadPool>> for Threads {
    fn from(pool: Arc<rayon::ThreadPool>) -> Self {
        Self::from_pool(pool)
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Threads").field(&self.count()).finish()
    }
}
