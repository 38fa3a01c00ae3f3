//! Operations on the bytes and 16-bit halves packed in each 32-bit lane.
//!
//! This is all that differs between instruction sets. A lane holds a *pair* of `i16` or a *quad* of
//! bytes, and products are sums over a lane. Zipping and narrowing work within each *block* of
//! sixteen bytes, as the instructions do, so that one undoes the other.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod encoder;
mod engine;
mod extensions;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(not(target_feature = "simd128"))]
mod portable;
#[cfg(target_feature = "simd128")]
mod simd128;

use half::bf16;

pub(super) use encoder::Encoder;
pub use engine::Engine;
pub(super) use engine::{Choice, Multiplier, Vector, engage};
pub(super) use extensions::{ByLane, Matrices};

use crate::simd::{Ints, MAX_LANES, Simd};

/// The most bytes in a vector.
pub(super) const MAX_BYTES: usize = 4 * MAX_LANES;
pub(super) const CACHE_LINE: usize = 64;
/// The bytes in a block.
pub(super) const BLOCK_BYTES: usize = 16;

/// Loads and stores use the start of their slice, and panic if it is too short.
pub(super) trait Packed: Simd {
    /// Bytes in a vector, which is also the number of lanes in four.
    const BYTES: usize = 4 * Self::LANES;
    /// Halves in a vector, which is also the number of lanes in two.
    const HALVES: usize = 2 * Self::LANES;
    /// What is added to int8 inputs before their bytes are multiplied: 128 where the instructions
    /// take one operand as unsigned, and otherwise nothing.
    const INPUT_OFFSET: u8 = 128;
    /// Whether [`Self::store_half`] is as fast for any length as for a whole half.
    const MASKS_STORES: bool = false;

    fn load_bytes(self, from: &[u8]) -> Self::I32;
    fn store_bytes(self, vector: Self::I32, to: &mut [u8]);
    /// Loads `HALVES` signed bytes as halves.
    fn load_widened(self, from: &[u8]) -> Self::I32;
    /// Loads one scale into each block.
    fn load_spread(self, from: &[bf16]) -> Self::F32;
    /// Moves the last `HALVES` bytes to the front.
    fn high_half(self, vector: Self::I32) -> Self::I32;

