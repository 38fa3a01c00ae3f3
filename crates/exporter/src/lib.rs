//! Turns graphs and PyTorch `.pt2` archives into ExecuTorch programs and weight files.
//!
//! This crate knows no backend by name, and nothing of how a program runs.
//!
//! A model comes from [`pt2::import`] or from a [`graph::Builder`]. An [`Export`] writes it, a
//! [`Refit`] writes other weights for it later, and [`lowering`] adds a backend.
//!
//! ```
//! use unladen_exporter::{Export, Route, pt2};
//!
//! # std::env::set_current_dir("../../examples/digits")?;
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! let method = pt2::import("digits.pt2", "forward", &pt2::Options::default())?;
//! let report = Export::new(method)
//!     .weights(Route::matching("head.*", folder.join("head.ptd"))?)
//!     .weights(Route::rest(folder.join("body.ptd")))
//!     .write(folder.join("digits.pte"))?;
//! assert_eq!(report.data[0].constants, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod constant;
mod emit;
mod error;
mod export;
pub mod graph;
pub mod lowering;
mod passes;
pub mod pt2;

pub(crate) use constant::BatchNorm;
pub use constant::{Constant, Parameter};
pub use error::{Error, Result};
#[doc(hidden)]
pub use export::Holdings;
pub use export::{
    DelegatedNodes, Export, Formats, Place, PortableNodes, Provenance, Refit, Report,
    StoredWeights, WrittenFile,
};
pub use passes::WeightFormat;
pub use unladen_data_map::write::{Route, WriteError};
pub use unladen_program::Program;
pub use unladen_tensor::{Bytes, Layout, Limits, Scalar, ScalarType, Source, Tensor};
