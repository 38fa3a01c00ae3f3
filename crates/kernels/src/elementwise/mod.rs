//! The elementwise kernels.
