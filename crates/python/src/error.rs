//! Which of the exceptions in `unladen/errors.py` each failure raises.

use pyo3::prelude::*;
use unladen::data::write::WriteError;
use unladen::export::pt2::{ImportError, Problem};
use unladen::patch::PatchError;
use unladen::{ErrorKind, export, llm, refit};

macro_rules! exceptions {
    ($($name:ident),+) => {$(pyo3::import_exception!(unladen.errors, $name);)+};
}
exceptions!(
    AlreadyAppliedError,
    DataMismatchError,
    Error,
    ExportError,
    FileChangedError,
    FileError,
    InvalidInputError,
    LimitError,
    MalformedError,
    MissingError,
    PromptTooLongError,
    UnsupportedError,
    UsageError
);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// An exception. It is a type of this crate so that `?` can convert the libraries' errors.
pub(crate) struct Failure(PyErr);

impl Failure {
    pub(crate) fn input(problem: impl ToString) -> Self {
        Self(InvalidInputError::new_err(problem.to_string()))
    }

    pub(crate) fn usage(problem: impl ToString) -> Self {
        Self(UsageError::new_err(problem.to_string()))
    }

    fn of_kind(kind: ErrorKind, message: String) -> Self {
        Self(match kind {
            ErrorKind::Io => FileError::new_err(message),
            ErrorKind::Malformed => MalformedError::new_err(message),
            ErrorKind::FileChanged => FileChangedError::new_err(message),
            ErrorKind::Missing => MissingError::new_err(message),
            ErrorKind::DataMismatch => DataMismatchError::new_err(message),
            ErrorKind::NoSuchMethod | ErrorKind::NeedsSession => UsageError::new_err(message),
            ErrorKind::InvalidInput | ErrorKind::InvalidArgument => {
                InvalidInputError::new_err(message)
            }
            ErrorKind::Unsupported => UnsupportedError::new_err(message),
            ErrorKind::Limit => LimitError::new_err(message),
            _ => Error::new_err(message),
        })
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<unladen::Error> for Failure {
    fn from(error: unladen::Error) -> Self {
        Self::of_kind(error.kind(), error.to_string())
    }
}

impl From<unladen::data::DataError> for Failure {
    fn from(error: unladen::data::DataError) -> Self {
        unladen::Error::from(error).into()
    }
}

impl From<unladen::TensorError> for Failure {
    fn from(error: unladen::TensorError) -> Self {
        unladen::Error::from(error).into()
    }
}

impl From<refit::Error> for Failure {
    fn from(error: refit::Error) -> Self {
        match error {
            refit::Error::Files(cause) => cause.into(),
            refit::Error::Checkpoint(cause) => cause.into(),
            refit::Error::Adapter(cause) => cause.into(),
            other => Self(ExportError::new_err(other.to_string())),
        }
    }
}

impl From<PatchError> for Failure {
    fn from(error: PatchError) -> Self {
        use PatchError::*;
        let message = error.to_string();
        let kind = match error {
            Write(cause) => return cause.into(),
            AlreadyApplied => return Self(AlreadyAppliedError::new_err(message)),
            Open { .. } | ReadBase(_) | ReadPatch(_) => ErrorKind::Io,
            Version(_) => ErrorKind::Unsupported,
            WrongBase { .. } => ErrorKind::DataMismatch,
            _ => ErrorKind::Malformed,
        };
        Self::of_kind(kind, message)
    }
}

impl From<ImportError> for Failure {
    fn from(error: ImportError) -> Self {
        match error.problem {
            Problem::Open(_) => Self::of_kind(ErrorKind::Io, error.to_string()),
            _ => Self(ExportError::new_err(error.to_string())),
        }
    }
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        export::Error::from(error).into()
    }
}

impl From<export::Error> for Failure {
    fn from(error: export::Error) -> Self {
        match error {
            export::Error::Data(cause) => cause.into(),
            export::Error::Io(_)
            | export::Error::Write(WriteError::Io(_) | WriteError::Output { .. }) => {
                Self::of_kind(ErrorKind::Io, error.to_string())
            }
            other => Self(ExportError::new_err(other.to_string())),
        }
    }
}

impl From<llm::Error> for Failure {
    fn from(error: llm::Error) -> Self {
        match error {
            llm::Error::Export(cause) => cause.into(),
            llm::Error::Write(cause) => cause.into(),
            llm::Error::PromptTooLong { .. } => {
                Self(PromptTooLongError::new_err(error.to_string()))
            }
            other => unladen::Error::from(other).into(),
        }
    }
}
