//! How the stored words of a slab become vectors, and how the inputs that meet them are staged.

use bytemuck::{Pod, Zeroable};

use crate::quantized::packed::{Multiplier, Packed, Vector};
use crate::simd::Simd;

/// The vectors of weights in a slab. Each meets one word of a row's inputs.
pub(super) const SLAB_VECTORS: usize = 8;
/// The most inputs that a slab meets.
pub(super) const MOST_INPUTS: usize = 4 * SLAB_VECTORS;

/// The inputs of one row for one slab.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    pub(super) words: [i32; SLAB_VECTORS],
    /// What is added to their products with the stored weights.
    pub(super) addend: i32,
}

pub(super) trait Coding {
    /// The words of a channel's weights in a slab.
    const WORDS: usize;
    /// The inputs that a slab meets.
    const INPUTS: usize;
    /// Whether a record's addend can be other than zero.
    const HAS_ADDEND: bool = false;

    /// Stages the first [`INPUTS`](Self::INPUTS) of `inputs`.
    fn stage<S: Packed>(inputs: &[i8], zero_point: i8) -> Record;
    /// What a staged input of zero is worth in a product.
    fn zero<S: Packed>(zero_point: i8) -> i32;
    /// A record whose products are the sums of the weights.
    fn ones() -> Record;
    /// The vectors of a slab, from its first [`WORDS`](Self::WORDS) stored words.
    fn split<S: Packed>(simd: S, words: &[S::I32]) -> [S::I32; SLAB_VECTORS];
    /// The partial sum that a record starts from.
    #[inline(always)]
    fn start<M: Multiplier>(by: M, _: &Record) -> Vector<M> {
        by.simd().splat_i32(0)
    }
    fn add<M: Multiplier>(
        by: M,
        partial: Vector<M>,
        inputs: Vector<M>,
        weights: Vector<M>,
    ) -> Vector<M>;
    /// The value of a record's partial sum.
    #[inline(always)]
    fn total<M: Multiplier>(_: M, partial: Vector<M>, _: &Record) -> Vector<M> {
        partial
    }
}

/// 4-bit weights. As stored, with eight added, they take the place of the unsigned operand. The low
/// nibbles of a word meet four even inputs, and the high ones four odd inputs.
pub(super) struct Nibbles;

impl Coding for Nibbles {
    const WORDS: usize = SLAB_VECTORS / 2;
    const INPUTS: usize = MOST_INPUTS;
    const HAS_ADDEND: bool = true;

    #[inline(always)]
    fn stage<S: Packed>(inputs: &[i8], _: i8) -> Record {
        const LOW_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        const SIGNS: u64 = 0x0080_0080_0080_0080;
        let gather = |spread: u64| {
            let pairs = (spread | spread >> 8) & 0x0000_ffff_0000_ffff;
            (pairs | pairs >> 16) & 0xffff_ffff
        };
        // Eight inputs at a time, since the compiler would take them one by one. Each goes to a
        // quarter of a word, where flipping its sign raises it by 128 and the sums cannot overflow.
        let mut staged: [u64; 4] =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&inputs[..MOST_INPUTS]));
        let mut raised_sums = 0;
        for eight in &mut staged {
            let even = *eight & LOW_BYTES;
            let odd = *eight >> 8 & LOW_BYTES;
            raised_sums += (even ^ SIGNS) + (odd ^ SIGNS);
            *eight = gather(even) | gather(odd) << 32;
        }
        // The product has the sum of the four quarters in its highest.
        let raised_sum = raised_sums.wrapping_mul(0x0001_0001_0001_0001) >> 48;
        let sum = raised_sum as i32 - 128 * MOST_INPUTS as i32;
        Record { words: bytemuck::cast(staged), addend: -8 * sum }
    }

    #[inline(always)]
    fn zero<S: Packed>(zero_point: i8) -> i32 {
        zero_point.into()
    }

    #[inline(always)]
    fn ones() -> Record {
        Record { words: bytemuck::cast([1_u8; MOST_INPUTS]), addend: -8 * MOST_INPUTS as i32 }
    }

    #[inline(always)]
    fn split<S: Packed>(simd: S, words: &[S::I32]) -> [S::I32; SLAB_VECTORS] {
        let mut vectors = [words[0]; SLAB_VECTORS];
        for (pair, &word) in vectors.as_chunks_mut().0.iter_mut().zip(&words[..Self::WORDS]) {
            *pair = simd.mask_nibbles(word);
        }
        vectors
    }

    #[inline(always)]
    fn start<M: Multiplier>(by: M, record: &Record) -> Vector<M> {
        by.simd().splat_i32(if M::FULL_RANGE { record.addend } else { 0 })
    }

    #[inline(always)]
    fn add<M: Multiplier>(
        by: M,
        partial: Vector<M>,
        inputs: Vector<M>,
        weights: Vector<M>,
    ) -> Vector<M> {
        by.add_quads(partial, weights, inputs)
    }

    #[inline(always)]
    fn total<M: Multiplier>(by: M, partial: Vector<M>, record: &Record) -> Vector<M> {
        if M::FULL_RANGE { partial } else { by.total(partial) + by.simd().splat_i32(record.addend) }
    }
}

