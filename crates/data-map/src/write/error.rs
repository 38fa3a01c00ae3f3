use std::io;
use std::path::PathBuf;

/// Why a file could not be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum WriteError {
    /// Writing to an open file failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// An output could not be created or put in place.
    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
    /// An output would replace a file that is still needed.
    #[error("{} is an input and would be lost; choose another output", path.display())]
    OverwritesInput { path: PathBuf },
    /// Two outputs have one path.
    #[error("{} is named as two different outputs; give each a path of its own", path.display())]
    DuplicateOutput { path: PathBuf },
    /// A `[GLOB=]FILE` makes no sense.
    #[error("cannot send weights to `{route}`: {reason}")]
    Route { route: String, reason: String },
    /// The format cannot hold an entry.
    #[error("cannot store `{key}`: {reason}")]
    Entry { key: String, reason: String },
    /// More or longer keys were inserted than the writer was told of.
    #[error("the file's index needs {needed} bytes, but only {reserved} were reserved")]
    IndexOverflow { needed: usize, reserved: u64 },
}

impl WriteError {
    pub(super) fn entry(key: &str, reason: impl ToString) -> Self {
        Self::Entry { key: key.into(), reason: reason.to_string() }
    }
}
