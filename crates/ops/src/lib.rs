//! The stock operators: everything that ExecuTorch exports for a CPU, with PyTorch's semantics.
//!
//! [`register`] adds them to a registry, and [`evaluate`] runs one on owned tensors. This crate
//! knows nothing of files or of the interpreter.
//!
//! ```
//! use unladen_ops::{Value, evaluate};
//! use unladen_tensor::{Layout, ScalarType, Tensor};
//! use unladen_threads::Threads;
//!
//! let column = Value::Tensor(Tensor::new(vec![1_i64, 2], [2, 1])?);
//! let row = Value::Tensor(Tensor::new(vec![0.5_f32, 4.0], [2])?);
//! let result = Layout::new(ScalarType::F32, [2, 2])?;
//! let outputs = evaluate("aten::mul.out", &[column, row], &[result], &Threads::serial())?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [0.5, 4.0, 1.0, 8.0]);
//! # Ok::<(), unladen_backend_api::Error>(())
//! ```
//!
//! # Adding an operator
//!
//! Write a function of a `Call`, and add a row to the `OPERATORS` of its file. The function checks
//! its arguments, gives each output its shape, and computes on row-major slices of `i64`, `f32`,
//! `f64` or complex `f64`. The `Call` borrows those where it can, and otherwise converts from and
//! to any dtype and dim order.

#![forbid(unsafe_code)]

mod convolution;
mod elementwise;
mod evaluate;
mod factory;
mod image;
mod index;
mod linear;
mod llm;
mod norm;
mod prim;
mod quantized;
mod reduce;
mod shape;
mod support;
mod table;

pub use evaluate::{Value, evaluate};
pub use table::register;
