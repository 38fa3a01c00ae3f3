//! SIMD and threaded maths on slices.
//!
//! This crate is internal to unladen: its interface may change in any release. It knows nothing
//! of formats or graphs. Kernels read weights in the layout in which files store them, allocate
//! nothing but one buffer for each thread, and never touch memory outside the slices that they are
//! given. Callers check sizes that come from a file first: a slice of the wrong length is a bug
//! here, and panics.

pub mod attention;
pub mod conv;
pub mod delta_rule;
pub mod elementwise;
pub mod gemm;
pub mod pool;
pub mod quantized;
pub mod rows;
pub mod simd;
pub mod split;
pub mod strided;
#[cfg(test)]
mod testing;