    fn add_halves(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn sub_halves(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// Multiplies halves, and adds the two products in each lane.
    fn dot_pairs(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// Multiplies bytes, and adds the two products in each half. The sum must fit. `inputs` are
    /// unsigned if there is an [`INPUT_OFFSET`](Self::INPUT_OFFSET), and `weights` are signed.
    fn dot_bytes(self, inputs: Self::I32, weights: Self::I32) -> Self::I32;

    /// Pairs each byte of `a` with that of `b`: those in the front of each block, then the rest.
    fn zip_bytes(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2];
    /// Likewise for halves.
    fn zip_halves(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2];
    /// Puts the results of a zip in the order of its operands.
    fn order_zipped(self, zipped: [Self::I32; 2]) -> [Self::I32; 2];
    /// Rounds ties to even. NaN and lanes below the range of `i16` give its end, or less.
    fn round_saturating(self, vector: Self::F32) -> Self::I32;
    /// Adds the halves of `offset`, saturates to signed bytes, and raises those to `floor`'s. Each
    /// block of the result holds that block of every vector.
    fn narrow(self, vectors: [Self::I32; 4], offset: Self::I32, floor: Self::I32) -> Self::I32;
    /// Puts the result of [`Self::narrow`] in the order of its vectors.
    fn order_narrowed(self, bytes: Self::I32) -> Self::I32;
    /// Turns each lane's four signed bytes into two pairs.
    fn split_quads(self, quads: Self::I32) -> [Self::I32; 2];
    /// Turns each lane's eight nibbles, low one first, into two quads of `nibble - 8`.
    fn split_nibbles(self, nibbles: Self::I32) -> [Self::I32; 2];

    /// The low nibble of each byte, and the high one.
    #[inline(always)]
    fn mask_nibbles(self, bytes: Self::I32) -> [Self::I32; 2] {
        let mask = self.splat_bytes(0x0f);
        [bytes & mask, bytes.shift_right_logical(4) & mask]
    }

    /// Keeps the compiler from regrouping a chain of sums, which would spill registers.
    #[inline(always)]
    fn settle(self, vector: Self::I32) -> Self::I32 {
        vector
    }

    #[inline(always)]
    fn splat_halves(self, value: i16) -> Self::I32 {
        self.splat_i32(bytemuck::cast([value; 2]))
    }

    #[inline(always)]
    fn splat_bytes(self, value: u8) -> Self::I32 {
        self.splat_i32(bytemuck::cast([value; 4]))
    }

    /// Adds the two halves of each lane.
    #[inline(always)]
    fn sum_pairs(self, pairs: Self::I32) -> Self::I32 {
        self.dot_pairs(pairs, self.splat_halves(1))
    }

    /// Like [`Self::load_bytes`], with zeros past the end of `from`.
    #[inline(always)]
    fn load_bytes_partial(self, from: &[u8]) -> Self::I32 {
        if from.len() >= Self::BYTES { self.load_bytes(from) } else { self.load_bytes(&pad(from)) }
    }

    /// Like [`Self::load_widened`], with zeros past the end of `from`.
    #[inline(always)]
    fn load_widened_partial(self, from: &[u8]) -> Self::I32 {
        if from.len() >= Self::HALVES {
            self.load_widened(from)
        } else {
            self.load_widened(&pad(from))
        }
    }

    /// Stores as many bytes as fit.
    #[inline(always)]
    fn store_bytes_partial(self, vector: Self::I32, to: &mut [u8]) {
        if to.len() >= Self::BYTES {
            return self.store_bytes(vector, to);
        }
        let mut bytes = [0; MAX_BYTES];
        self.store_bytes(vector, &mut bytes);
        to.copy_from_slice(&bytes[..to.len()]);
    }

    /// Fills `to`, which holds `HALVES` bytes at most.
    #[inline(always)]
    fn store_half(self, vector: Self::I32, to: &mut [u8]) {
        self.store_bytes_partial(vector, to);
    }

    /// Loads up to `BYTES` int8 values, less their zero point, as floats.
    #[inline(always)]
    fn load_centered(self, from: &[i8], zero_point: Self::I32) -> [Self::F32; 4] {
        let padded;
        let from = if from.len() >= Self::BYTES {
            from
        } else {
            padded = pad(bytemuck::cast_slice(from));
            bytemuck::cast_slice(&padded)
        };
        let mut vectors = [self.zero(); 4];
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = (self.load_i8(&from[index * Self::LANES..]) - zero_point).to_float();
        }
        vectors
    }

    /// Loads up to `N` vectors of floats, with zeros past the end of `from`.
    #[inline(always)]
    fn load_floats<const N: usize>(self, from: &[f32]) -> [Self::F32; N] {
        let mut vectors = [self.zero(); N];
        let whole = from.len() >= N * Self::LANES;
        for (index, vector) in vectors.iter_mut().enumerate() {
            let from = from.get(index * Self::LANES..).unwrap_or_default();
            *vector = if whole { self.load(from) } else { self.load_partial(from) };
        }
        vectors
    }

    /// Stores as many floats as fit.
    #[inline(always)]
    fn store_floats<const N: usize>(self, vectors: [Self::F32; N], to: &mut [f32]) {
        for (index, vector) in vectors.into_iter().enumerate() {
            self.store_partial(vector, to.get_mut(index * Self::LANES..).unwrap_or_default());
        }
    }
}

#[cold]
fn pad(bytes: &[u8]) -> [u8; MAX_BYTES] {
    let mut padded = [0; MAX_BYTES];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// Multiplies each of `vectors` by `factor`.
#[inline(always)]
pub(super) fn scaled<S: Packed>([a, b, c, d]: [S::F32; 4], factor: S::F32) -> [S::F32; 4] {
    [a * factor, b * factor, c * factor, d * factor]
}
