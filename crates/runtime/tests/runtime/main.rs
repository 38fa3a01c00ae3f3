//! The interpreter on small programs that are built here, with operators of the tests' own.

mod aliases;
mod calls;
mod overlays;
mod programs;
mod state;
