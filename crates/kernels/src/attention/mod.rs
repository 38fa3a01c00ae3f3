//! Scaled dot-product attention with grouped heads and no full score matrix.
//!
//! A task takes a block of positions, with all the query heads that share one head of keys, and
//! walks the keys block by block. It keeps a running maximum and sum for each query, so scores are
//! never held for more than one block, and keys and values are read in place once per task.

mod few;
mod many;
mod operand;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use operand::{Sequence, Vectors};
use unladen_threads::Threads;

use crate::gemm::workspace::{room_for, split};
use crate::gemm::{MatrixMut, tile};
use crate::simd::Isa;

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

impl Block {
    fn len(&self) -> usize {
        self.positions.len() * self.heads.len()
    }

    /// The position and head of each query.
    fn queries(&self) -> impl Iterator<Item = (usize, usize)> {
        self.positions.clone().flat_map(|at| self.heads.clone().map(move |head| (at, head)))
    }

    /// Writes each query's weighted sum, which lie `stride` apart, over the total of its weights.
    #[inline(always)]
    fn write(&self, sums: &[f32], stride: usize, totals: &[f32], output: &mut MatrixMut<'_, f32>) {
        let (dim, mut query) = (output.columns() / self.heads.len(), 0);
        for row in 0..output.rows() {
            for head in 0..self.heads.len() {
                let factor = if totals[query] == 0.0 { 0.0 } else { totals[query].recip() };
                let to = &mut output.row(row)[head * dim..][..dim];
                to.iter_mut().zip(&sums[query * stride..]).for_each(|(to, sum)| *to = sum * factor);
                query += 1;
            }
        }
    }
}

impl Attention<'_> {
    /// How many `f32` of scratch [`run`](Self::run) needs. A longer run's will also do.
    pub fn scratch_len(&self, threads: &Threads) -> usize {
        let many = if self.has_few_queries() { 0 } else { room_for(many::scratch_parts(self)) };
        many.max(room_for(few::scratch_parts(self))).saturating_mul(threads.count())
    }

    /// Writes the result, which is laid out like the queries.
    pub fn run(&self, isa: Isa, threads: &Threads, output: &mut [f32], scratch: &mut [f32]) {
        if output.is_empty() {
            return;
        }
        let parallel = output.len().saturating_mul(self.keys.len) >= PARALLEL_FROM;
        let serial = Threads::serial();
        let threads = if parallel { threads } else { &serial };
        let [positions, heads] = self.block_size(isa, threads.count());
        let attend = if self.has_few_queries() { few::attend } else { many::attend };
        let mut output = MatrixMut::new(output, self.queries.len, self.queries.heads * self.dim);
        let size = [positions, heads * self.dim];
        output.for_each_block_with(threads, size, scratch, |[row, column], output, scratch| {
            let head = column / self.dim;
            let block = Block { positions: row..row + output.rows(), heads: head..head + heads };
            attend(self, isa, &block, output, scratch);
        });
    }

    /// The query heads that share one head of keys.
    fn group(&self) -> usize {
        (self.queries.heads / self.keys.heads.max(1)).max(1)
    }

    fn key_head(&self, block: &Block) -> usize {
        block.heads.start / self.group()
    }

    fn has_few_queries(&self) -> bool {
        self.queries.len.saturating_mul(self.group()) <= few::MAX_QUERIES
    }

    /// The positions and the heads in a block.
    fn block_size(&self, isa: Isa, threads: usize) -> [usize; 2] {
        let (group, width) = (self.group(), tile::width(isa));
        if self.has_few_queries() {
            return [self.queries.len, if self.keys.heads < threads { 1 } else { group }];
        }
        let heads = (1..=group.min(width)).rfind(|&heads| group.is_multiple_of(heads)).unwrap_or(1);
        // The fewest vectors in all, with a little charged for each block.
        let cost = |&positions: &usize| {
            let vectors = |positions: usize| (positions * heads).div_ceil(isa.lanes());
            let (whole, rest) = (self.queries.len / positions, self.queries.len % positions);
            whole * (3 * vectors(positions) + 1) + if rest > 0 { 3 * vectors(rest) + 1 } else { 0 }
        };
        [(1..=width / heads).min_by_key(cost).unwrap_or(1), heads]
    }

    /// The keys from the first to the last that a query of the block sees, in runs of `size`.
    fn visible_keys(&self, block: &Block, size: usize) -> impl Iterator<Item = Range<usize>> {
        let len = self.keys.len;
        let Range { start, end } = match self.visibility {
            Visibility::All => 0..len,
            Visibility::Causal { start } => 0..start.saturating_add(block.positions.end).min(len),
            Visibility::Mask(mask) => {
                unmasked(&mask[block.positions.start * len..block.positions.end * len], len)
            }
        };
        (start..end).step_by(size).map(move |first| first..end.min(first + size))
    }
}

/// The columns from the first to the last that any of a mask's `rows` shows.
fn unmasked(rows: &[f32], width: usize) -> Range<usize> {
    let shows = |&term: &f32| term != f32::NEG_INFINITY;
    let mut start = width;
    let mut end = 0;
    for row in rows.chunks_exact(width.max(1)) {
        start = row[..start].iter().position(shows).unwrap_or(start);
    }
    for row in rows.chunks_exact(width.max(1)).rev() {
        end = row[end..].iter().rposition(shows).map_or(end, |last| end + last + 1);
    }
    start..end
}
