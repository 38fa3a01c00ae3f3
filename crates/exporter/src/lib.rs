//! Turns graphs and PyTorch `.pt2` archives into ExecuTorch programs and weight files.
//!
//! This crate knows no backend by name, and nothing of how a program runs.

mod constant;
mod error;
pub mod graph;
pub mod lowering;
pub mod pt2;

pub use constant::{BatchNorm, Constant, Parameter};
pub use error::{Error, Result};
