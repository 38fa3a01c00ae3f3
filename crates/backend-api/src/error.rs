//! The error of loading and of running.

use std::fmt;

use unladen_data_map::DataError;
use unladen_tensor::{ErrorKind, Limit, LimitError, SourceError, TensorError};

use crate::Missing;

/// The result of loading or of running.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = dyn std::error::Error + Send + Sync;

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
        Self::new(error.kind(), error)
    }
}

impl From<SourceError> for Error {
    fn from(error: SourceError) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

impl From<DataError> for Error {
    fn from(error: DataError) -> Self {
        match error {
            DataError::Limit { file, cause, .. } => Self::from(cause).within(file),
            error => Self::new(error.kind(), error),
        }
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
