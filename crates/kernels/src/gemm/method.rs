//! Choosing how to compute a product, by its sizes alone, so that threads do not change results.

use super::{Product, scaled_rows, swapped};
use crate::simd::Isa;

/// The most rows for dot products, and the most values in those: they are read again for every few
/// columns, and so must stay in cache.
const MAX_DOT_ROWS: usize = 64;
const MAX_DOT_VALUES: usize = 96 * 1024;

/// What transposing a value costs, in multiply-adds.
const MOVE: f32 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Dots,
    ScaledRows,
    Swapped,
    Blocked,
}

impl Method {
    /// The method with the fewest multiply-adds for each result, counting overheads as more.
    pub(super) fn choose(isa: Isa, product: &Product<'_>) -> Self {
        let Product { a, b, .. } = product;
        let by_dots = a.column_stride == 1 && b.row_stride == 1;
        if a.columns == 0 {
            return Self::Blocked;
        } else if !by_dots && b.column_stride == 1 && a.rows <= scaled_rows::MAX_ROWS {
            return Self::ScaledRows;
        }
        let [rows, depth, columns] = [a.rows, a.columns, b.columns].map(|len| len as f32);
        let padded = |len: usize| len.next_multiple_of(isa.lanes()) as f32;
        let mut best = (depth * (1.0 + MOVE / rows) * padded(b.columns) / columns, Self::Blocked);
        let mut consider = |cost: f32, method| {
            if cost < best.0 {
                best = (cost, method);
            }
        };
        if by_dots && a.rows <= MAX_DOT_ROWS.min((MAX_DOT_VALUES / a.columns).max(16)) {
            // More loads for each multiplication, and the lanes to add up.
            consider(1.12 * padded(a.columns) + 64.0, Self::Dots);
        }
        if b.row_stride == 1 && a.rows <= 2 * swapped::BAND {
            // Idle lanes, shorter calls, and the transposition of `a` and of the result.
            let share = padded(a.rows) / rows + 0.035 + 1.5 * MOVE / columns;
            consider(depth * share + 1.5 * MOVE, Self::Swapped);
        }
        best.1
    }
}
