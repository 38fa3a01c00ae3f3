//! Runs ExecuTorch programs (`.pte`) straight from their weight files (`.ptd`).
//!
//! Weights are mapped and read in place, so loading takes milliseconds, and all methods, threads
//! and processes share one copy. This crate joins the runtime to the stock operators and backends,
//! and has no logic of its own.
//!
//! ```
//! use unladen::{Module, TensorView};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! let module = Module::builder("digits.pte").data("digits.ptd").open()?;
//! let pixels = [0.0_f32; 64];
//! let outputs = module.method("forward")?.run([TensorView::new(&pixels, [1, 1, 8, 8])?])?;
//! let scores: &[f32] = outputs[0].as_slice()?;
//! assert_eq!(scores.len(), 10);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `export` | The module `export` |
//! | `weights` | The module `weights`, and `ModuleBuilder::open_checked` |
//! | `patch` | The module `patch` |
//! | `llm` | The module `llm`, which generates text; with `export`, it exports checkpoints too |
//! | `export`, `llm` and `weights` together | The module `refit` |
//! | `constrain` | `llm::Constraint`, for replies that follow a JSON schema or a regular expression |
//! | `serve` | The module `serve`, a server of OpenAI's protocol |
//! | `download` | Fetching those checkpoints from Hugging Face |
//! | `ndarray` | `TryFrom` between tensors and the arrays of `ndarray` 0.17 |
//! | `cli`, the default | The `unladen` command, and all other features but `ndarray` |

#![cfg_attr(not(feature = "cli"), forbid(unsafe_code))]

// The command uses this crate as any other program would.
#[cfg(feature = "cli")]
extern crate self as unladen;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "export")]
pub mod export;
mod module;
#[cfg(all(feature = "export", feature = "llm", feature = "weights"))]
pub mod refit;

pub use module::{Module, ModuleBuilder, stock_registry};
/// The traits that add an operator or a backend.
pub use unladen_backend_api as backend;
pub use unladen_backend_api::{
    CancelToken, Error, ErrorKind, Limit, LimitError, Limits, Missing, Registry, Result, Settings,
    Threads,
};
/// Named weights from files and from memory.
pub use unladen_data_map as data;
/// Language models and their adapters.
#[cfg(feature = "llm")]
pub use unladen_llm as llm;
/// Applies the patches that `unladen diff --patch` writes.
#[cfg(feature = "patch")]
pub use unladen_patch as patch;
pub use unladen_program::{Fault, Program, ProgramError};
pub use unladen_runtime::{
    Batch, CallOptions, MemoryUse, Method, Model, OutputBuffer, Outputs, Port, PortKind, Session,
    Signature, StateTensor,
};
/// Serves a language model and its adapters over HTTP.
#[cfg(feature = "serve")]
pub use unladen_serve as serve;
pub use unladen_tensor::{
    Bytes, DimOrder, Element, FileChanged, Layout, MAX_RANK, OpenSource, ScalarType, Shape, Source,
    SourceError, Tensor, TensorError, TensorMut, TensorView, bf16, f16,
};
/// Tools for finished programs and weight files.
#[cfg(feature = "weights")]
pub use unladen_weights as weights;
