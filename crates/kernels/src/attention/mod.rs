//! Scaled dot-product attention with grouped heads and no full score matrix.
//!
//! A task takes a block of positions, with all the query heads that share one head of keys, and
//! walks the keys block by block. It keeps a running maximum and sum for each query, so scores are
//! never held for more than one block, and keys and values are read in place once per task.

mod operand;
mod softmax;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use operand::{Sequence, Vectors};
use unladen_threads::Threads;

use crate::gemm::{Epilogue, Matrix, MatrixMut, Product, gemm};
use crate::simd::{Isa, dispatch};

/// Keys in a block. With [`QUERY_BLOCK`], this keeps the scores in the second-level cache.
const KEY_BLOCK: usize = 256;

/// About how many queries, counting each head, a task takes.
const QUERY_BLOCK: usize = 48;

/// Fewer multiply-adds than this do not repay a fork and a join.
const PARALLEL_FROM: usize = 16 * 1024;

/// Which keys each query sees.
#[derive(Clone, Copy, Debug)]
pub enum Visibility<'a> {
    /// All of them.
    All,
    /// The query at position `i` sees keys `0..=start + i`.
    Causal {
        /// The position of the first query among the keys.
        start: usize,
    },
    /// All, with this matrix of query positions by key positions added to the scores.
    Mask(&'a [f32]),
}

/// Attention over one sequence. Query head `h` uses key head `h / (query heads / key heads)`.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    /// The queries.
    pub queries: Sequence<'a>,
    /// The keys, whose heads divide those of the queries.
    pub keys: Sequence<'a>,
    /// The values, with the sizes of the keys.
    pub values: Sequence<'a>,
    /// The length of every vector.
    pub dim: usize,
    /// What the dot products are multiplied by.
    pub scale: f32,
    /// Which keys count. A query that sees none gives zeros.
    pub visibility: Visibility<'a>,
}

/// The queries of one task: these heads at each of these positions.
struct Block {
    positions: Range<usize>,
    heads: Range<usize>,
}

