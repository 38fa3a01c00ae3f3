//! The strided kernels.
