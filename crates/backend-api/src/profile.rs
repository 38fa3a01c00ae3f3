//! The time of each step of a call.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How much a step computes and moves, from which its rates follow. Zero stands for unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// Arithmetic operations; a multiply-add is two.
    pub operations: u64,
    /// Bytes read and written.
    pub bytes: u64,
}

impl Work {
    /// So many operations on so many bytes.
    pub fn new(operations: u64, bytes: u64) -> Self {
        Self { operations, bytes }
    }
}

/// One step: an instruction, or a node inside a delegate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileEvent {
    /// The operator, backend or node.
    pub name: String,
    /// Its shapes.
    pub detail: String,
    /// When it began.
    pub start: Instant,
    /// How long it took, the steps inside it included.
    pub duration: Duration,
    /// What it did.
    pub work: Work,
}

/// The steps of the calls made so far.
#[derive(Debug, Default)]
pub struct Profile {
    events: Mutex<Vec<ProfileEvent>>,
}

impl Profile {
    /// Records a step that began at `start` and ends now. `describe` gives its name and its shapes,
    /// after the clock has stopped.
    pub fn record(&self, start: Instant, work: Work, describe: impl FnOnce() -> (String, String)) {
        let duration = start.elapsed();
        let (name, detail) = describe();
        let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        events.push(ProfileEvent { name, detail, start, duration, work });
    }

    /// The steps, in the order in which they ended.
    pub fn into_events(self) -> Vec<ProfileEvent> {
        self.events.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
