//! The C library, whose header is generated from this crate. `docs/c.md` is its manual.
//!
//! It converts arguments, results and errors, and has no logic of its own.
//!
//! # Safety
//! Every function has the same contract, which the header states: a pointer is null or points to
//! what its type and its count say, and a handle is not used once it is freed.

#![allow(unsafe_code, reason = "it is a C interface")]
#![allow(unreachable_pub, reason = "cbindgen reads only public items")]
#![allow(clippy::missing_safety_doc, reason = "the contract above is that of every function")]

mod cancel;
pub mod dtype;
mod generate;
mod llm;
mod module;
mod pointers;
mod request;
mod session;
mod signature;
mod source;
mod status;
mod tensor;
mod warnings;

use std::ffi::c_char;

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn unladen_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
