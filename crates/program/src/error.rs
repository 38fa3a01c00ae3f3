use unladen_schema::{FORMAT_VERSION, FormatError};
use unladen_tensor::{SourceError, TensorError};

/// Why a program could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProgramError {
    /// The file could not be read.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// The file was read, and refused.
    #[error("{file}: {fault}")]
    #[non_exhaustive]
    Refused {
        /// The file's name.
        file: String,
        /// What is wrong with it.
        fault: Fault,
    },
}

/// What is wrong with the contents of a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant and fields")]
pub enum Fault {
    /// It is another kind of file.
    #[error("{0}")]
    WrongKind(String),
    #[error("truncated: it needs {needed} bytes, but has only {available}")]
    Truncated { needed: u64, available: u64 },
    #[error(
        "format version {version} is newer than version {FORMAT_VERSION}, the last that this \
         release reads; update unladen"
    )]
    NewerVersion { version: u32 },
    #[error("damaged: {0}")]
    Damaged(String),
    #[error("not supported: {0}")]
    Unsupported(String),
}

impl Fault {
    pub(crate) fn of_format(error: FormatError) -> Self {
        match error {
            FormatError::Truncated { needed, available } => Self::Truncated { needed, available },
            FormatError::Damaged(fault) => Self::Damaged(fault),
            other => Self::WrongKind(other.to_string()),
        }
    }

    pub(crate) fn of_layout(error: TensorError) -> Self {
        Self::Damaged(error.to_string())
    }

    /// Says which part of the program is at fault.
    #[cold]
    pub(crate) fn within(self, place: std::fmt::Arguments<'_>) -> Self {
        match self {
            Self::Damaged(fault) => Self::Damaged(format!("{place}: {fault}")),
            Self::Unsupported(fault) => Self::Unsupported(format!("{place}: {fault}")),
            other => other,
        }
    }
}
