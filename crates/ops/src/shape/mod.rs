//! Operators that move elements to places that only shapes and numbers decide.

pub(crate) mod copy;
pub(crate) mod join;
pub(crate) mod rearrange;
pub(crate) mod views;
