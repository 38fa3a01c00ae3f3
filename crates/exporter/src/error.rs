//! Why an export or a refit was refused.

use std::io;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an export or a refit was refused or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A graph is inconsistent, or an operator was given arguments that do not fit it.
    #[error(transparent)]
    Graph(#[from] crate::graph::GraphError),
    /// A constant's bytes, shape or derivation do not fit together.
    #[error("{0}")]
    Constant(String),
    /// A backend could not lower a partition that it had accepted.
    #[error("{backend} cannot lower a partition: {problem}")]
    Lowering {
        /// The backend's id.
        backend: String,
        /// What went wrong.
        problem: String,
    },
    /// A constant had to be held whole, and there was no room for it.
    #[error("cannot allocate {bytes} bytes to evaluate a constant")]
    OutOfMemory {
        /// Its size.
        bytes: usize,
    },
    /// A shape or layout is invalid.
    #[error(transparent)]
    Tensor(#[from] unladen_tensor::TensorError),
    /// A sink refused bytes.
    #[error(transparent)]
    Io(#[from] io::Error),
}
