//! The `llama::*` operators.

use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[];
