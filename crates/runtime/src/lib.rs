//! Prepares and runs the methods of an ExecuTorch program.
//!
//! A [`Model`] joins a program, its weights and a registry. It prepares each [`Method`] once, and
//! a [`Session`] holds the state of a series of calls. This crate knows no kernel, operator or
//! backend by name; the `unladen` crate adds the stock ones.
//!
//! ```no_run
//! use unladen_backend_api::{Registry, Settings, Threads};
//! use unladen_runtime::{Model, open_program};
//! use unladen_tensor::TensorView;
//!
//! let (program, data) = (open_program("model.pte")?, unladen_data_map::open("model.ptd")?);
//! let model = Model::new(program, data, Settings::new(Registry::new()), Threads::serial());
//! let outputs = model.method("forward")?.run([TensorView::new(&[1.0_f32, 2.0], [1, 2])?])?;
//! # Ok::<(), unladen_backend_api::Error>(())
//! ```

#![forbid(unsafe_code)]

mod inputs;
mod instance;
mod method;
mod model;
mod names;
mod number;
mod outputs;
mod overlay;
mod plan;
mod requirements;
mod session;
mod signature;

#[doc(hidden)]
pub use instance::Instance;
pub use method::{MemoryUse, Method};
pub use model::{Model, open_program};
#[doc(hidden)]
pub use number::Number;
pub use outputs::Outputs;
#[doc(hidden)]
pub use plan::{INTERPRETER, Plan};
#[doc(hidden)]
pub use requirements::add_requirements;
pub use session::Session;
pub use signature::{Port, PortKind, Signature};
