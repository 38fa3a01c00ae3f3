//! Why a patch was not applied.

use std::io;
use std::path::PathBuf;

use unladen_data_map::write::WriteError;

use crate::Fingerprint;

/// Why a patch was not applied.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PatchError {
    /// The base or the patch cannot be opened.
    #[error("cannot open {}: {cause}", path.display())]
    #[non_exhaustive]
    Open {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// Reading the base failed.
    #[error("cannot read the base: {0}")]
    ReadBase(io::Error),
    /// Reading the patch failed.
    #[error("cannot read the patch: {0}")]
    ReadPatch(io::Error),
    /// The result cannot be written or put in place.
    #[error(transparent)]
    Write(#[from] WriteError),
    /// What was given as the patch is a file of the kind that the text describes.
    #[error("it is {0}, not a patch")]
    WrongKind(String),
    /// The patch has this version of the format, which a later release wrote.
    #[error("the patch has version {0} of the format; update unladen to apply it")]
    Version(u32),
    /// The patch ends early.
    #[error("the patch is cut short; download it again")]
    Truncated,
    /// The patch contradicts its checksums or itself.
    #[error("the patch is damaged: {0}; download it again")]
    Damaged(&'static str),
    /// The base is not the file that the patch was made from.
    #[error("the patch is for a base of {expected}, but this one has {found}")]
    #[non_exhaustive]
    WrongBase {
        /// The base that the patch names.
        expected: Fingerprint,
        /// The one that it was given.
        found: Fingerprint,
    },
    /// The base is the patch's result, so there is nothing left to do.
    #[error("the base is this patch's result already")]
    AlreadyApplied,
    /// The patch is intact, and still did not give the result that it names.
    #[error("the result is not the one that the patch names; did the base change meanwhile?")]
    WrongResult,
}
