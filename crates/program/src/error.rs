use unladen_schema::{FORMAT_VERSION, FormatError};
use unladen_tensor::ErrorKind;
use unladen_tensor::{LimitError, SourceError, TensorError};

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

impl ProgramError {
    /// What went wrong, in terms that a caller can act on.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Source(_) => ErrorKind::Io,
            Self::Refused { fault, .. } => fault.kind(),
        }
    }
}

/// What is wrong with the contents of a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// It is another kind of file.
    #[error("{0}")]
    WrongKind(String),
    /// It ends before its header says it does.
    #[error("truncated: it needs {needed} bytes, but has only {available}")]
    #[non_exhaustive]
    Truncated {
        /// The length that it should have at least.
        needed: u64,
        /// Its length.
        available: u64,
    },
    /// Its format is newer than this release.
    #[error(
        "format version {version} is newer than version {FORMAT_VERSION}, the last that this \
         release reads; update unladen"
    )]
    #[non_exhaustive]
    NewerVersion {
        /// Its version.
        version: u32,
    },
    /// It contradicts itself.
    #[error("damaged: {0}")]
    Damaged(String),
    /// It is sound, but uses something that is not implemented.
    #[error("not supported: {0}")]
    Unsupported(String),
    /// It asks for more than a limit allows.
    #[error(transparent)]
    Limit(#[from] LimitError),
}

impl Fault {
    /// What went wrong, in terms that a caller can act on.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::WrongKind(_) | Self::Truncated { .. } | Self::Damaged(_) => ErrorKind::Malformed,
            Self::NewerVersion { .. } | Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::Limit(_) => ErrorKind::Limit,
        }
    }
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
