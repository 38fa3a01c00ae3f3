//! Turns the library's errors into JavaScript's.

use unladen::{Error, ErrorKind};
use wasm_bindgen::prelude::*;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[wasm_bindgen(raw_module = "../js/error.js")]
extern "C" {
    type UnladenError;

    #[wasm_bindgen(constructor)]
    fn new(kind: &str, message: &str) -> UnladenError;
}

/// An error that is thrown as an `UnladenError`.
pub(crate) struct Failure(Error);

impl Failure {
    pub(crate) fn new(kind: ErrorKind, problem: String) -> Self {
        Self(Error::new(kind, problem))
    }

    pub(crate) fn input(problem: String) -> Self {
        Self::new(ErrorKind::InvalidInput, problem)
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl From<Failure> for JsValue {
    fn from(Failure(error): Failure) -> Self {
        let kind = match error.kind() {
            ErrorKind::Io | ErrorKind::FileChanged => "io",
            ErrorKind::Malformed => "malformed",
            ErrorKind::Missing => "missing",
            ErrorKind::DataMismatch => "data-mismatch",
            ErrorKind::NoSuchMethod => "no-such-method",
            ErrorKind::NeedsSession => "needs-session",
            ErrorKind::InvalidInput | ErrorKind::InvalidArgument => "invalid-input",
            ErrorKind::Unsupported => "unsupported",
            ErrorKind::Limit => "limit",
            _ => "panic",
        };
        UnladenError::new(kind, &error.to_string()).into()
    }
}
