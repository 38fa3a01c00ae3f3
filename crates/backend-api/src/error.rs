//! The error of loading and of running.

use std::fmt;

use unladen_data_map::DataError;
use unladen_tensor::{Limit, LimitError, SourceError, TensorError};

use crate::Missing;

/// The result of loading or of running.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = dyn std::error::Error + Send + Sync;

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
    /// Keys, operators or backends are missing; [`Error::missing`] lists them.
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
    /// One of the [`Limits`](crate::Limits) was reached, which [`Error::limit`] names, or memory
    /// ran out.
    Limit,
    /// The call's [`CancelToken`](crate::CancelToken) was cancelled.
    Cancelled,
    /// An operator or a backend panicked. Other sessions and later calls are not affected.
    Panic,
}

/// A failure, with the place where it happened: the file, the method, the instruction.
pub struct Error(Box<Inner>);

struct Inner {
    kind: ErrorKind,
    cause: Box<Cause>,
    /// Innermost first.
    places: Vec<String>,
}

impl Error {
    /// An error of `kind`, from a message or from another error.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<Box<Cause>>) -> Self {
        Self(Box::new(Inner { kind, cause: cause.into(), places: Vec::new() }))
    }

    /// An [`ErrorKind::InvalidArgument`].
    #[cold]
    pub fn invalid_argument(cause: impl Into<Box<Cause>>) -> Self {
        Self::new(ErrorKind::InvalidArgument, cause)
    }

    /// An [`ErrorKind::Malformed`].
    #[cold]
    pub fn malformed(cause: impl Into<Box<Cause>>) -> Self {
        Self::new(ErrorKind::Malformed, cause)
    }

    /// An [`ErrorKind::Unsupported`].
    #[cold]
    pub fn unsupported(cause: impl Into<Box<Cause>>) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    /// Says where the error happened, ahead of the places that it already names.
    #[cold]
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.places.push(place.to_string());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The typed error that this one was made from, if it is a `T`.
    pub fn downcast_ref<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.0.cause.downcast_ref()
    }

    /// Everything that a method needs and was not given.
    pub fn missing(&self) -> Option<&Missing> {
        self.downcast_ref()
    }

    /// The limit that was passed, if one was.
    pub fn limit(&self) -> Option<Limit> {
        self.downcast_ref().map(LimitError::limit)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.places.iter().rev().try_for_each(|place| write!(f, "{place}: "))?;
        self.0.cause.fmt(f)
    }
}

/// Shows the message, since this is what `unwrap` and a `main` that returns an error print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.source()
    }
}

impl From<TensorError> for Error {
    #[cold]
    fn from(error: TensorError) -> Self {
        let kind = match error {
            TensorError::OutOfMemory { .. } => ErrorKind::Limit,
            TensorError::Inaccessible { .. } | TensorError::Overlapping => ErrorKind::Malformed,
            _ => ErrorKind::InvalidArgument,
        };
        Self::new(kind, error)
    }
}

impl From<SourceError> for Error {
    fn from(error: SourceError) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

impl From<DataError> for Error {
    fn from(error: DataError) -> Self {
        let kind = match error {
            DataError::Limit { file, cause, .. } => return Self::from(cause).within(file),
            DataError::Open(_) => ErrorKind::Io,
            DataError::Changed(_) => ErrorKind::FileChanged,
            DataError::Unsupported { .. } => ErrorKind::Unsupported,
            DataError::MissingKey { .. } => ErrorKind::Missing,
            DataError::WrongLayout { .. }
            | DataError::WrongLength { .. }
            | DataError::NoLayout { .. }
            | DataError::OtherModel { .. }
            | DataError::Conflict { .. } => ErrorKind::DataMismatch,
            DataError::OutOfMemory { .. } => ErrorKind::Limit,
            _ => ErrorKind::Malformed,
        };
        Self::new(kind, error)
    }
}

impl From<LimitError> for Error {
    #[cold]
    fn from(error: LimitError) -> Self {
        Self::new(ErrorKind::Limit, error)
    }
}

impl From<Missing> for Error {
    fn from(missing: Missing) -> Self {
        Self::new(ErrorKind::Missing, missing)
    }
}
