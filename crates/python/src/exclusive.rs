//! State that one caller uses at a time, and that can be closed.

use std::sync::{Mutex, MutexGuard, TryLockError};

use crate::error::{Failure, Result};

pub(crate) struct Exclusive<T> {
    /// What errors call it.
    name: &'static str,
    value: Mutex<Option<T>>,
}

impl<T> Exclusive<T> {
    pub(crate) fn new(name: &'static str, value: T) -> Self {
        Self { name, value: Mutex::new(Some(value)) }
    }

    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        match self.claim()?.as_mut() {
            Some(value) => work(value),
            None => Err(Failure::usage(format!("the {} is closed", self.name))),
        }
    }

    pub(crate) fn close(&self) -> Result<()> {
        *self.claim()? = None;
        Ok(())
    }

    /// Waiting would hang: the other caller needs the GIL to finish, or is below a signal handler.
    fn claim(&self) -> Result<MutexGuard<'_, Option<T>>> {
        match self.value.try_lock() {
            Ok(guard) => Ok(guard),
            Err(TryLockError::Poisoned(error)) => Ok(error.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Failure::usage(format!(
                "the {} is in the middle of another call; give each thread its own",
                self.name
            ))),
        }
    }
}
