//! Moving a program's weights between the program and its data files.
//!
//! An [`inventory`] lists the weights, a job gives each a home, and [`rewrite`] makes the program
//! look for them there.

mod description;
mod inventory;
mod replacing;
mod rewrite;
mod share;
mod split;

pub use share::share;
