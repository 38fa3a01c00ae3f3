//! Packed operations in AVX-512, and its dot products.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use half::bf16;

use super::{Multiplier, Packed, Vector};
use crate::simd::Avx512;
use crate::simd::wrap::intrinsics;

/// A mask of the first `count` bytes, which are fewer than a vector has.
#[inline(always)]
fn first_bytes(count: usize) -> u64 {
    (1 << count) - 1
}

/// The compiler would split this instruction's intrinsic into a product and a sum.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add_pairs(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the instruction touches only these registers, and its feature is enabled.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut vector: __m512i) -> __m512i {
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!("/* {} */", inout(zmm_reg) vector, options(pure, nomem, nostack, preserves_flags))
    };
    vector
}

impl Packed for Avx512 {
    const MASKS_STORES: bool = true;

    intrinsics! {
        fn settle(self, vector: Self::I32) -> Self::I32 {
            self.ints(opaque(vector.into()))
        }

        fn load_bytes(self, from: &[u8]) -> Self::I32 {
            self.ints(_mm512_loadu_si512(from[..64].as_ptr().cast()))
        }

        fn store_bytes(self, vector: Self::I32, to: &mut [u8]) {
            _mm512_storeu_si512(to[..64].as_mut_ptr().cast(), vector.into());
        }

        // An empty slice's pointer may dangle, and a suppressed fault takes hundreds of cycles.
        fn load_bytes_partial(self, from: &[u8]) -> Self::I32 {
            match from.len() {
                64.. => self.load_bytes(from),
                0 => self.ints(_mm512_setzero_si512()),
                len => self.ints(_mm512_maskz_loadu_epi8(first_bytes(len), from.as_ptr().cast())),
            }
        }

        fn store_bytes_partial(self, vector: Self::I32, to: &mut [u8]) {
            match to.len() {
                64.. => self.store_bytes(vector, to),
                len => _mm512_mask_storeu_epi8(to.as_mut_ptr().cast(), first_bytes(len), vector.into()),
            }
        }

        fn store_half(self, vector: Self::I32, to: &mut [u8]) {
            let mask = first_bytes(to.len().min(32)) as u32;
            _mm256_mask_storeu_epi8(to.as_mut_ptr().cast(), mask, _mm512_castsi512_si256(vector.into()));
        }

        fn load_widened(self, from: &[u8]) -> Self::I32 {
            self.ints(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from[..32].as_ptr().cast())))
        }

        fn load_spread(self, from: &[bf16]) -> Self::F32 {
            let all = _mm512_set1_epi64(from[..4].as_ptr().cast::<i64>().read_unaligned());
            let [a, b, c, d] = [0x0100_ffff, 0x0302_ffff, 0x0504_ffff, 0x0706_ffff];
            let order = _mm512_setr_epi32(a, a, a, a, b, b, b, b, c, c, c, c, d, d, d, d);
            self.floats(_mm512_castsi512_ps(_mm512_shuffle_epi8(all, order)))
        }

        fn high_half(self, vector: Self::I32) -> Self::I32 {
            self.ints(_mm512_castsi256_si512(_mm512_extracti64x4_epi64::<1>(vector.into())))
        }

        fn add_halves(self, a: Self::I32, b: Self::I32) -> Self::I32 {
            self.ints(_mm512_add_epi16(a.into(), b.into()))
        }

        fn sub_halves(self, a: Self::I32, b: Self::I32) -> Self::I32 {
            self.ints(_mm512_sub_epi16(a.into(), b.into()))
        }

        fn dot_pairs(self, a: Self::I32, b: Self::I32) -> Self::I32 {
            self.ints(_mm512_madd_epi16(a.into(), b.into()))
        }

        fn dot_bytes(self, inputs: Self::I32, weights: Self::I32) -> Self::I32 {
            self.ints(_mm512_maddubs_epi16(inputs.into(), weights.into()))
        }

        fn zip_bytes(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2] {
            let (a, b) = (a.into(), b.into());
            [self.ints(_mm512_unpacklo_epi8(a, b)), self.ints(_mm512_unpackhi_epi8(a, b))]
        }

        fn zip_halves(self, a: Self::I32, b: Self::I32) -> [Self::I32; 2] {
            let (a, b) = (a.into(), b.into());
            [self.ints(_mm512_unpacklo_epi16(a, b)), self.ints(_mm512_unpackhi_epi16(a, b))]
        }

        fn order_zipped(self, zipped: [Self::I32; 2]) -> [Self::I32; 2] {
            let (a, b) = (zipped[0].into(), zipped[1].into());
            let low = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), b);
            let high = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), b);
            [self.ints(low), self.ints(high)]
        }

        fn round_saturating(self, vector: Self::F32) -> Self::I32 {
            self.ints(_mm512_cvtps_epi32(vector.into()))
        }

        fn narrow(self, vectors: [Self::I32; 4], offset: Self::I32, floor: Self::I32) -> Self::I32 {
            let [a, b, c, d] = vectors;
            let low = _mm512_adds_epi16(_mm512_packs_epi32(a.into(), b.into()), offset.into());
            let high = _mm512_adds_epi16(_mm512_packs_epi32(c.into(), d.into()), offset.into());
            self.ints(_mm512_max_epi8(_mm512_packs_epi16(low, high), floor.into()))
        }

        fn order_narrowed(self, bytes: Self::I32) -> Self::I32 {
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            self.ints(_mm512_permutexvar_epi32(order, bytes.into()))
        }

        fn split_quads(self, quads: Self::I32) -> [Self::I32; 2] {
            let order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
            let crossed = _mm512_shuffle_epi8(quads.into(), _mm512_broadcast_i32x4(order));
            let first = _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(crossed));
            [self.ints(first), self.ints(_mm512_srai_epi16::<8>(crossed))]
        }

        fn split_nibbles(self, nibbles: Self::I32) -> [Self::I32; 2] {
            // Each stored byte gets a half to itself, where its nibbles then move apart.
            let first = _mm_setr_epi8(0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1);
            let second = _mm_setr_epi8(2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1);
            let mut quads = [nibbles; 2];
            for (quads, order) in quads.iter_mut().zip([first, second]) {
                let bytes = _mm512_shuffle_epi8(nibbles.into(), _mm512_broadcast_i32x4(order));
                let both = _mm512_or_si512(bytes, _mm512_slli_epi16::<4>(bytes));
                let apart = _mm512_and_si512(both, _mm512_set1_epi8(0x0f));
                *quads = self.ints(_mm512_sub_epi8(apart, _mm512_set1_epi8(8)));
            }
            quads
        }
    }
}

/// Proof that this CPU runs AVX-512 VNNI.
#[derive(Clone, Copy, Debug)]
pub(in crate::quantized) struct Vnni(Avx512);

impl Vnni {
    pub(super) fn detect(simd: Avx512) -> Option<Self> {
        is_x86_feature_detected!("avx512vnni").then_some(Self(simd))
    }
}

impl Multiplier for Vnni {
    type Simd = Avx512;

    const FULL_RANGE: bool = true;
    const PAIR_COST: f32 = 2.0;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        #[inline(never)]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only if `detect` found the features.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn add_quads(self, partial: Vector<Self>, inputs: Vector<Self>, weights: Vector<Self>) -> Vector<Self> {
            self.0.ints(_mm512_dpbusd_epi32(partial.into(), inputs.into(), weights.into()))
        }

        fn add_pairs(self, sum: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
            self.0.ints(add_pairs(sum.into(), a.into(), b.into()))
        }
    }

    #[inline(always)]
    fn total(self, partial: Vector<Self>) -> Vector<Self> {
        partial
    }
}
