//! One row of the input times whole cache lines of weights, where a line is four vectors.
//!
//! With vectors that short, a step's prefetches and checks would outnumber its products.

use half::bf16;

use super::few_rows::{PREFETCH_BYTES, ROWS, Reals, cut, prefetch};
use super::step::{Nibbles, Step};
use crate::quantized::packed::{CACHE_LINE, Multiplier, Packed, Vector};
use crate::simd::{Floats, Ints, Simd};

/// The steps of a line.
const STEPS: usize = 4;

/// How many of a row's `steps` this module can take.
#[inline(always)]
pub(super) fn covered<M: Multiplier>(steps: usize) -> usize {
    let suits = M::FULL_RANGE && STEPS * M::Simd::BYTES == CACHE_LINE;
    if suits { steps / STEPS * STEPS } else { 0 }
}

/// Repeats `body` for each step of a line. The compiler finds a loop too long to unroll.
macro_rules! each_step {
    (|$place:ident| $body:block) => {
        each_step!($place $body 0 1 2 3)
    };
    ($place:ident $body:block $($number:literal)*) => {{
        $({
            let $place: usize = $number;
            $body
        })*
    }};
}

/// Multiplies `steps`, which fill whole lines, by the weights of each row.
#[inline(always)]
pub(super) fn dot_steps<M: Multiplier, T: Step<M>>(
    by: M,
    kind: T,
    steps: &[u8],
    weights: [&[u8]; ROWS],
) -> [Vector<M>; ROWS] {
    let simd = by.simd();
    let bytes = M::Simd::BYTES;
    let mut sums = [[simd.splat_i32(0); 2]; ROWS];
    for (index, steps) in steps.chunks_exact(STEPS * T::LEN).enumerate() {
        let lines = cut(weights, index * CACHE_LINE, CACHE_LINE);
        prefetch(simd, lines, PREFETCH_BYTES);
        each_step!(|place| {
            for (sums, weights) in sums.iter_mut().zip(cut(lines, place * bytes, bytes)) {
                *sums = kind.accumulate(*sums, &steps[place * T::LEN..], weights);
            }
        });
    }
    let mut totals = [simd.splat_i32(0); ROWS];
    for (total, [gross, excess]) in totals.iter_mut().zip(sums) {
        *total = gross - excess;
    }
    totals
}

/// Likewise where each step has a scale of its own.
#[inline(always)]
pub(super) fn dot_short_groups<M: Multiplier>(
    by: M,
    nibbles: Nibbles<M>,
    steps: &[u8],
    weights: [&[u8]; ROWS],
    scales: [&[bf16]; ROWS],
) -> Reals<M> {
    let simd = by.simd();
    let bytes = M::Simd::BYTES;
    let step_len = Nibbles::<M>::LEN;
    let mut sums = [simd.zero(); ROWS];
    for (index, steps) in steps.chunks_exact(STEPS * step_len).enumerate() {
        let lines = cut(weights, index * CACHE_LINE, CACHE_LINE);
        prefetch(simd, lines, PREFETCH_BYTES);
        let mut widened = [[0.0; STEPS]; ROWS];
        for (widened, scales) in widened.iter_mut().zip(cut(scales, index * STEPS, STEPS)) {
            simd.store(simd.load_bf16(scales), widened);
        }
        each_step!(|place| {
            for (row, weights) in cut(lines, place * bytes, bytes).into_iter().enumerate() {
                let dot = nibbles.dot(&steps[place * step_len..], weights).to_float();
                sums[row] = dot.mul_add(simd.splat(widened[row][place]), sums[row]);
            }
        });
    }
    sums
}
