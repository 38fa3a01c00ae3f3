//! Choosing how to compute a product, by its sizes alone, so that threads do not change results.

use super::{Product, scaled_rows, short_dots, swapped};
use crate::simd::Isa;

/// The most rows for dot products, and the most values in those: they are read again for every few
/// columns, and so must stay in cache.
const MAX_DOT_ROWS: usize = 64;
const MAX_DOT_VALUES: usize = 96 * 1024;

// Costs in multiply-adds, fitted to measurements.
/// Transposing a value.
const MOVE: f32 = 8.0;
/// A step of a dot product, which needs more loads than one of a tile.
const DOT_STEP: f32 = 1.12;
/// Adding up the lanes of a dot product.
const LANE_SUM: f32 = 64.0;
/// The share of each step that a swapped product loses to its shorter calls.
const SHORT_CALLS: f32 = 0.035;
/// Transposing a value of the left operand or of the result of a swapped product.
const SWAP: f32 = 1.5 * MOVE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Dots,
    ShortDots,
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
        } else if by_dots && short_dots::suits(product) {
            return Self::ShortDots;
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
            consider(DOT_STEP * padded(a.columns) + LANE_SUM, Self::Dots);
        }
        if b.row_stride == 1 && a.rows <= 2 * swapped::BAND {
            let share = padded(a.rows) / rows + SHORT_CALLS + SWAP / columns;
            consider(depth * share + SWAP, Self::Swapped);
        }
        best.1
    }
}