impl Attention<'_> {
    fn group(&self) -> usize {
        self.queries.heads / self.keys.heads.max(1)
    }

    /// The positions and the heads in a block.
    fn block_size(&self, threads: usize) -> [usize; 2] {
        let group = self.group().max(1);
        let positions = (QUERY_BLOCK / group).clamp(1, self.queries.len.max(1));
        let tasks = self.queries.len.div_ceil(positions) * self.keys.heads;
        [positions, if tasks < threads { 1 } else { group }]
    }

    /// The lengths of a task's queries, sums, scores, maxima, totals and widened keys or values.
    fn scratch_parts(&self, queries: usize) -> [usize; 6] {
        let keys = self.keys.len.min(KEY_BLOCK);
        let widened = if self.keys.is_float() && self.values.is_float() { 0 } else { keys };
        let vectors = |count: usize| count.saturating_mul(self.dim);
        [vectors(queries), vectors(queries), queries * keys, queries, queries, vectors(widened)]
            .map(|len| len.checked_next_multiple_of(16).unwrap_or(usize::MAX))
    }

    /// How many `f32` of scratch [`run`](Self::run) needs.
    pub fn scratch_len(&self, threads: &Threads) -> usize {
        let [positions, _] = self.block_size(threads.count());
        let parts = self.scratch_parts(positions * self.group());
        parts.into_iter().fold(0, usize::saturating_add).saturating_mul(threads.count())
    }

    /// Writes the result, which is laid out like the queries.
    pub fn run(&self, isa: Isa, threads: &Threads, output: &mut [f32], scratch: &mut [f32]) {
        if output.is_empty() {
            return;
        }
        let parallel = output.len().saturating_mul(self.keys.len) >= PARALLEL_FROM;
        let serial = Threads::serial();
        let threads = if parallel { threads } else { &serial };
        let [positions, heads] = self.block_size(threads.count());
        let mut output = MatrixMut::new(output, self.queries.len, self.queries.heads * self.dim);
        let size = [positions, heads * self.dim];
        output.for_each_block_with(threads, size, scratch, |[row, column], output, scratch| {
            let head = column / self.dim;
            let block = Block { positions: row..row + output.rows(), heads: head..head + heads };
            self.attend(isa, &block, output, scratch);
        });
    }

    fn attend(&self, isa: Isa, block: &Block, mut output: MatrixMut<'_, f32>, scratch: &mut [f32]) {
        let (dim, heads, serial) = (self.dim, block.heads.len(), Threads::serial());
        let (count, key_head) = (block.positions.len() * heads, block.heads.start / self.group());
        let mut rest = scratch;
        let [queries, sums, scores, maxima, totals, widened] =
            self.scratch_parts(count).map(|len| {
                let (part, after) = std::mem::take(&mut rest).split_at_mut(len);
                rest = after;
                part
            });
        let position = |query: usize| block.positions.start + query / heads;
        for (query, to) in queries.chunks_exact_mut(dim).take(count).enumerate() {
            self.queries.widen(position(query), block.heads.start + query % heads, to);
        }
        sums.fill(0.0);
        totals.fill(0.0);
        maxima.fill(f32::NEG_INFINITY);

        let end = self.visible_keys(block.positions.end - 1);
        for keys in (0..end).step_by(KEY_BLOCK).map(|start| start..end.min(start + KEY_BLOCK)) {
            let product = Product {
                a: Matrix::new(&*queries, count, dim),
                b: self.keys.matrix(keys.clone(), key_head, dim, widened).transposed(),
                epilogue: Epilogue { alpha: self.scale, ..Epilogue::default() },
            };
            gemm(isa, &serial, &product, MatrixMut::new(scores, count, keys.len()));
            for (query, scores) in scores.chunks_exact_mut(keys.len()).take(count).enumerate() {
                let scores = self.apply_visibility(position(query), &keys, scores);
                let (maximum, total) = (&mut maxima[query], &mut totals[query]);
                let sum = &mut sums[query * dim..][..dim];
                dispatch!(isa, |simd| softmax::advance(simd, scores, maximum, total, sum));
            }
            let product = Product {
                a: Matrix::new(&*scores, count, keys.len()),
                b: self.values.matrix(keys, key_head, dim, widened),
                epilogue: Epilogue { accumulate: true, ..Epilogue::default() },
            };
            gemm(isa, &serial, &product, MatrixMut::new(sums, count, dim));
        }

        for (query, sum) in sums.chunks_exact(dim).take(count).enumerate() {
            let factor = if totals[query] == 0.0 { 0.0 } else { totals[query].recip() };
            let to = &mut output.row(query / heads)[query % heads * dim..][..dim];
            to.iter_mut().zip(sum).for_each(|(to, sum)| *to = sum * factor);
        }
    }

    fn visible_keys(&self, position: usize) -> usize {
        match self.visibility {
            Visibility::Causal { start } => start.saturating_add(position + 1).min(self.keys.len),
            Visibility::All | Visibility::Mask(_) => self.keys.len,
        }
    }

    /// Adds the mask to one query's scores for `keys`, and returns those that count. The rest
    /// become weights of zero.
    fn apply_visibility<'s>(
        &self,
        position: usize,
        keys: &Range<usize>,
        scores: &'s mut [f32],
    ) -> &'s mut [f32] {
        if let Visibility::Mask(mask) = self.visibility {
            let mask = &mask[position * self.keys.len..][keys.clone()];
            scores.iter_mut().zip(mask).for_each(|(score, mask)| *score += mask);
        }
        let visible = self.visible_keys(position).clamp(keys.start, keys.end) - keys.start;
        let (visible, hidden) = scores.split_at_mut(visible);
        hidden.fill(0.0);
        visible
    }
}
