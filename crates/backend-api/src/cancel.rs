//! Stopping a call from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, ErrorKind, Result};

/// Stops the calls that were given it. Clones share it, so any thread can hold one.
///
/// A token stays cancelled, which makes it safe to cancel a call that has not yet begun. Use a new
/// one for each request.
#[derive(Clone, Debug)]
pub struct CancelToken {
    flag: Option<Arc<AtomicBool>>,
    poll: Option<fn() -> bool>,
}

/// The token of every call that has none of the caller's.
pub(crate) static NEVER: CancelToken = CancelToken { flag: None, poll: None };

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self { flag: Some(Arc::default()), poll: None }
    }

    /// A token that also counts as cancelled whenever `poll` says so. The calling thread asks before
    /// each step, which lets an interpreter attend to its signals.
    #[doc(hidden)]
    pub fn polling(poll: fn() -> bool) -> Self {
        Self { poll: Some(poll), ..Self::new() }
    }

    /// Makes calls fail with [`ErrorKind::Cancelled`] before their next step. This does not wait.
    pub fn cancel(&self) {
        if let Some(flag) = &self.flag {
            flag.store(true, Ordering::Relaxed);
        }
    }

    /// Whether it was cancelled.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.flag.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
            || self.poll.is_some_and(|poll| poll())
    }

    /// Fails if it was cancelled. A delegate that takes long calls this between its steps.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.is_cancelled() {
            true => Err(Error::new(ErrorKind::Cancelled, "the call was cancelled")),
            false => Ok(()),
        }
    }
}

impl Default for CancelToken {
    fn default() -> Self {
        Self::new()
    }
}
