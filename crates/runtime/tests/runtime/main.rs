//! The interpreter on small programs that are built here, with operators of the tests' own.

mod calls;
mod memory;
mod overlays;
mod programs;
mod state;
