use unladen_schema::FormatError;
use unladen_tensor::{Layout, SourceError};

/// Why weights could not be opened, found or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum DataError {
    /// The file could not be opened.
    #[error(transparent)]
    Open(#[from] SourceError),
    /// The file is of another kind.
    #[error("{file}: {reason}")]
    WrongKind { file: String, reason: String },
    /// The file ends before its header says it does.
    #[error(
        "{file} is truncated: it needs {needed} bytes, but has only {available}; \
         copy or download it again"
    )]
    Truncated { file: String, needed: u64, available: u64 },
    /// The file contradicts itself.
    #[error("{file} is damaged: {reason}")]
    Damaged { file: String, reason: String },
    /// The file is sound, but uses something that is not implemented, such as a newer format.
    #[error("{file}: {reason}")]
    Unsupported { file: String, reason: String },
    /// No map has the key.
    #[error("the key `{key}` is missing; {}", searched_in(searched))]
    MissingKey { key: String, searched: Vec<String> },
    /// An entry has another type, shape or dim order than its user.
    #[error(
        "`{key}` in {file} is {found}, but the program needs {expected}; \
         use weights that were made for this program"
    )]
    WrongLayout { key: String, file: String, expected: Box<Layout>, found: Box<Layout> },
    /// An entry has another length than its user.
    #[error("`{key}` in {file} has {found} bytes, but its tensor needs {expected}")]
    WrongLength { key: String, file: String, expected: usize, found: usize },
    /// Two maps of a merge disagree about a key.
    #[error(
        "the key `{key}` is in both {first} and {second}, with different {difference}; \
         leave one file out, or give one as an overlay"
    )]
    Conflict { key: String, first: String, second: String, difference: &'static str },
    /// There was no room for a copy of misaligned bytes.
    #[error("out of memory for an aligned copy of `{key}`, which has {len} bytes")]
    OutOfMemory { key: String, len: usize },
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

    pub(crate) fn damaged(file: &str, reason: impl ToString) -> Self {
        Self::Damaged { file: file.into(), reason: reason.to_string() }
    }

    pub(crate) fn unsupported(file: &str, reason: String) -> Self {
        Self::Unsupported { file: file.into(), reason }
    }
}

fn searched_in(files: &[String]) -> String {
    match files {
        [] => "no data file was given".into(),
        _ => format!("searched {}", files.join(", ")),
    }
}
