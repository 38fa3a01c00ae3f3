//! Operations on the bytes and 16-bit halves packed in each 32-bit lane.
//!
//! This is all that differs between instruction sets. A lane holds a *pair* of `i16` or a *quad* of
//! bytes, and products are sums over a lane.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod engine;
mod portable;
#[cfg(target_arch = "x86_64")]
mod vnni;

use half::bf16;

pub use engine::Engine;
pub(super) use engine::{Multiplier, WithMultiplier};

use super::Encoding;
use crate::simd::{Floats, Ints, MAX_LANES, Simd};

/// Like [`crate::dispatch`], with the widest token that is [`Packed`].
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            $crate::simd::Isa::Portable(simd) => $crate::quantized::packed::dispatch!(@ simd, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2(simd) => $crate::quantized::packed::dispatch!(@ simd, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512(simd) => $crate::quantized::packed::dispatch!(@ simd.avx2(), $simd, $body),
        }
    };
    (@ $token:expr, $simd:ident, $body:expr) => {{
        let $simd = $token;
        $crate::simd::Simd::vectorize($simd, #[inline(always)] || $body)
    }};
}
pub(super) use dispatch;

/// The most bytes in a vector.
pub(super) const MAX_BYTES: usize = 4 * MAX_LANES;

/// Loads and stores use the start of their slice, and panic if it is too short.
pub(super) trait Packed: Simd {
    /// Bytes in a vector.
    const BYTES: usize = 4 * Self::LANES;
    /// Halves in a vector, which is also the number of lanes in two.
    const HALVES: usize = 2 * Self::LANES;

    fn load_bytes(self, from: &[u8]) -> Self::I32;
    fn store_bytes(self, vector: Self::I32, to: &mut [u8]);
    /// Loads `HALVES` signed bytes as halves.
    fn load_widened(self, from: &[u8]) -> Self::I32;
    /// Adds the halves of `offset` to two vectors of small integers, and stores them as bytes.
    fn store_narrowed(self, vectors: [Self::I32; 2], offset: Self::I32, to: &mut [u8]);
    /// Loads one scale into every four lanes.
    fn load_spread(self, from: &[bf16]) -> Self::F32;

    fn add_halves(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn sub_halves(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// Multiplies halves, and adds the two products in each lane.
    fn dot_pairs(self, a: Self::I32, b: Self::I32) -> Self::I32;
    /// Multiplies bytes, and adds the two products in each half. The sum must fit.
    fn dot_bytes(self, unsigned: Self::I32, signed: Self::I32) -> Self::I32;

    /// Pairs each half of `a` with that of `b`. The lanes come in the order that
    /// [`Self::restore_order`] undoes.
    fn zip_halves(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2];
    fn restore_order(self, zipped: [Self::I32; 2]) -> [Self::I32; 2];
    /// Turns each lane's four signed bytes into two pairs.
    fn split_quads(self, quads: Self::I32) -> [Self::I32; 2];
    /// Turns each lane's eight nibbles, low one first, into two quads of `nibble - 8`.
    fn split_nibbles(self, nibbles: Self::I32) -> [Self::I32; 2];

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

    /// Loads up to `HALVES` int8 values, less their zero point, as floats.
    #[inline(always)]
    fn load_centered(self, from: &[i8], zero_point: Self::I32) -> [Self::F32; 2] {
        let padded;
        let from = if from.len() >= Self::HALVES {
            from
        } else {
            padded = pad(bytemuck::cast_slice(from));
            bytemuck::cast_slice(&padded)
        };
        let (low, high) = (self.load_i8(from), self.load_i8(&from[Self::LANES..]));
        [(low - zero_point).to_float(), (high - zero_point).to_float()]
    }

    /// Loads up to `HALVES` floats.
    #[inline(always)]
    fn load_two(self, from: &[f32]) -> [Self::F32; 2] {
        let (low, high) = from.split_at(from.len().min(Self::LANES));
        [self.load_partial(low), self.load_partial(high)]
    }

    /// Stores up to `HALVES` floats.
    #[inline(always)]
    fn store_two(self, vectors: [Self::F32; 2], to: &mut [f32]) {
        let (low, high) = to.split_at_mut(to.len().min(Self::LANES));
        self.store_partial(vectors[0], low);
        self.store_partial(vectors[1], high);
    }
}

#[cold]
fn pad(bytes: &[u8]) -> [u8; MAX_BYTES] {
    let mut padded = [0; MAX_BYTES];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// Rounds, limits and stores results that are counted in steps of an [`Encoding`]'s scale.
#[derive(Clone, Copy)]
pub(super) struct Encoder<S: Packed> {
    simd: S,
    low: S::F32,
    high: S::F32,
    zero_point: S::I32,
}

impl<S: Packed> Encoder<S> {
    #[inline(always)]
    pub(super) fn new(simd: S, encoding: Encoding) -> Self {
        let zero_point = encoding.affine.zero_point;
        Self {
            simd,
            low: simd.splat((i32::from(encoding.min) - zero_point) as f32),
            high: simd.splat((i32::from(encoding.max) - zero_point) as f32),
            zero_point: simd.splat_halves(zero_point as i16),
        }
    }

    /// Stores as many of the `HALVES` results as fit. NaN becomes the lowest value.
    #[inline(always)]
    pub(super) fn store(self, steps: [S::F32; 2], to: &mut [i8]) {
        let to = bytemuck::cast_slice_mut(to);
        let rounded = [self.round(steps[0]), self.round(steps[1])];
        if to.len() >= S::HALVES {
            return self.simd.store_narrowed(rounded, self.zero_point, to);
        }
        let mut bytes = [0; MAX_BYTES];
        self.simd.store_narrowed(rounded, self.zero_point, &mut bytes);
        to.copy_from_slice(&bytes[..to.len()]);
    }

    #[inline(always)]
    fn round(self, steps: S::F32) -> S::I32 {
        self.low.at_least(steps).at_most(self.high).round_to_int()
    }
}
