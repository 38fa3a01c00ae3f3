//! Runs an ExecuTorch program that is nested in another.
//!
//! The blob is a whole `.pte`. Its `forward` is prepared with the caller's weights, registry and
//! budget, and runs on the caller's threads. This crate knows no other backend.
//!
//! ```
//! use unladen_backend_api::Registry;
//! use unladen_backend_executor::ExecutorBackend;
//!
//! let mut registry = Registry::new();
//! registry.add_backend(ExecutorBackend::ID, ExecutorBackend::default());
//! assert_eq!(registry.backend_ids(), ["ExecutorBackend"]);
//! ```

#![forbid(unsafe_code)]

mod backend;
#[cfg(feature = "export")]
mod export;

pub use backend::ExecutorBackend;
#[cfg(feature = "export")]
pub use export::ExecutorPartitioner;
