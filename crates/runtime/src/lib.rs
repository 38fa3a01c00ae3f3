//! Prepares and runs the methods of an ExecuTorch program.
//!
//! A [`Model`] joins a program, its weights and a registry. It prepares each [`Method`] once, and
//! a [`Session`] holds the state of a series of calls. This crate knows no kernel, operator or
//! backend by name; the `unladen` crate adds the stock ones.
//!
//! ```
//! use unladen_backend_api::{Registry, Settings, Threads};
//! use unladen_runtime::{Model, open_program};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! let (program, data) = (open_program("digits.pte")?, unladen_data_map::open("digits.ptd")?);
//! let model = Model::new(program, data, Settings::new(Registry::new()), Threads::serial());
//! assert_eq!(model.signature("forward")?.inputs()[0].to_string(), "f32[512, 1, 8, 8] at most");
//!
//! // This registry is empty, so every operator is missing.
//! let error = model.method("forward").unwrap_err();
//! assert!(error.missing().unwrap().operators.contains(&"aten::addmm.out".into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod belonging;
mod call_options;
mod contract;
mod guard;
mod inputs;
mod instance;
mod method;
mod model;
mod number;
mod outputs;
mod overlay;
mod plan;
mod requirements;
mod session;
mod signature;
mod state;

pub use batch::Batch;
pub use call_options::{CallOptions, OutputBuffer};
pub use method::{MemoryUse, Method};
pub use model::{Model, open_program};
pub use outputs::Outputs;
pub use session::Session;
pub use signature::{Port, PortKind, Signature};
pub use state::StateTensor;

/// What unladen's other crates share. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::instance::Instance;
    pub use crate::number::Number;
    pub use crate::plan::{INTERPRETER, Plan};
    pub use crate::requirements::add_requirements;
    pub use crate::session::STATE_ARENA;
    pub use crate::state::{Effect, effects, state_tensors};
}
