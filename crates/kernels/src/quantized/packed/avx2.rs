//! Packed operations in AVX2.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use half::bf16;

use super::Packed;
use crate::simd::Avx2;
use crate::simd::wrap::intrinsics;

#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut vector: __m256i) -> __m256i {
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags))
    };
    vector
}

impl Packed for Avx2 {
    intrinsics! {
        fn settle(self, vector: Self::I32) -> Self::I32 {
            self.ints(opaque(vector.into()))
        }

        fn load_bytes(self, from: &[u8]) -> Self::I32 {
            self.ints(_mm256_loadu_si256(from[..32].as_ptr().cast()))
        }

        fn store_bytes(self, vector: Self::I32, to: &mut [u8]) {
            _mm256_storeu_si256(to[..32].as_mut_ptr().cast(), vector.into());
        }

        fn load_widened(self, from: &[u8]) -> Self::I32 {
            self.ints(_mm256_cvtepi8_epi16(_mm_loadu_si128(from[..16].as_ptr().cast())))
        }

        fn high_half(self, vector: Self::I32) -> Self::I32 {
            self.ints(_mm256_castsi128_si256(_mm256_extracti128_si256::<1>(vector.into())))
        }

        fn load_spread(self, from: &[bf16]) -> Self::F32 {
            let both = _mm256_set1_epi32(from[..2].as_ptr().cast::<i32>().read_unaligned());
            let (first, second) = (_mm_set1_epi32(0x0100_ffff), _mm_set1_epi32(0x0302_ffff));
            let spread = _mm256_shuffle_epi8(both, _mm256_setr_m128i(first, second));
            self.floats(_mm256_castsi256_ps(spread))
        }

        fn add_halves(self, a: Self::I32, b: Self::I32) -> Self::I32 {
            self.ints(_mm256_add_epi16(a.into(), b.into()))
        }

        fn sub_halves(self, a: Self::I32, b: Self::I32) -> Self::I32 {
            self.ints(_mm256_sub_epi16(a.into(), b.into()))
        }

        fn dot_pairs(self, a: Self::I32, b: Self::I32) -> Self::I32 {
            self.ints(_mm256_madd_epi16(a.into(), b.into()))
        }

        fn dot_bytes(self, inputs: Self::I32, weights: Self::I32) -> Self::I32 {
            self.ints(_mm256_maddubs_epi16(inputs.into(), weights.into()))
        }

        fn zip_bytes(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2] {
            let (a, b) = (a.into(), b.into());
            [self.ints(_mm256_unpacklo_epi8(a, b)), self.ints(_mm256_unpackhi_epi8(a, b))]
        }

        fn zip_halves(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2] {
            let (a, b) = (a.into(), b.into());
            [self.ints(_mm256_unpacklo_epi16(a, b)), self.ints(_mm256_unpackhi_epi16(a, b))]
        }

        fn order_zipped(self, zipped: [Self::I32; 2]) -> [Self::I32; 2] {
            let (a, b) = (zipped[0].into(), zipped[1].into());
            let low = _mm256_permute2x128_si256::<0x20>(a, b);
            [self.ints(low), self.ints(_mm256_permute2x128_si256::<0x31>(a, b))]
        }

        fn round_saturating(self, vector: Self::F32) -> Self::I32 {
            self.ints(_mm256_cvtps_epi32(vector.into()))
        }

        fn narrow(self, vectors: [Self::I32; 4], offset: Self::I32, floor: Self::I32) -> Self::I32 {
            let [a, b, c, d] = vectors;
            let low = _mm256_adds_epi16(_mm256_packs_epi32(a.into(), b.into()), offset.into());
            let high = _mm256_adds_epi16(_mm256_packs_epi32(c.into(), d.into()), offset.into());
            self.ints(_mm256_max_epi8(_mm256_packs_epi16(low, high), floor.into()))
        }

        fn order_narrowed(self, bytes: Self::I32) -> Self::I32 {
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            self.ints(_mm256_permutevar8x32_epi32(bytes.into(), order))
        }

        fn split_quads(self, quads: Self::I32) -> [Self::I32; 2] {
            // Multiplying by one extends the sign, and leaves the shuffle units to the transpose.
            let order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
            let crossed = _mm256_shuffle_epi8(quads.into(), _mm256_broadcastsi128_si256(order));
            let first = _mm256_maddubs_epi16(_mm256_set1_epi16(0x0001), crossed);
            [self.ints(first), self.ints(_mm256_maddubs_epi16(_mm256_set1_epi16(0x0100), crossed))]
        }

        fn split_nibbles(self, nibbles: Self::I32) -> [Self::I32; 2] {
            let (mask, eight) = (_mm256_set1_epi8(0x0f), _mm256_set1_epi8(8));
            let shifted = _mm256_srli_epi16::<4>(nibbles.into());
            let even = _mm256_sub_epi8(_mm256_and_si256(nibbles.into(), mask), eight);
            let odd = _mm256_sub_epi8(_mm256_and_si256(shifted, mask), eight);
            let low = _mm256_castsi256_ps(_mm256_unpacklo_epi8(even, odd));
            let high = _mm256_castsi256_ps(_mm256_unpackhi_epi8(even, odd));
            let first = _mm256_castps_si256(_mm256_shuffle_ps::<0b10_00_10_00>(low, high));
            let second = _mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(low, high));
            [self.ints(first), self.ints(second)]
        }
    }
}
