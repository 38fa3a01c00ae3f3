//! Attention for many queries, with one in each lane.
//!
//! Keys and values are then the left operands of both products, which are read in place. The scores
//! come out as the panel that the second product needs, and softmax never has to add across lanes.

use std::ops::Range;

use unladen_threads::Threads;

use super::{Attention, Batch, Block, Mask, Sizes};
use crate::elementwise::math::exp_nonpositive;
use crate::gemm::pack::transpose;
use crate::gemm::split::ranges;
use crate::gemm::tile::{self, MAX_WIDTH, Rows};
use crate::gemm::workspace::{room_for, split};
use crate::gemm::{Bias, Epilogue, MatrixMut};
use crate::simd::{Floats, Isa, MAX_LANES, Mask as _, Simd, dispatch};

/// Keys in a block, whose scores stay in the first-level cache.
const KEY_BLOCK: usize = 66;

/// The lengths of the queries as rows and in lanes, the sums, the scores, the masks' rows, and
/// widened keys or values.
fn scratch_parts(sizes: &Sizes) -> [usize; 6] {
    let dim = sizes.dims[0].max(sizes.dims[1]);
    let vectors = dim.saturating_add(MAX_LANES).saturating_mul(MAX_WIDTH);
    let scores = KEY_BLOCK * MAX_WIDTH;
    [vectors, vectors, vectors, scores, scores, dim.saturating_mul(KEY_BLOCK)]
}

pub(super) fn scratch_len(sizes: &Sizes, threads: &Threads) -> usize {
    room_for(scratch_parts(sizes)).saturating_mul(threads.count())
}

pub(super) fn run(
    batch: &Batch<'_>,
    sizes: &Sizes,
    isa: Isa,
    threads: &Threads,
    output: &mut [f32],
    scratch: &mut [f32],
) {
    let [len, all_heads] = sizes.queries;
    let [positions, heads] = block_size(sizes, isa);
    let dim = sizes.dims[1];
    let mut output = MatrixMut::new(output, sizes.items * len, all_heads * dim);
    let size = [positions, heads * dim];
    output.for_each_block_of_bands(threads, len, size, scratch, |[row, column], output, room| {
        let (first, head) = (row % len, column / dim);
        let block = Block { positions: first..first + output.rows(), heads: head..head + heads };
        attend(&(batch.item)(row / len), sizes, isa, &block, output, room);
    });
}

/// The positions and the heads in a block, which fits one panel.
fn block_size(sizes: &Sizes, isa: Isa) -> [usize; 2] {
    let (len, group, width) = (sizes.queries[0], sizes.group(), tile::width(isa));
    let heads = (1..=group.min(width)).rfind(|&heads| group.is_multiple_of(heads)).unwrap_or(1);
    if len * heads <= width {
        return [len, heads];
    }
    // The fewest vectors in all, with a third of one charged for each block.
    let block_cost = |positions: usize| 3 * (positions * heads).div_ceil(isa.lanes()) + 1;
    let cost = |&positions: &usize| match len % positions {
        0 => len / positions * block_cost(positions),
        rest => len / positions * block_cost(positions) + block_cost(rest),
    };
    [(1..=width / heads).min_by_key(cost).unwrap_or(1), heads]
}

/// What softmax knows of each query so far.
struct Running {
    /// The length of a row of scores or sums: the queries, rounded up to whole vectors.
    width: usize,
    /// The query's position within the task's block.
    positions: [f32; MAX_WIDTH],
    maxima: [f32; MAX_WIDTH],
    totals: [f32; MAX_WIDTH],
    /// How much the sums so far have to shrink, now that the maximum has risen.
    factors: [f32; MAX_WIDTH],
}

fn attend(
    attention: &Attention<'_>,
    sizes: &Sizes,
    isa: Isa,
    block: &Block,
    mut output: MatrixMut<'_, f32>,
    scratch: &mut [f32],
) {
    let [rows, queries, sums, scores, mask_rows, widened] = split(scratch, scratch_parts(sizes));
    let [key_dim, value_dim] = sizes.dims;
    let key_head = block.heads.start / sizes.group();
    let count = block.len();
    let width = count.next_multiple_of(isa.lanes());
    let mut running = Running::new(width);
    if attention.causal_from.is_some() {
        running.place(block);
    }
    let (stored, stride) = attention.queries.rows(isa, block, rows);
    transpose(isa, stored, stride, [count, key_dim], queries, width);
    attention.scale_queries(isa, &mut queries[..key_dim * width]);
    let sums = &mut sums[..value_dim * width];

    let visible = attention.visible(block, 0..attention.keys.len);
    for run in ranges(visible.len(), KEY_BLOCK) {
        let keys = visible.start + run.start..visible.start + run.end;
        let scores = &mut scores[..keys.len() * width];
        let masked = lay_masks(attention, isa, block, keys.clone(), mask_rows, scores);
        let epilogue = Epilogue { alpha: attention.scale, ..masked };
        let (elements, strides) = attention.keys.floats(isa, keys.clone(), key_head, widened);
        let left = Rows { step: strides.element, ..Rows::new(elements, strides.position, key_dim) };
        let ahead = attention.values.prefetch(keys.clone(), key_head);
        let mut ahead = ahead.spread_over(tile::bursts(isa, [keys.len(), width], key_dim));
        let mut target = MatrixMut::new(scores, keys.len(), width);
        tile::multiply(isa, &left, queries, &epilogue, &mut target, &mut ahead);

        dispatch!(isa, |simd| {
            if let Some(first) = attention.causal_from {
                running.hide(simd, scores, &keys, first.saturating_add(block.positions.start + 1));
            }
            running.advance(simd, scores);
            if run.start > 0 {
                running.rescale(simd, sums);
            }
        });

        let (elements, strides) = attention.values.floats(isa, keys.clone(), key_head, widened);
        let left =
            Rows { step: strides.position, ..Rows::new(elements, strides.element, keys.len()) };
        let epilogue = Epilogue { accumulate: run.start > 0, ..Epilogue::default() };
        let ahead = attention.keys.prefetch(keys.end..keys.end + KEY_BLOCK, key_head);
        let mut ahead = ahead.spread_over(tile::bursts(isa, [value_dim, width], keys.len()));
        let mut target = MatrixMut::new(sums, value_dim, width);
        tile::multiply(isa, &left, scores, &epilogue, &mut target, &mut ahead);
    }

    let stride = value_dim.next_multiple_of(isa.lanes());
    transpose(isa, sums, width, [value_dim, count], rows, stride);
    let heads = block.heads.len();
    dispatch!(isa, |simd| for row in 0..output.rows() {
        for head in 0..heads {
            let query = row * heads + head;
            let result = &mut output.row(row)[head * value_dim..][..value_dim];
            attention.normalize(simd, &rows[query * stride..], running.totals[query], result);
        }
    });
}

