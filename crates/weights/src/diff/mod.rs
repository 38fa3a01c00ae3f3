//! What differs between two data files, or between two programs.

mod data;
mod numbers;
mod patch;
mod program;

pub use data::{Change, DataDiff, EntryDiff};
pub use program::Difference;
pub(crate) use program::structural_differences;
