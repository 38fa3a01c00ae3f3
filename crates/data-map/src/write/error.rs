use std::io;
use std::path::PathBuf;

/// Why a file could not be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// Writing to an open file failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// An output could not be created or put in place.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Output {
        /// The output.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// An output would replace a file that is still needed.
    #[error("{} is an input and would be lost; choose another output", path.display())]
    #[non_exhaustive]
    OverwritesInput {
        /// The output.
        path: PathBuf,
    },
    /// An output would replace a file of another kind, such as a program a data file.
    #[error("{} is {found} and would be lost; choose another output", path.display())]
    #[non_exhaustive]
    OverwritesOtherKind {
        /// The output.
        path: PathBuf,
        /// What is there now, in words.
        found: String,
    },
    /// An output would replace weights with a part of them, while their program still needs all.
    #[error(
        "{} has {old} weights, and all but {new} would be lost; choose another output",
        path.display()
    )]
    #[non_exhaustive]
    OverwritesWithPart {
        /// The output.
        path: PathBuf,
        /// How many weights are there now.
        old: usize,
        /// How many of them the output has.
        new: usize,
    },
    /// An input was written to while outputs were made from it.
    #[error("{} changed while it was being read, so nothing was written", path.display())]
    #[non_exhaustive]
    InputChanged {
        /// The input.
        path: PathBuf,
    },
    /// Two outputs have one path.
    #[error("{} is named as two different outputs; give each a path of its own", path.display())]
    #[non_exhaustive]
    DuplicateOutput {
        /// The path.
        path: PathBuf,
    },
    /// A `[GLOB=]FILE` makes no sense.
    #[error("cannot send weights to `{route}`: {reason}")]
    #[non_exhaustive]
    Route {
        /// The route, as it is written.
        route: String,
        /// What is wrong.
        reason: String,
    },
    /// The format cannot hold an entry.
    #[error("cannot store `{key}`: {reason}")]
    #[non_exhaustive]
    Entry {
        /// The key.
        key: String,
        /// Why not.
        reason: String,
    },
    /// More or longer keys were inserted than the writer was told of.
    #[error("the file's index needs {needed} bytes, but only {reserved} were reserved")]
    #[non_exhaustive]
    IndexOverflow {
        /// The index's length.
        needed: usize,
        /// The room that was left for it.
        reserved: u64,
    },
}

impl WriteError {
    /// A failure to write the file at `path`.
    pub fn output(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        /// What a write reports if its bytes are mapped from past the end of a file.
        const EFAULT: i32 = 14;
        let cause = match cause.raw_os_error() {
            Some(EFAULT) if cfg!(unix) => {
                io::Error::other("an input was cut short while it was being read")
            }
            _ => cause,
        };
        Self::Output { path: path.into(), cause }
    }

    /// Says which output a failed write was to.
    pub fn naming(self, path: impl Into<PathBuf>) -> Self {
        match self {
            Self::Io(cause) => Self::output(path, cause),
            other => other,
        }
    }

    /// The refusal of the entry under `key`.
    pub fn entry(key: &str, reason: impl ToString) -> Self {
        Self::Entry { key: key.into(), reason: reason.to_string() }
    }
}
