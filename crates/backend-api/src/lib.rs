//! The traits that add an operator or a backend to unladen.
//!
//! An [`Operator`] runs one instruction. A [`Backend`] turns a blob that only it understands into
//! a [`Delegate`], and gets its weights through the [`InitContext`]. A [`Registry`] holds both by
//! name. This crate knows no particular operator or backend, and nothing of the interpreter.
//!
//! ```
//! use unladen_backend_api::{Args, FnOperator, Parameters, Registry, Result, RunContext};
//!
//! fn double(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
//!     let input = args.tensor(0)?;
//!     let mut output = args.output(1, input.shape())?;
//!     for (to, from) in output.as_slice_mut::<f32>()?.iter_mut().zip(input.as_slice::<f32>()?) {
//!         *to = 2.0 * from;
//!     }
//!     Ok(())
//! }
//!
//! let mut registry = Registry::new();
//! registry.add_operator("acme::double.out", FnOperator::new(Parameters::out(1), double));
//! assert!(registry.operator("acme::double.out").is_some());
//! ```

mod backend;
mod cancel;
mod compiler;
mod contents;
mod error;
mod init_context;
mod operator;
mod panics;
mod profile;
mod reads;
mod registry;
mod requirements;
mod run_context;
mod settings;
mod stacking;
mod trial;

pub use backend::{Backend, Blob, Delegate, DelegateInstance};
pub use cancel::CancelToken;
pub use contents::{BlobConstant, BlobGraph, ConstantPlace, Contents};
pub use error::{Error, Result};
pub use init_context::InitContext;
pub use operator::{FnOperator, Kernel, Lookup, Operator, OperatorCall, Parameters};
pub use profile::{Profile, ProfileEvent, Work};
pub use registry::Registry;
pub use requirements::{Missing, RequiredKey, Requirements};
pub use run_context::RunContext;
pub use settings::{OptionValue, Settings};
pub use trial::Trial;
pub use unladen_data_map::{DataError, Entry, NamedDataMap};
pub use unladen_tensor::{
    Access, Args, Bytes, Derived, Element, ErrorKind, Layout, Limit, LimitError, Limits, Scalar,
    ScalarType, Shape, Tensor, TensorError, TensorList, TensorMut, TensorView,
};
pub use unladen_threads::{Chunks, Parts, Threads};

/// What unladen's other crates share. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::compiler::{
        Binding, Compiler, Gain, Known, Lift, LiftCall, Part, Reach, Region, instruction_label,
    };
    pub use crate::init_context::Budget;
    pub use crate::panics::contain_panic;
    pub use crate::reads::Reads;
    pub use crate::run_context::Scratch;
    pub use crate::stacking::{ProductKey, Progress, Rows, Turn};
}