/// The epilogue that adds the masks to the scores of `keys`, which may start from `scores`.
fn lay_masks<'a>(
    attention: &Attention<'a>,
    isa: Isa,
    block: &Block,
    keys: Range<usize>,
    rows: &mut [f32],
    scores: &mut [f32],
) -> Epilogue<'a> {
    let is_shared = |mask: &Mask<'_>| {
        mask.position_stride == 0 && (mask.head_stride == 0 || block.heads.len() == 1)
    };
    let width = scores.len() / keys.len();
    let size = [block.len(), keys.len()];
    match attention.masks {
        [None, None] => return Epilogue::default(),
        [Some(mask), None] if mask.factor == 1.0 && is_shared(&mask) => {
            let bias = Bias::PerRow(mask.row(0, block.heads.start, keys));
            return Epilogue { bias, ..Epilogue::default() };
        }
        [Some(mask), None] if mask.factor == 1.0 && block.heads.len() == 1 => {
            let start =
                block.positions.start * mask.position_stride + block.heads.start * mask.head_stride;
            transpose(
                isa,
                &mask.values[start + keys.start..],
                mask.position_stride,
                size,
                scores,
                width,
            );
        }
        masks => {
            for (row, (position, head)) in rows.chunks_exact_mut(keys.len()).zip(block.queries()) {
                row.fill(0.0);
                for mask in masks.iter().flatten() {
                    for (sum, term) in row.iter_mut().zip(mask.row(position, head, keys.clone())) {
                        *sum += term * mask.factor;
                    }
                }
            }
            transpose(isa, rows, keys.len(), size, scores, width);
        }
    }
    Epilogue { accumulate: true, ..Epilogue::default() }
}

impl Running {
    fn new(width: usize) -> Self {
        let (zeros, maxima) = ([0.0; MAX_WIDTH], [f32::NEG_INFINITY; MAX_WIDTH]);
        Self { width, positions: zeros, maxima, totals: zeros, factors: [1.0; MAX_WIDTH] }
    }

    /// Notes the position of each query, for [`Self::hide`].
    fn place(&mut self, block: &Block) {
        for (lane, (position, _)) in self.positions.iter_mut().zip(block.queries()) {
            *lane = (position - block.positions.start) as f32;
        }
    }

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

    /// Turns `scores` into weights relative to the largest score so far.
    #[inline(always)]
    fn advance<S: Simd>(&mut self, simd: S, scores: &mut [f32]) {
        for lane in (0..self.width).step_by(S::LANES) {
            let before = simd.load(&self.maxima[lane..]);
            // Two chains hide the latency.
            let mut largest = [before; 2];
            for pair in scores.chunks(2 * self.width) {
                largest[0] = largest[0].at_least(simd.load(&pair[lane..]));
                largest[1] =
                    largest[1].at_least(simd.load(&pair[pair.len() - self.width + lane..]));
            }
            let largest = largest[0].at_least(largest[1]);
            simd.store(largest, &mut self.maxima[lane..]);
            // A query that has seen nothing yet must get weights of zero, not NaN.
            let shift = simd.zero().select(largest.eq(simd.splat(f32::NEG_INFINITY)), largest);
            let factor = exp_nonpositive(simd, before - shift);
            simd.store(factor, &mut self.factors[lane..]);
            let mut total = simd.load(&self.totals[lane..]) * factor;
            for row in scores.chunks_exact_mut(self.width) {
                let weights = exp_nonpositive(simd, simd.load(&row[lane..]) - shift);
                simd.store(weights, &mut row[lane..]);
                total = total + weights;
            }
            simd.store(total, &mut self.totals[lane..]);
        }
    }

    /// Makes the weighted `sums` of the earlier keys relative to the new maxima.
    #[inline(always)]
    fn rescale<S: Simd>(&self, simd: S, sums: &mut [f32]) {
        for lane in (0..self.width).step_by(S::LANES) {
            let factor = simd.load(&self.factors[lane..]);
            if !factor.eq(simd.splat(1.0)).all() {
                for row in sums.chunks_exact_mut(self.width) {
                    simd.store(simd.load(&row[lane..]) * factor, &mut row[lane..]);
                }
            }
        }
    }
}
