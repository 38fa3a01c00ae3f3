//! How a failure or a panic reaches the caller.

use std::ffi::{CString, c_char};
use std::ptr;

use unladen::backend::internal::contain_panic;
use unladen::{Error, ErrorKind, Result};

use crate::pointers::{c_string, free};

/// What went wrong. Later versions may add kinds.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum UnladenKind {
    /// Nothing: the status is null.
    Ok,
    /// A file could not be opened or read.
    Io,
    /// A file is damaged, cut short, or of another kind.
    Malformed,
    /// A mapped file was written to or cut while it was open.
    FileChanged,
    /// Weights, operators, backends or a tokenizer are missing.
    Missing,
    /// Weights, an overlay or an adapter do not fit the program.
    DataMismatch,
    /// The program has no such method.
    NoSuchMethod,
    /// An argument is null or out of range, or the inputs do not fit the method's signature.
    InvalidInput,
    /// An operator refused the inputs' values, such as an index out of range.
    InvalidArgument,
    /// A file is sound, but asks for something that is not implemented.
    Unsupported,
    /// A limit was reached, or memory ran out.
    Limit,
    /// The call's token was cancelled.
    Cancelled,
    /// A bug in the library. Later calls are not affected.
    Internal,
}

/// A failure.
pub struct UnladenStatus {
    kind: UnladenKind,
    message: CString,
}

/// Null if `work` succeeds. No panic gets past this.
pub(crate) fn status(work: impl FnOnce() -> Result<()>) -> *mut UnladenStatus {
    let Err(error) = contain_panic(work) else { return ptr::null_mut() };
    let kind = match error.kind() {
        ErrorKind::Io => UnladenKind::Io,
        ErrorKind::Malformed => UnladenKind::Malformed,
        ErrorKind::FileChanged => UnladenKind::FileChanged,
        ErrorKind::Missing => UnladenKind::Missing,
        ErrorKind::DataMismatch => UnladenKind::DataMismatch,
        ErrorKind::NoSuchMethod => UnladenKind::NoSuchMethod,
        ErrorKind::InvalidInput => UnladenKind::InvalidInput,
        ErrorKind::InvalidArgument => UnladenKind::InvalidArgument,
        ErrorKind::Unsupported => UnladenKind::Unsupported,
        ErrorKind::Limit => UnladenKind::Limit,
        ErrorKind::Cancelled => UnladenKind::Cancelled,
        _ => UnladenKind::Internal,
    };
    Box::into_raw(Box::new(UnladenStatus { kind, message: c_string(&error.to_string()) }))
}

pub(crate) fn refuse(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, problem.into())
}

#[unsafe(no_mangle)]
pub extern "C" fn unladen_status_kind(status: Option<&UnladenStatus>) -> UnladenKind {
    status.map_or(UnladenKind::Ok, |status| status.kind)
}

/// Says what went wrong, and where. The text lives as long as the status, and is empty for null.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_status_message(status: Option<&UnladenStatus>) -> *const c_char {
    status.map_or(c"".as_ptr(), |status| status.message.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn unladen_status_free(status: Option<Box<UnladenStatus>>) {
    free(status);
}
