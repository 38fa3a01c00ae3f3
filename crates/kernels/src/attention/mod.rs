//! Scaled dot-product attention with grouped heads and no full score matrix.
//!
//! Keys and values are read in place, with any strides. Scores exist for one block of keys at a
//! time, and each query keeps its largest score and the total of its weights so far. There are two
//! methods: `few` is bound by memory, as decoding is, and `many` by arithmetic.

mod few;
mod many;
mod operand;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use operand::{Mask, Sequence, Strides, Vectors};
use unladen_threads::Threads;

use crate::simd::{Isa, Simd, dispatch};

/// Fewer multiply-adds than this do not repay a fork and a join.
const PARALLEL_FROM: usize = 16 * 1024;

/// Attention over one sequence. Query head `h` uses key head `h / (query heads / key heads)`.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    /// The queries.
    pub queries: Sequence<'a>,
    /// The keys, whose heads divide those of the queries.
    pub keys: Sequence<'a>,
    /// The values, with the positions and the heads of the keys.
    pub values: Sequence<'a>,
    /// What the queries are multiplied by first, so that the dot products stay in range.
    pub query_scale: f32,
    /// What the dot products are multiplied by.
    pub scale: f32,
    /// What is then added to them.
    pub masks: [Option<Mask<'a>>; 2],
    /// The position of the first query among the keys, if no query sees a later key.
    pub causal_from: Option<usize>,
    /// Each element of the result of a query that sees no key.
    pub blind: f32,
}

/// Several attentions of the same sizes.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// How many there are, which is at least one.
    pub len: usize,
    /// Gives the one with an index.
    pub item: &'a (dyn Fn(usize) -> Attention<'a> + Sync),
}

/// The sizes that decide how much scratch a [`Batch`] needs.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The attentions in the batch.
    pub items: usize,
    /// The positions and the heads of the queries.
    pub queries: [usize; 2],
    /// Those of the keys.
    pub keys: [usize; 2],
    /// The length of a key, and of a value.
    pub dims: [usize; 2],
}

impl Sizes {
    /// How many `f32` of scratch [`Batch::run`] needs, which also serves fewer keys. Saturates.
    pub fn scratch_len(&self, threads: &Threads) -> usize {
        if self.has_few_queries() {
            few::scratch_len(self, threads)
        } else {
            many::scratch_len(self, threads)
        }
    }

    /// The query heads that share one head of keys.
    fn group(&self) -> usize {
        (self.queries[1] / self.keys[1].max(1)).max(1)
    }

    fn has_few_queries(&self) -> bool {
        self.queries[0].saturating_mul(self.group()) <= few::MAX_QUERIES
    }
}

impl Batch<'_> {
    /// Its sizes.
    pub fn sizes(&self) -> Sizes {
        let Attention { queries, keys, values, .. } = (self.item)(0);
        Sizes {
            items: self.len,
            queries: [queries.len, queries.heads],
            keys: [keys.len, keys.heads],
            dims: [keys.dim, values.dim],
        }
    }

    /// Writes the results as `[item, position, head, element]`.
    pub fn run(&self, isa: Isa, threads: &Threads, output: &mut [f32], scratch: &mut [f32]) {
        if output.is_empty() {
            return;
        }
        let sizes = self.sizes();
        let is_large = output.len().saturating_mul(sizes.keys[0]) >= PARALLEL_FROM;
        let threads = if is_large { threads } else { &Threads::serial() };
        let scratch = &mut scratch[..sizes.scratch_len(threads)];
        let run = if sizes.has_few_queries() { few::run } else { many::run };
        run(self, &sizes, isa, threads, output, scratch);
    }
}

/// Some queries that share a head of keys: these heads at each of these positions.
#[derive(Clone)]
struct Block {
    positions: Range<usize>,
    heads: Range<usize>,
}

impl Block {
    fn len(&self) -> usize {
        self.positions.len() * self.heads.len()
    }

    /// The position and head of each query.
    fn queries(&self) -> impl Iterator<Item = (usize, usize)> {
        self.positions.clone().flat_map(|at| self.heads.clone().map(move |head| (at, head)))
    }
}

impl Attention<'_> {
    /// Those of `keys` from the first to the last that a query of the block sees.
    fn visible(&self, block: &Block, mut keys: Range<usize>) -> Range<usize> {
        if let Some(first) = self.causal_from {
            keys.end = first.saturating_add(block.positions.end).clamp(keys.start, keys.end);
        }
        self.masks.iter().flatten().fold(keys, |keys, mask| mask.shown(block, keys))
    }

    /// Applies [`Self::query_scale`] to a copy of some queries.
    fn scale_queries(&self, isa: Isa, queries: &mut [f32]) {
        let factor = self.query_scale;
        if factor != 1.0 {
            dispatch!(isa, |_simd| for element in queries {
                *element *= factor;
            });
        }
    }

    /// Writes a query's weighted sum over the total of its weights.
    #[inline(always)]
    fn normalize<S: Simd>(&self, simd: S, sums: &[f32], total: f32, result: &mut [f32]) {
        if total == 0.0 {
            return result.fill(self.blind);
        }
        let factor = simd.splat(total.recip());
        let sums = sums[..result.len()].chunks(S::LANES);
        for (elements, sums) in result.chunks_mut(S::LANES).zip(sums) {
            simd.store_partial(simd.load_partial(sums) * factor, elements);
        }
    }
}
