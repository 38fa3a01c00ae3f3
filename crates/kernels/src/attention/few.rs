//! Attention for a few queries, as in decoding, at the rate of memory.
//!
//! A task takes a stretch of the keys, so that any number of threads can share one head. Where the
//! heads of a position lie side by side it takes them all, and so reads one run of memory. Each key
//! serves all the queries of its group while it is in registers. The stretches are merged at the end.

use std::ops::Range;

use unladen_threads::{Chunks, Threads};

use super::{Attention, Batch, Block, Sizes};
use crate::elementwise::math::exp_nonpositive;
use crate::gemm::split::ranges;
use crate::gemm::workspace::{room_for, split};
use crate::gemm::{Matrix, add_streamed};
use crate::simd::{Floats, Isa, Simd, dispatch};

/// The most queries that share a head of keys. More fill enough lanes by themselves.
pub(super) const MAX_QUERIES: usize = 8;

/// The keys that are read for one head before the next has its turn.
const KEY_BLOCK: usize = 32;

/// The most keys in a stretch, and how many stretches there should be if the keys allow.
pub(super) const MAX_STRETCH: usize = 256;
const STRETCHES: usize = 8;

/// A query's result for one stretch is its weighted sum, then its largest score and its total weight.
const STATISTICS: usize = 2;

/// Depends on the sizes alone, so that threads do not change results.
fn stretch_len(sizes: &Sizes) -> usize {
    (sizes.keys[0] / STRETCHES).next_multiple_of(KEY_BLOCK).clamp(KEY_BLOCK, MAX_STRETCH)
}

fn stretch_count(sizes: &Sizes) -> usize {
    sizes.keys[0].div_ceil(stretch_len(sizes)).max(1)
}

fn partials_len(sizes: &Sizes, stretches: usize) -> usize {
    let [positions, heads] = sizes.queries;
    let factors = [sizes.items, stretches, positions, heads];
    factors.into_iter().fold(sizes.dims[1] + STATISTICS, usize::saturating_mul)
}

/// The lengths of one thread's queries, scores, sums, one block's products, and widened integers.
fn scratch_parts(sizes: &Sizes) -> [usize; 5] {
    let queries = sizes.queries[0].saturating_mul(sizes.queries[1]);
    let [key_dim, value_dim] = sizes.dims;
    [
        queries.saturating_mul(key_dim),
        queries.saturating_mul(stretch_len(sizes)),
        queries.saturating_mul(value_dim),
        MAX_QUERIES * KEY_BLOCK,
        KEY_BLOCK.saturating_mul(key_dim.max(value_dim)),
    ]
}

pub(super) fn scratch_len(sizes: &Sizes, threads: &Threads) -> usize {
    let shares = room_for(scratch_parts(sizes)).saturating_mul(threads.count());
    // This bound never falls as the keys grow, though their count may.
    let stretches = sizes.keys[0].div_ceil(MAX_STRETCH).max(STRETCHES + 1);
    shares.saturating_add(partials_len(sizes, stretches))
}

pub(super) fn run(
    batch: &Batch<'_>,
    sizes: &Sizes,
    isa: Isa,
    threads: &Threads,
    output: &mut [f32],
    scratch: &mut [f32],
) {
    let strides = (batch.item)(0).keys.strides;
    let key_heads = sizes.keys[1];
    let task_heads = if strides.head < strides.position { key_heads } else { 1 };
    let layout = Layout {
        stretches: stretch_count(sizes),
        bands: key_heads / task_heads,
        task_heads,
        block_len: sizes.queries[0] * sizes.group(),
        record_len: sizes.dims[1] + STATISTICS,
    };
    let (partials, scratch) = scratch.split_at_mut(partials_len(sizes, layout.stretches));
    threads.for_each_with(
        Chunks::new(partials, layout.task_len()),
        scratch,
        |index, records, room| {
            let start = index % layout.stretches * stretch_len(sizes);
            let first_head = index / layout.stretches % layout.bands * task_heads;
            let task = Task {
                attention: (batch.item)(index / layout.stretches / layout.bands),
                sizes,
                isa,
                key_heads: first_head..first_head + task_heads,
            };
            task.run(start..sizes.keys[0].min(start + stretch_len(sizes)), records, room);
        },
    );
    dispatch!(isa, |simd| layout.merge(simd, &(batch.item)(0), sizes, partials, output));
}

