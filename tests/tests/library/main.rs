//! Tests of the library that share one binary, since each binary links all of it.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod arrays;
mod bad_input;
mod batches;
mod buffers;
mod corpus;
mod docs;
mod fusion;
mod import;
mod lowering;
mod separation;
