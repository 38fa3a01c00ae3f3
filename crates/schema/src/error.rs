use crate::FileKind;

/// Why bytes are not the container that was expected. The caller adds the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The bytes are some other kind of file.
    #[error("expected {expected}, but this is {found}{}", found.advice())]
    WrongKind {
        /// What was asked for.
        expected: FileKind,
        /// What the bytes look like.
        found: FileKind,
    },
    /// The bytes end before the header says they do.
    #[error("truncated: it needs {needed} bytes, but has only {available}")]
    Truncated {
        /// The least length that the header implies.
        needed: u64,
        /// The actual length.
        available: u64,
    },
    /// The header or the flatbuffer contradicts itself.
    #[error("damaged: {0}")]
    Damaged(String),
    /// The flatbuffer has more tables than the caller allows.
    #[error("it has too many tables")]
    TooManyTables,
}
