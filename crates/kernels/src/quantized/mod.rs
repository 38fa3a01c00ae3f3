//! The quantized kernels.
