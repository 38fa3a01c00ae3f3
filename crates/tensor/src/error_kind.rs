//! The kinds of failure, which the errors of every crate above this one share.

/// What went wrong, in terms that a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be opened or read.
    Io,
    /// A file is damaged, cut short, or of another kind.
    Malformed,
    /// A mapped file was written to or cut while it was open.
    FileChanged,
    /// Keys, operators or backends are missing; `Error::missing` lists them.
    Missing,
    /// The weights do not fit the program or were made for another, or two data files disagree.
    DataMismatch,
    /// The program has no method of that name.
    NoSuchMethod,
    /// The method keeps state between calls, so it runs only in a session.
    NeedsSession,
    /// The caller's inputs do not fit the method's signature.
    InvalidInput,
    /// An operator or a delegate refused its arguments, such as an index out of range.
    InvalidArgument,
    /// The file is sound, but asks for something that is not implemented.
    Unsupported,
    /// One of the [`Limits`](crate::Limits) was reached, which `Error::limit` names, or memory
    /// ran out.
    Limit,
    /// The call's `CancelToken` was cancelled.
    Cancelled,
    /// An operator or a backend panicked. Other sessions and later calls are not affected.
    Panic,
}
