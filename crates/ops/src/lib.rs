//! The stock operators: everything that ExecuTorch exports for a CPU, with PyTorch's semantics.
//!
//! [`register`] adds them to a registry. This crate knows nothing of files or of the interpreter.
//!
//! ```
//! let mut registry = unladen_backend_api::Registry::new();
//! unladen_ops::register(&mut registry);
//! assert!(registry.operator("aten::add.out").is_some());
//! ```

#![forbid(unsafe_code)]

mod convolution;
mod elementwise;
mod evaluate;
mod factory;
mod image;
mod index;
mod lift;
mod linear;
mod llm;
mod norm;
mod prim;
mod quantized;
mod reduce;
mod shape;
mod support;
mod table;

pub use table::register;

/// What unladen's other crates share. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::evaluate::{Value, evaluate};
}
