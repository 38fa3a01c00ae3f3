//! Multiplies a slab by two rows at a time, with [`Matrices`].
//!
//! The records and the sums of each two rows are interleaved as the instruction takes them, so the
//! loop over rows shuffles nothing.

use bytemuck::{Pod, Zeroable};

use super::coding::{Coding, Record, SLAB_VECTORS};
use super::slab::Slab;
use crate::quantized::packed::{Matrices, Multiplier, Packed};
use crate::quantized::product::panel::{load_line, store_line};
use crate::simd::{Floats, Ints, Simd};

/// The products, of eight inputs each, that cover a slab.
const DEPTH: usize = SLAB_VECTORS / 2;
/// The pairs of channels in a strip.
const WIDTH: usize = 4;
/// The pairs of rows that take turns, so that a core that runs in order need not wait for a sum.
const TILE_PAIRS: usize = 2;
/// Floats within 2²² of this are whole numbers, as far apart as their bits are. A group's sum
/// starts from its bits, and becomes a float by a subtraction, which is faster than a conversion.
const FLOAT_ORIGIN: f32 = (3 << 22) as f32;

/// The [`Record`]s of two rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pair {
    /// Two words of the first row, and then two of the second.
    words: [[i32; 4]; DEPTH],
    addends: [i32; 2],
}

/// Turns each two records into a [`Pair`].
#[inline(always)]
pub(super) fn pair_records<const GROUPED: bool>(records: &mut [Record]) {
    let origin = if GROUPED { FLOAT_ORIGIN.to_bits().cast_signed() } else { 0 };
    for records in records.as_chunks_mut::<2>().0 {
        let [a, b] = *records;
        let addends = [origin + a.addend, origin + b.addend];
        let mut pair = Pair { words: [[0; 4]; DEPTH], addends };
        for (step, words) in pair.words.iter_mut().enumerate() {
            let at = 2 * step;
            *words = [a.words[at], a.words[at + 1], b.words[at], b.words[at + 1]];
        }
        *records = bytemuck::cast(pair);
    }
}

/// Gives each row a line of sums of its own again.
#[inline(always)]
pub(super) fn separate_sums<S: Packed>(simd: S, unit: impl Matrices<S>, sums: &mut [u8]) {
    let line_len = 2 * S::BYTES;
    for lines in sums.chunks_exact_mut(2 * line_len) {
        let [a, b] = load_line(simd, lines);
        let [c, d] = load_line(simd, &lines[line_len..]);
        let low = unit.unzip(a, b);
        let high = unit.unzip(c, d);
        store_line(simd, [low[0], high[0]], lines);
        store_line(simd, [low[1], high[1]], &mut lines[line_len..]);
    }
}

/// Like [`Slab::add`], for paired records and a slab that is as wide as its strip.
#[inline(always)]
pub(super) fn add<M: Multiplier, C: Coding, const W: usize, const GROUPED: bool>(
    unit: impl Matrices<M::Simd>,
    slab: &Slab<M, W>,
    records: &[Record],
    sums: &mut [u8],
) {
    assert_eq!(2 * W, WIDTH);
    let simd = slab.by.simd();
    let zeros = [simd.splat_i32(0); WIDTH];
    let mut weights = [zeros; DEPTH];
    let mut scales = zeros;
    for (half, vectors) in slab.weights.iter().enumerate() {
        for (step, weights) in weights.iter_mut().enumerate() {
            weights.as_chunks_mut().0[half] = unit.zip(vectors[2 * step], vectors[2 * step + 1]);
        }
        let scale = slab.scales[half].to_bits();
        scales.as_chunks_mut().0[half] = unit.zip(scale, scale);
    }

    let pairs: &[Pair] = bytemuck::cast_slice(records);
    let tiled = pairs.len() / TILE_PAIRS * TILE_PAIRS;
    let (tiled_sums, other_sums) = sums.split_at_mut(tiled * WIDTH * M::Simd::BYTES);
    let zipped = Zipped { simd, unit, weights, scales };
    zipped.add_tiles::<C, GROUPED, TILE_PAIRS>(&pairs[..tiled], tiled_sums);
    zipped.add_tiles::<C, GROUPED, 1>(&pairs[tiled..], other_sums);
}

/// A slab with two channels to a vector.
struct Zipped<S: Packed, U> {
    simd: S,
    unit: U,
    weights: [[S::I32; WIDTH]; DEPTH],
    scales: [S::I32; WIDTH],
}

impl<S: Packed, U: Matrices<S>> Zipped<S, U> {
    #[inline(always)]
    fn add_tiles<C: Coding, const GROUPED: bool, const P: usize>(
        &self,
        pairs: &[Pair],
        sums: &mut [u8],
    ) {
        let Self { simd, unit, .. } = *self;
        let zero = simd.splat_i32(0);
        let tiles = pairs.as_chunks::<P>().0;
        for (pairs, sums) in tiles.iter().zip(sums.chunks_exact_mut(P * WIDTH * S::BYTES)) {
            let mut partials = [[zero; WIDTH]; P];
            for (index, partial) in partials.as_flattened_mut().iter_mut().enumerate() {
                if GROUPED || C::HAS_ADDEND {
                    *partial = unit.spread(pairs[index / WIDTH].addends);
                }
                if !GROUPED {
                    *partial = *partial + simd.load_bytes(&sums[index * S::BYTES..]);
                }
            }
            // Written out, since the compiler finds a loop too long to unroll.
            macro_rules! steps {
                ($($step:literal)*) => {$(
                    for (partials, pair) in partials.iter_mut().zip(pairs) {
                        let inputs = simd.load_i32(&pair.words[$step]);
                        for (partial, weights) in partials.iter_mut().zip(self.weights[$step]) {
                            *partial = unit.add(*partial, weights, inputs);
                        }
                    }
                )*};
            }
            const { assert!(DEPTH == 4) };
            steps!(0 1 2 3);
            for (index, &partial) in partials.as_flattened().iter().enumerate() {
                let sum = &mut sums[index * S::BYTES..];
                let new = if GROUPED {
                    let real = partial.bits_to_float() - simd.splat(FLOAT_ORIGIN);
                    let scale = self.scales[index % WIDTH].bits_to_float();
                    real.mul_add(scale, simd.load_bytes(sum).bits_to_float()).to_bits()
                } else {
                    partial
                };
                simd.store_bytes(new, sum);
            }
        }
    }
}
