//! Operators that move elements to places that a tensor decides.

pub(crate) mod advanced;
pub(crate) mod gather;
pub(crate) mod mask;
