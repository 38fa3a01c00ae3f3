//! Products with `bf16` weights whose activations are rounded to that type too, which doubles the
//! rate of multiply-adds.

use std::ops::Range;

use super::pairs::Pairs;
use super::prefetch::Prefetch;
use super::split::ranges;
use super::swapped::{Arithmetic, Block, STRIP};
use super::tile::{self, Rows};
use super::{MatrixMut, Product, Values, pack};
use crate::simd::Isa;

/// Fewer rows wait for memory, not for arithmetic.
const MIN_ROWS: usize = 8;

pub(super) struct Rounded<'a> {
    pairs: Pairs,
    /// Each holds two weights.
    weights: &'a [f32],
}

impl<'a> Rounded<'a> {
    /// `None` unless the CPU and the product suit it.
    pub(super) fn new(isa: Isa, Product { a, b, .. }: &Product<'a>) -> Option<Self> {
        let Values::Bf16(weights) = b.data else { return None };
        let suits = a.rows >= MIN_ROWS
            && a.columns > 0
            && b.columns > 0
            && (a.column_stride, b.row_stride) == (1, 1)
            && (a.columns % 2, b.column_stride % 2) == (0, 0);
        let weights = bytemuck::try_cast_slice(&weights[..weights.len() / 2 * 2]).ok()?;
        Some(Self { pairs: Pairs::detect(isa).filter(|_| suits)?, weights })
    }
}

impl Arithmetic for Rounded<'_> {
    fn pack(&self, block: &mut Block<'_>, rows: Range<usize>, panels: &mut [f32]) {
        let Block { isa, product: Product { a, .. }, depth, room } = block;
        let (len, width) = (depth.len() / 2, rows.len().next_multiple_of(isa.lanes()));
        for group in ranges(rows.len(), isa.lanes()) {
            for (row, to) in group.clone().zip(room.chunks_exact_mut(len)) {
                self.pairs.round(&a.data[a.offset(rows.start + row, depth.start)..][..2 * len], to);
            }
            pack::transpose(*isa, room, len, [group.len(), len], &mut panels[group.start..], width);
        }
    }

    fn multiply(
        &self,
        Block { isa, product: Product { b, .. }, depth, .. }: &mut Block<'_>,
        columns: Range<usize>,
        panels: &[f32],
        sums: &mut MatrixMut<'_, f32>,
        ahead: Prefetch,
    ) {
        let values = &self.weights[b.offset(depth.start, columns.start) / 2..];
        let left = Rows::new(values, b.column_stride / 2, depth.len() / 2);
        let mut ahead =
            ahead.spread_over(tile::bursts(*isa, [STRIP, sums.columns()], left.run_len));
        self.pairs.multiply(&left, panels, depth.start > 0, sums, &mut ahead);
    }
}
