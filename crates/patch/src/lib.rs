//! Applies compressed, lossless differences between files of weights.
//!
//! A patch turns one file, its *base*, into another, its *result*, byte for byte. It names both by
//! their SHA-256, and is refused on any other base. Applying one streams, in about a MiB of memory.
//! `unladen diff --patch` writes patches. This crate knows nothing of programs, and has no C code.
//!
//! ```no_run
//! // The weights are replaced only once all of the result has been verified.
//! unladen_patch::apply("model.ptd", "v2.patch", "model.ptd")?;
//! # Ok::<(), unladen_patch::PatchError>(())
//! ```
//!
//! [`Patch`] does the same for streams, such as a download in progress.

#![forbid(unsafe_code)]

mod error;
mod files;
mod format;
mod hashing;
mod planes;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use error::PatchError;
pub use files::apply;
pub use format::Fingerprint;
pub use read::Patch;

/// What unladen's other crates share. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::write::{Pair, write};
}
