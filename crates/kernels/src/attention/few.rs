//! Attention for a few queries, as in decoding, with the keys in lanes.

use unladen_threads::Threads;

use super::{Attention, Block, Visibility, split};
use crate::elementwise::math::exp_nonpositive;
use crate::gemm::{Epilogue, Matrix, MatrixMut, Product, gemm};
use crate::simd::{Floats, Isa, Simd, dispatch};

/// The most queries that share a head of keys. More fill enough lanes by themselves.
pub(super) const MAX_QUERIES: usize = 8;

pub(super) const KEY_BLOCK: usize = 256;

const FIRST_KEYS: usize = 64;

/// The lengths of the queries, the sums, the scores, and widened keys or values.
pub(super) fn scratch_parts(attention: &Attention<'_>) -> [usize; 4] {
    let (dim, keys) = (attention.dim, attention.keys.len.min(KEY_BLOCK));
    let widened = if attention.keys.is_float() && attention.values.is_float() { 0 } else { keys };
    let vectors = dim.saturating_mul(MAX_QUERIES);
    [vectors, vectors, MAX_QUERIES * keys, dim.saturating_mul(widened)]
}

pub(super) fn attend(
    attention: &Attention<'_>,
    isa: Isa,
    block: &Block,
    mut output: MatrixMut<'_, f32>,
    scratch: &mut [f32],
) {
    let (dim, count, key_head) = (attention.dim, block.len(), attention.key_head(block));
    let [queries, sums, scores, widened] = split(scratch, scratch_parts(attention));
    // A model's weights push these out of every cache between calls. Later ones are prefetched
    // by the products.
    for sequence in [&attention.keys, &attention.values] {
        sequence.prefetch(0..FIRST_KEYS, key_head, dim).finish(isa);
    }
    let (mut maxima, mut totals) = ([f32::NEG_INFINITY; MAX_QUERIES], [0.0; MAX_QUERIES]);
    attention.queries.widen(isa, block.queries(), dim, queries);
    sums[..count * dim].fill(0.0);

    for keys in attention.visible_keys(block, KEY_BLOCK) {
        let product = Product {
            a: Matrix::new(&*queries, count, dim),
            b: attention.keys.matrix(isa, keys.clone(), key_head, dim, widened).transposed(),
            epilogue: Epilogue { alpha: attention.scale, ..Epilogue::default() },
        };
        gemm(isa, &Threads::serial(), &product, MatrixMut::new(scores, count, keys.len()));
        for (query, (position, _)) in block.queries().enumerate() {
            let scores = &mut scores[query * keys.len()..][..keys.len()];
            match attention.visibility {
                Visibility::All => {}
                Visibility::Causal { start } => {
                    let seen = start.saturating_add(position + 1).clamp(keys.start, keys.end);
                    scores[seen - keys.start..].fill(f32::NEG_INFINITY);
                }
                Visibility::Mask(mask) => {
                    let mask = &mask[position * attention.keys.len..][keys.clone()];
                    scores.iter_mut().zip(mask).for_each(|(score, mask)| *score += mask);
                }
            }
            let (maximum, total) = (&mut maxima[query], &mut totals[query]);
            let sum = &mut sums[query * dim..][..dim];
            dispatch!(isa, |simd| advance(simd, scores, maximum, total, sum));
        }
        let product = Product {
            a: Matrix::new(&*scores, count, keys.len()),
            b: attention.values.matrix(isa, keys, key_head, dim, widened),
            epilogue: Epilogue { accumulate: true, ..Epilogue::default() },
        };
        gemm(isa, &Threads::serial(), &product, MatrixMut::new(sums, count, dim));
    }
    block.write(sums, dim, &totals, &mut output);
}

/// Turns `scores` into weights relative to the largest score so far, which is `maximum`, and adds
/// them to `total`. If the maximum rises, `total` and the weighted `sum` are rescaled to it.
#[inline(always)]
fn advance<S: Simd>(
    simd: S,
    scores: &mut [f32],
    maximum: &mut f32,
    total: &mut f32,
    sum: &mut [f32],
) {
    let lowest = simd.splat(f32::NEG_INFINITY);
    let mut largest = simd.splat(*maximum);
    for chunk in scores.chunks(S::LANES) {
        largest =
            largest.max(simd.load_partial(chunk).select(simd.first_lanes(chunk.len()), lowest));
    }
    let largest = largest.max_lane();
    if largest == f32::NEG_INFINITY {
        return scores.fill(0.0);
    }

    let mut added = simd.zero();
    for chunk in scores.chunks_mut(S::LANES) {
        let shifted = simd.load_partial(chunk) - simd.splat(largest);
        let weights =
            exp_nonpositive(simd, shifted).select(simd.first_lanes(chunk.len()), simd.zero());
        simd.store_partial(weights, chunk);
        added = added + weights;
    }
    if *total != 0.0 && largest != *maximum {
        let factor = (*maximum - largest).exp();
        *total *= factor;
        sum.iter_mut().for_each(|value| *value *= factor);
    }
    *total += added.sum();
    *maximum = largest;
}
