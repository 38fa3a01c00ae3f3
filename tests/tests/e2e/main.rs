//! Builds models from nothing, exports them, runs them and compares with a plain computation.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod changes;
mod compression;
mod contracts;
mod control_flow;
mod damage;
mod files;
mod partitions;
mod quantized;
mod random;
mod refit;
mod separation;
mod sources;
mod state;
mod support;
