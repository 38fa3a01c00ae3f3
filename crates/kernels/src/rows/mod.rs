//! The rows kernels.
