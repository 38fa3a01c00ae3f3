//! The simd kernels.