/// The records of the tasks lie as `[item, band of key heads, stretch, key head, query]`.
struct Layout {
    stretches: usize,
    bands: usize,
    task_heads: usize,
    /// The queries of one key head.
    block_len: usize,
    record_len: usize,
}

impl Layout {
    fn task_len(&self) -> usize {
        self.task_heads * self.block_len * self.record_len
    }

    /// Adds up the records of each query in its first, and writes the result.
    #[inline(always)]
    fn merge<S: Simd>(
        &self,
        simd: S,
        attention: &Attention<'_>,
        sizes: &Sizes,
        partials: &mut [f32],
        output: &mut [f32],
    ) {
        let [positions, heads] = sizes.queries;
        let (dim, group) = (sizes.dims[1], sizes.group());
        for (band, records) in
            partials.chunks_exact_mut(self.stretches * self.task_len()).enumerate()
        {
            let (first, later) = records.split_at_mut(self.task_len());
            for (query, record) in first.chunks_exact_mut(self.record_len).enumerate() {
                for other in later.chunks_exact(self.task_len()) {
                    add_record(record, &other[query * self.record_len..][..self.record_len]);
                }
                let key_head = band % self.bands * self.task_heads + query / self.block_len;
                let position = band / self.bands * positions + query % self.block_len / group;
                let head = key_head * group + query % group;
                let result = &mut output[(position * heads + head) * dim..][..dim];
                attention.normalize(simd, record, record[dim + 1], result);
            }
        }
    }
}

#[inline(always)]
fn add_record(record: &mut [f32], other: &[f32]) {
    let dim = record.len() - STATISTICS;
    if other[dim + 1] == 0.0 {
        return;
    }
    let largest = record[dim].max(other[dim]);
    let [own_factor, other_factor] = [record[dim], other[dim]].map(|it| (it - largest).exp());
    for (sum, term) in record.iter_mut().zip(other) {
        *sum = *sum * own_factor + term * other_factor;
    }
    record[dim] = largest;
}

struct Task<'a> {
    attention: Attention<'a>,
    sizes: &'a Sizes,
    isa: Isa,
    key_heads: Range<usize>,
}

