//! Packed operations in WebAssembly's 128-bit vectors.
// Only loads and stores are unsafe here, but the macro serves every instruction set.
#![allow(unsafe_code, unused_unsafe)]

use std::arch::wasm32::*;

use half::bf16;

use super::Packed;
use crate::simd::wrap::intrinsics;
use crate::simd::{Floats, Simd, Simd128};

type Lanes = <Simd128 as Simd>::I32;

/// Adding this to a small float leaves the nearest integer in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

impl Packed for Simd128 {
    intrinsics! {
        fn load_bytes(self, from: &[u8]) -> Lanes {
            self.ints(v128_load(from[..16].as_ptr().cast()))
        }

        fn store_bytes(self, vector: Lanes, to: &mut [u8]) {
            v128_store(to[..16].as_mut_ptr().cast(), vector.0);
        }

        fn load_widened(self, from: &[u8]) -> Lanes {
            self.ints(i16x8_load_extend_i8x8(from[..8].as_ptr().cast()))
        }

        fn load_spread(self, from: &[bf16]) -> Self::F32 {
            self.splat(f32::from_bits(u32::from(from[0].to_bits()) << 16))
        }

        fn high_half(self, vector: Lanes) -> Lanes {
            self.ints(i64x2_shuffle::<1, 1>(vector.0, vector.0))
        }

        fn add_halves(self, a: Lanes, b: Lanes) -> Lanes {
            self.ints(i16x8_add(a.0, b.0))
        }

        fn sub_halves(self, a: Lanes, b: Lanes) -> Lanes {
            self.ints(i16x8_sub(a.0, b.0))
        }

        fn dot_pairs(self, a: Lanes, b: Lanes) -> Lanes {
            self.ints(i32x4_dot_i16x8(a.0, b.0))
        }

        // A tile takes each operand apart once for all of its products.
        fn dot_bytes(self, inputs: Lanes, weights: Lanes) -> Lanes {
            let even_inputs = v128_and(inputs.0, i16x8_splat(0xff));
            let even = i16x8_mul(even_inputs, i16x8_shr(i16x8_shl(weights.0, 8), 8));
            let odd = i16x8_mul(u16x8_shr(inputs.0, 8), i16x8_shr(weights.0, 8));
            self.ints(i16x8_add(even, odd))
        }

        fn zip_bytes(self, a: Lanes, b: Lanes) -> [Lanes; 2] {
            let front = i8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>;
            let back = i8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>;
            [self.ints(front(a.0, b.0)), self.ints(back(a.0, b.0))]
        }

        fn zip_halves(self, a: Lanes, b: Lanes) -> [Lanes; 2] {
            let front = i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(a.0, b.0);
            [self.ints(front), self.ints(i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(a.0, b.0))]
        }

        fn order_zipped(self, zipped: [Lanes; 2]) -> [Lanes; 2] {
            zipped
        }

        fn round_saturating(self, vector: Self::F32) -> Lanes {
            // The conversion to integers takes several instructions on x86, and turns NaN into zero.
            let raised = self.splat(i16::MIN.into()).at_least(vector);
            let bounded = raised.at_most(self.splat(i16::MAX.into()));
            (bounded + self.splat(ROUNDER)).to_bits() - self.splat(ROUNDER).to_bits()
        }

        fn narrow(self, vectors: [Lanes; 4], offset: Lanes, floor: Lanes) -> Lanes {
            let [a, b, c, d] = vectors;
            let low = i16x8_add_sat(i16x8_narrow_i32x4(a.0, b.0), offset.0);
            let high = i16x8_add_sat(i16x8_narrow_i32x4(c.0, d.0), offset.0);
            self.ints(i8x16_max(i8x16_narrow_i16x8(low, high), floor.0))
        }

        fn order_narrowed(self, bytes: Lanes) -> Lanes {
            bytes
        }

        fn split_quads(self, quads: Lanes) -> [Lanes; 2] {
            unzip_lanes(self, i16x8_extend_low_i8x16(quads.0), i16x8_extend_high_i8x16(quads.0))
        }

        fn split_nibbles(self, nibbles: Lanes) -> [Lanes; 2] {
            let [even, odd] = self.mask_nibbles(nibbles);
            let [front, back] = self.zip_bytes(even, odd);
            let eight = i8x16_splat(8);
            unzip_lanes(self, i8x16_sub(front.0, eight), i8x16_sub(back.0, eight))
        }
    }
}

/// The even lanes of two vectors, and the odd ones.
#[inline(always)]
fn unzip_lanes(simd: Simd128, front: v128, back: v128) -> [Lanes; 2] {
    let even = i32x4_shuffle::<0, 2, 4, 6>(front, back);
    [simd.ints(even), simd.ints(i32x4_shuffle::<1, 3, 5, 7>(front, back))]
}
