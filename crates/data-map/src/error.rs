use unladen_schema::FormatError;
use unladen_tensor::ErrorKind;
use unladen_tensor::{FileChanged, Layout, LimitError, SourceError};

/// Why weights could not be opened, found or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// The file could not be opened.
    #[error(transparent)]
    Open(#[from] SourceError),
    /// The file is of another kind.
    #[error("{file}: {reason}")]
    #[non_exhaustive]
    WrongKind {
        /// The file's name.
        file: String,
        /// What it is instead.
        reason: String,
    },
    /// The file ends before its header says it does.
    #[error(
        "{file} is truncated: it needs {needed} bytes, but has only {available}; \
         copy or download it again"
    )]
    #[non_exhaustive]
    Truncated {
        /// The file's name.
        file: String,
        /// The length that it should have at least.
        needed: u64,
        /// Its length.
        available: u64,
    },
    /// The file contradicts itself.
    #[error("{file} is damaged: {reason}")]
    #[non_exhaustive]
    Damaged {
        /// The file's name.
        file: String,
        /// What is wrong.
        reason: String,
    },
    /// Some of the file's bytes are not those that were written.
    #[error(
        "{file} is damaged: {} do not match their checksum; copy or download it again",
        bytes_of(key.as_deref())
    )]
    #[non_exhaustive]
    WrongChecksum {
        /// The file's name.
        file: String,
        /// What the bytes belong to, if that has a name.
        key: Option<String>,
    },
    /// The file changed under its mapping.
    #[error(transparent)]
    Changed(#[from] FileChanged),
    /// The file is sound, but uses something that is not implemented, such as a newer format.
    #[error("{file}: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// The file's name.
        file: String,
        /// What it uses.
        reason: String,
    },
    /// The file asks for more than a limit allows.
    #[error("{file}: {cause}")]
    #[non_exhaustive]
    Limit {
        /// The file's name.
        file: String,
        /// The limit, and what passed it.
        cause: LimitError,
    },
    /// No map has the key.
    #[error("the key `{key}` is missing; {}", searched_in(searched))]
    #[non_exhaustive]
    MissingKey {
        /// The key.
        key: String,
        /// The files in which it was sought.
        searched: Vec<String>,
    },
    /// An entry has another type, shape or dim order than its user.
    #[error(
        "`{key}` in {file} is {found}, but the program needs {expected}; \
         use weights that were made for this program"
    )]
    #[non_exhaustive]
    WrongLayout {
        /// The key.
        key: String,
        /// The file's name.
        file: String,
        /// The layout that is needed.
        expected: Box<Layout>,
        /// The entry's layout.
        found: Box<Layout>,
    },
    /// An entry has another length than its user.
    #[error("`{key}` in {file} has {found} bytes, but its tensor needs {expected}")]
    #[non_exhaustive]
    WrongLength {
        /// The key.
        key: String,
        /// The file's name.
        file: String,
        /// The bytes that are needed.
        expected: usize,
        /// The bytes that the entry has.
        found: usize,
    },
    /// An entry was asked for as a tensor, but has no layout.
    #[error("`{key}` in {file} is plain bytes; only its program knows its type and shape")]
    #[non_exhaustive]
    NoLayout {
        /// The key.
        key: String,
        /// The file's name.
        file: String,
    },
    /// Two maps of a merge disagree about a key.
    #[error(
        "the key `{key}` is in both {first} and {second}, with different {difference}; \
         leave one file out, or give one as an overlay"
    )]
    #[non_exhaustive]
    Conflict {
        /// The key.
        key: String,
        /// The file that was given first.
        first: String,
        /// The other file.
        second: String,
        /// What differs.
        difference: &'static str,
    },
    /// A file was written for another model, and has other weights than the program's own.
    #[error(
        "{file} was written for another model than {program}, which was exported with another \
         `{key}`; use the program that was exported with it, or refit this one"
    )]
    #[non_exhaustive]
    OtherModel {
        /// The file's name.
        file: String,
        /// The program's name.
        program: String,
        /// One of the weights that differ.
        key: String,
    },
    /// There was no room for a copy of misaligned bytes.
    #[error("out of memory for an aligned copy of `{key}`, which has {len} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The key.
        key: String,
        /// The entry's length.
        len: usize,
    },
}

impl DataError {
    /// What went wrong, in terms that a caller can act on.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Open(_) => ErrorKind::Io,
            Self::WrongKind { .. }
            | Self::Truncated { .. }
            | Self::Damaged { .. }
            | Self::WrongChecksum { .. } => ErrorKind::Malformed,
            Self::Changed(_) => ErrorKind::FileChanged,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::Limit { .. } | Self::OutOfMemory { .. } => ErrorKind::Limit,
            Self::MissingKey { .. } => ErrorKind::Missing,
            Self::WrongLayout { .. }
            | Self::WrongLength { .. }
            | Self::NoLayout { .. }
            | Self::Conflict { .. }
            | Self::OtherModel { .. } => ErrorKind::DataMismatch,
        }
    }
}

impl DataError {
    pub(crate) fn format(file: &str, error: FormatError) -> Self {
        let file = file.into();
        match error {
            FormatError::Truncated { needed, available } => {
                Self::Truncated { file, needed, available }
            }
            FormatError::Damaged(reason) => Self::Damaged { file, reason },
            other => Self::WrongKind { file, reason: other.to_string() },
        }
    }

    pub(crate) fn limit(file: &str) -> impl FnOnce(LimitError) -> Self {
        move |cause| Self::Limit { file: file.into(), cause }
    }

    /// Says that `file` contradicts itself, for a map of your own.
    pub fn damaged(file: &str, reason: impl ToString) -> Self {
        Self::Damaged { file: file.into(), reason: reason.to_string() }
    }

    #[doc(hidden)]
    pub fn other_model(file: &str, program: &str, key: &str) -> Self {
        Self::OtherModel { file: file.into(), program: program.into(), key: key.into() }
    }

    pub(crate) fn unsupported(file: &str, reason: String) -> Self {
        Self::Unsupported { file: file.into(), reason }
    }
}

fn bytes_of(key: Option<&str>) -> String {
    match key {
        Some(key) => format!("the bytes of `{key}`"),
        None => "some of its bytes".into(),
    }
}

fn searched_in(files: &[String]) -> String {
    match files {
        [] => "no data file was given".into(),
        _ => format!("searched {}", files.join(", ")),
    }
}