impl Task<'_> {
    /// The queries of some key heads.
    fn block(&self, key_heads: Range<usize>) -> Block {
        let group = self.sizes.group();
        Block {
            positions: 0..self.sizes.queries[0],
            heads: key_heads.start * group..key_heads.end * group,
        }
    }

    /// The position and the head of each of the task's queries, in the order of their records.
    fn for_each_query(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let mut index = 0;
        for key_head in self.key_heads.clone() {
            for (position, head) in self.block(key_head..key_head + 1).queries() {
                visit(index, position, head);
                index += 1;
            }
        }
    }

    fn run(&self, keys: Range<usize>, records: &mut [f32], room: &mut [f32]) {
        let Self { attention, isa, .. } = self;
        let [queries, scores, sums, products, widened] = split(room, scratch_parts(self.sizes));
        let [key_dim, value_dim] = self.sizes.dims;
        let keys = attention.visible(&self.block(self.key_heads.clone()), keys);
        let count = self.block(0..1).len();
        self.for_each_query(|index, position, head| {
            attention.queries.widen(
                *isa,
                [(position, head)].into_iter(),
                &mut queries[index * key_dim..],
            );
        });
        attention.scale_queries(*isa, &mut queries[..self.key_heads.len() * count * key_dim]);

        for block in ranges(keys.len(), KEY_BLOCK) {
            let positions = keys.start + block.start..keys.start + block.end;
            for (turn, head) in self.key_heads.clone().enumerate() {
                if block.start == 0 {
                    // A model's weights push the cache out of the CPU's between calls.
                    attention.values.prefetch(positions.clone(), head).finish(*isa);
                }
                let left = Matrix::new(&queries[turn * count * key_dim..], count, key_dim);
                let right = attention.keys.matrix(*isa, positions.clone(), head, widened);
                let products = &mut products[..count * block.len()];
                products.fill(0.0);
                add_streamed(*isa, &left, &right.transposed(), [0, KEY_BLOCK], products);
                for (query, row) in products.chunks_exact(block.len()).enumerate() {
                    scores[(turn * count + query) * keys.len()..][block.clone()]
                        .copy_from_slice(row);
                }
            }
        }

        self.for_each_query(|index, position, head| {
            let scores = &mut scores[index * keys.len()..][..keys.len()];
            let statistics = dispatch!(*isa, |simd| {
                attention.finish_scores(scores, keys.clone(), position, head);
                weigh(simd, scores)
            });
            records[index * (value_dim + STATISTICS) + value_dim..][..STATISTICS]
                .copy_from_slice(&statistics);
        });

        let sums = &mut sums[..self.key_heads.len() * count * value_dim];
        sums.fill(0.0);
        for block in ranges(keys.len(), KEY_BLOCK) {
            let positions = keys.start + block.start..keys.start + block.end;
            for (turn, sums) in sums.chunks_exact_mut(count * value_dim).enumerate() {
                let weights = &scores[turn * count * keys.len() + block.start..];
                let left = Matrix::strided(weights, count, block.len(), keys.len(), 1);
                let head = self.key_heads.start + turn;
                let right = attention.values.matrix(*isa, positions.clone(), head, widened);
                add_streamed(*isa, &left, &right, [KEY_BLOCK, 0], sums);
            }
        }
        let records = records.chunks_exact_mut(value_dim + STATISTICS);
        for (record, sums) in records.zip(sums.chunks_exact(value_dim)) {
            record[..value_dim].copy_from_slice(sums);
        }
    }
}

impl Attention<'_> {
    /// Scales one query's dot products with `keys`, and hides those that it does not see.
    #[inline(always)]
    fn finish_scores(&self, scores: &mut [f32], keys: Range<usize>, position: usize, head: usize) {
        for score in &mut *scores {
            *score *= self.scale;
        }
        for mask in self.masks.iter().flatten() {
            for (score, term) in scores.iter_mut().zip(mask.row(position, head, keys.clone())) {
                *score += term * mask.factor;
            }
        }
        if let Some(first) = self.causal_from {
            let seen = first.saturating_add(position + 1).clamp(keys.start, keys.end);
            scores[seen - keys.start..].fill(f32::NEG_INFINITY);
        }
    }
}

/// Turns `scores` into weights relative to the largest, and gives that and their total.
#[inline(always)]
fn weigh<S: Simd>(simd: S, scores: &mut [f32]) -> [f32; STATISTICS] {
    let lowest = simd.splat(f32::NEG_INFINITY);
    let mut largest = lowest;
    for chunk in scores.chunks(S::LANES) {
        largest = largest
            .at_least(simd.load_partial(chunk).select(simd.first_lanes(chunk.len()), lowest));
    }
    let largest = largest.max_lane();
    // A query that sees nothing must get weights of zero, not NaN.
    let shift = simd.splat(if largest == f32::NEG_INFINITY { 0.0 } else { largest });
    let mut total = simd.zero();
    for chunk in scores.chunks_mut(S::LANES) {
        let weights = exp_nonpositive(simd, simd.load_partial(chunk) - shift);
        simd.store_partial(weights, chunk);
        total = total + weights.select(simd.first_lanes(chunk.len()), simd.zero());
    }
    [largest, total.sum()]
}
