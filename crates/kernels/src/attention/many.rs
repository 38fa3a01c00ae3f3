//! Attention for many queries, with one in each lane.
//!
//! Keys and values are then the left operands of both products, which are read in place. The scores
//! come out as the panel that the second product needs, and softmax never has to add across lanes.

use std::ops::Range;

use super::{Attention, Block, Visibility, split};
use crate::elementwise::math::exp_nonpositive;
use crate::gemm::pack::transpose;
use crate::gemm::tile::{self, MAX_WIDTH, Rows};
use crate::gemm::{Epilogue, MatrixMut};
use crate::simd::{Floats, Isa, MAX_LANES, Simd, dispatch};

/// Keys in a block, whose scores stay in the first-level cache.
const KEY_BLOCK: usize = 66;

/// The lengths of the queries as rows and in lanes, the sums, the scores, the mask's rows, and
/// widened keys or values.
pub(super) fn scratch_parts(attention: &Attention<'_>) -> [usize; 6] {
    let vectors = attention.dim.saturating_add(MAX_LANES).saturating_mul(MAX_WIDTH);
    let scores = KEY_BLOCK * MAX_WIDTH;
    [vectors, vectors, vectors, scores, scores, attention.dim.saturating_mul(KEY_BLOCK)]
}

/// What softmax knows of each query so far.
struct Running {
    /// The length of a row of scores or sums: the queries, rounded up to whole vectors.
    width: usize,
    /// The query's position within the task's block.
    positions: [f32; MAX_WIDTH],
    maxima: [f32; MAX_WIDTH],
    totals: [f32; MAX_WIDTH],
}

/// Attends with the queries of a block, which fit one panel.
pub(super) fn attend(
    attention: &Attention<'_>,
    isa: Isa,
    block: &Block,
    mut output: MatrixMut<'_, f32>,
    scratch: &mut [f32],
) {
    let (dim, count, key_head) = (attention.dim, block.len(), attention.key_head(block));
    let [rows, queries, sums, scores, mask_rows, widened] =
        split(scratch, scratch_parts(attention));
    attention.keys.prefetch(0..KEY_BLOCK, key_head, dim).finish(isa);
    let width = count.next_multiple_of(isa.lanes());
    let mut running = Running {
        width,
        positions: [0.0; MAX_WIDTH],
        maxima: [f32::NEG_INFINITY; MAX_WIDTH],
        totals: [0.0; MAX_WIDTH],
    };
    attention.queries.widen(isa, block.queries(), dim, rows);
    for (query, (position, _)) in block.queries().enumerate() {
        running.positions[query] = (position - block.positions.start) as f32;
    }
    transpose(isa, rows, dim, [count, dim], queries, width);
    let sums = &mut sums[..dim * width];
    sums.fill(0.0);

    for keys in attention.visible_keys(block, KEY_BLOCK) {
        let scores = &mut scores[..keys.len() * width];
        let mut epilogue = Epilogue { alpha: attention.scale, ..Epilogue::default() };
        if let Visibility::Mask(mask) = attention.visibility {
            for (to, (position, _)) in mask_rows.chunks_exact_mut(keys.len()).zip(block.queries()) {
                to.copy_from_slice(&mask[position * attention.keys.len..][keys.clone()]);
            }
            transpose(isa, mask_rows, keys.len(), [count, keys.len()], scores, width);
            epilogue.accumulate = true;
        }
        let (values, stride) = attention.keys.floats(isa, keys.clone(), key_head, dim, widened);
        let mut ahead = attention.values.prefetch(keys.clone(), key_head, dim);
        let mut c = MatrixMut::new(scores, keys.len(), width);
        ahead = ahead.spread_over(tile::bursts(isa, [keys.len(), width], dim));
        tile::multiply(
            isa,
            &Rows::new(values, stride, dim),
            queries,
            &epilogue,
            &mut c,
            &mut ahead,
        );

        let first_hidden = match attention.visibility {
            Visibility::Causal { start } => start.saturating_add(block.positions.start + 1),
            Visibility::All | Visibility::Mask(_) => usize::MAX,
        };
        dispatch!(isa, |simd| {
            running.hide(simd, scores, &keys, first_hidden);
            running.advance(simd, scores, sums);
        });

        let (values, step) = attention.values.floats(isa, keys.clone(), key_head, dim, widened);
        let columns = Rows { step, ..Rows::new(values, 1, keys.len()) };
        let epilogue = Epilogue { accumulate: true, ..Epilogue::default() };
        let mut ahead = attention.keys.prefetch(keys.end..keys.end + KEY_BLOCK, key_head, dim);
        ahead = ahead.spread_over(tile::bursts(isa, [dim, width], keys.len()));
        let mut c = MatrixMut::new(sums, dim, width);
        tile::multiply(isa, &columns, scores, &epilogue, &mut c, &mut ahead);
    }

    let stride = dim.next_multiple_of(isa.lanes());
    transpose(isa, sums, width, [dim, count], rows, stride);
    dispatch!(isa, |_simd| block.write(rows, stride, &running.totals, &mut output));
}

impl Running {
    /// Hides the keys that lie in a query's future. The block's first query has `first_hidden`.
    #[inline(always)]
    fn hide<S: Simd>(&self, simd: S, scores: &mut [f32], keys: &Range<usize>, first_hidden: usize) {
        for key in first_hidden.max(keys.start)..keys.end {
            let last_blind = simd.splat((key - first_hidden) as f32);
            let scores = &mut scores[(key - keys.start) * self.width..][..self.width];
            let positions = self.positions.chunks_exact(S::LANES);
            for (scores, positions) in scores.chunks_exact_mut(S::LANES).zip(positions) {
                let sees = simd.load(positions).gt(last_blind);
                simd.store(simd.load(scores).select(sees, simd.splat(f32::NEG_INFINITY)), scores);
            }
        }
    }

    /// Turns `scores` into weights relative to the largest score so far. If that rises, the totals
    /// and the weighted `sums` are rescaled to it.
    #[inline(always)]
    fn advance<S: Simd>(&mut self, simd: S, scores: &mut [f32], sums: &mut [f32]) {
        for lane in (0..self.width).step_by(S::LANES) {
            let before = simd.load(&self.maxima[lane..]);
            let mut largest = before;
            for row in scores.chunks_exact(self.width) {
                largest = largest.at_least(simd.load(&row[lane..]));
            }
            simd.store(largest, &mut self.maxima[lane..]);
            // A query that has seen nothing yet must get weights of zero, not NaN.
            let shift = simd.zero().select(largest.eq(simd.splat(f32::NEG_INFINITY)), largest);
            let factor = exp_nonpositive(simd, before - shift);
            let mut total = simd.load(&self.totals[lane..]) * factor;
            for row in scores.chunks_exact_mut(self.width) {
                let weights = exp_nonpositive(simd, simd.load(&row[lane..]) - shift);
                simd.store(weights, &mut row[lane..]);
                total = total + weights;
            }
            simd.store(total, &mut self.totals[lane..]);
            for row in sums.chunks_exact_mut(self.width) {
                simd.store(simd.load(&row[lane..]) * factor, &mut row[lane..]);
            }
        }
    }
}
