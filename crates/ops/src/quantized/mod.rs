//! The `quantized_decomposed::*` operators.

use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[];
