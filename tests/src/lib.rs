//! What the tests that span crates share: the cases of `corpus/`, and how results are judged.

#![allow(clippy::unwrap_used, reason = "a test that cannot read its fixtures should panic")]

mod case;
mod damage;
mod large;
#[cfg(doctest)]
mod pages;
mod tensors;

pub use case::{Call, Case, Outcome, Run, assert_each, cases};
pub use large::{Lowering, Topology, write_keys};
pub use tensors::{mismatch, read_tensors};