/// 8-bit weights, where an instruction multiplies quads of any bytes.
pub(super) struct Quads;

impl Coding for Quads {
    const WORDS: usize = SLAB_VECTORS;
    const INPUTS: usize = MOST_INPUTS;

    #[inline(always)]
    fn stage<S: Packed>(inputs: &[i8], _: i8) -> Record {
        let words: [i32; SLAB_VECTORS] =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&inputs[..MOST_INPUTS]));
        Record {
            words: words.map(|word| word ^ i32::from_ne_bytes([S::INPUT_OFFSET; 4])),
            addend: 0,
        }
    }

    #[inline(always)]
    fn zero<S: Packed>(zero_point: i8) -> i32 {
        i32::from(zero_point) + i32::from(S::INPUT_OFFSET)
    }

    #[inline(always)]
    fn ones() -> Record {
        Record { words: bytemuck::cast([1_u8; MOST_INPUTS]), addend: 0 }
    }

    #[inline(always)]
    fn split<S: Packed>(_: S, words: &[S::I32]) -> [S::I32; SLAB_VECTORS] {
        let mut vectors = [words[0]; SLAB_VECTORS];
        vectors.copy_from_slice(&words[..SLAB_VECTORS]);
        vectors
    }

    #[inline(always)]
    fn add<M: Multiplier>(
        by: M,
        partial: Vector<M>,
        inputs: Vector<M>,
        weights: Vector<M>,
    ) -> Vector<M> {
        by.add_quads(partial, inputs, weights)
    }
}

/// 8-bit weights elsewhere. Both operands are widened to pairs, and the inputs lose their zero point.
pub(super) struct Pairs;

impl Coding for Pairs {
    const WORDS: usize = SLAB_VECTORS / 2;
    const INPUTS: usize = MOST_INPUTS / 2;

    #[inline(always)]
    fn stage<S: Packed>(inputs: &[i8], zero_point: i8) -> Record {
        let mut staged = [0; MOST_INPUTS / 2];
        for (centered, &input) in staged.iter_mut().zip(&inputs[..Self::INPUTS]) {
            *centered = i16::from(input) - i16::from(zero_point);
        }
        Record { words: bytemuck::cast(staged), addend: 0 }
    }

    #[inline(always)]
    fn zero<S: Packed>(_: i8) -> i32 {
        0
    }

    #[inline(always)]
    fn ones() -> Record {
        Record { words: bytemuck::cast([1_i16; MOST_INPUTS / 2]), addend: 0 }
    }

    #[inline(always)]
    fn split<S: Packed>(simd: S, words: &[S::I32]) -> [S::I32; SLAB_VECTORS] {
        let mut vectors = [words[0]; SLAB_VECTORS];
        for (pair, &word) in vectors.as_chunks_mut().0.iter_mut().zip(&words[..Self::WORDS]) {
            *pair = simd.split_quads(word);
        }
        vectors
    }

    #[inline(always)]
    fn add<M: Multiplier>(
        by: M,
        partial: Vector<M>,
        inputs: Vector<M>,
        weights: Vector<M>,
    ) -> Vector<M> {
        by.add_pairs(partial, inputs, weights)
    }
}
