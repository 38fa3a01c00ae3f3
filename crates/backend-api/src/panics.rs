//! Keeps a panic in a backend or an operator from reaching the caller.

use std::panic::{self, AssertUnwindSafe};

use crate::{Error, ErrorKind, Result};

/// Runs `work`, and turns a panic in it into an [`ErrorKind::Panic`]. The caller must then discard
/// whatever `work` may have left half changed.
#[inline]
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(ErrorKind::Panic, format!("it panicked: {text}")))
    })
}
