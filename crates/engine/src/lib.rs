//! Fuses, plans and runs graphs on `unladen-kernels`. It is internal to unladen, and may change in
//! any release.
//!
//! A backend's blob or a stock operator becomes a [`Fragment`]. The [`Engine`] splices the
//! fragments of neighbouring instructions into one graph, rewrites it, and prepares a kernel for
//! each node. Each caller then plans steps and memory for the shapes that it meets. This crate
//! knows no file format, and nothing of the interpreter.
//!
//! | To add | Start in |
//! |---|---|
//! | A node | `graph/node.rs`, with its shape in `graph/shape.rs` and its kernel in `float` or `quantized` |
//! | A fusion of a pattern of nodes | `rewrite/patterns.rs` |
//! | A fusion that depends on the shapes of a call | `plan/elementwise.rs` or `plan/attention.rs` |
//!
//! ```
//! let mut registry = unladen_backend_api::Registry::new();
//! registry.set_compiler(unladen_engine::Engine);
//! assert!(registry.compiler().is_some());
//! ```

#![forbid(unsafe_code)]

mod compile;
mod compiled;
mod float;
mod fragment;
#[allow(missing_docs, reason = "what a name does not say is documented")]
pub mod graph;
mod instance;
mod kernel;
mod options;
mod plan;
mod profile;
mod quantized;
mod rewrite;
mod run;
mod splice;
mod stacking;

pub use compile::Engine;
pub use fragment::{Fragment, Weights};
pub use options::Options;
pub use quantized::signature;
