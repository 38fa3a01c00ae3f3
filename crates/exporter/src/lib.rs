//! Turns graphs and PyTorch `.pt2` archives into ExecuTorch programs and weight files.
//!
//! This crate knows no backend by name, and nothing of how a program runs.

mod constant;
mod emit;
mod error;
mod export;
pub mod graph;
pub mod lowering;
mod passes;
pub mod pt2;

pub use constant::{BatchNorm, Constant, Parameter};
pub use error::{Error, Result};
pub use export::{
    DelegatedNodes, Export, FileSize, Place, PortableNodes, Provenance, Refit, Report,
};
pub use passes::WeightFormat;
pub use unladen_data_map::write::Route;
