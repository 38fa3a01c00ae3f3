//! What the tests that span crates share: the cases of `corpus/`, and how results are judged.

#![allow(clippy::unwrap_used, reason = "a test that cannot read its fixtures should panic")]

mod case;
mod damage;
mod graphs;
mod large;
mod lowering;
#[cfg(doctest)]
mod pages;
mod tensors;

pub use case::{Call, Case, Outcome, Run, assert_each, cases};
pub use graphs::random_graph;
pub use large::{Lowering, Topology, write_keys};
pub use lowering::{compare_exports, weight};
pub use tensors::{mismatch, read_tensors};
