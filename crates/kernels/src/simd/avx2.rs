//! AVX2 with FMA and F16C.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::wrap::{intrinsics, operators};
use super::{Floats, Ints, Mask, Simd};

const LANES: usize = 8;

/// Proof that this CPU runs AVX2, FMA and F16C.
///
/// Its holder may call functions marked `#[target_feature(enable = "avx2,fma,f16c")]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Avx2(());

/// Eight `f32`.
#[derive(Clone, Copy, Debug)]
pub struct F32x8(__m256);

/// Eight `i32`.
#[derive(Clone, Copy, Debug)]
pub struct I32x8(__m256i);

/// Eight lanes with all bits of each equal.
#[derive(Clone, Copy, Debug)]
pub struct Mask8(__m256);

impl Avx2 {
    /// The token, if this CPU has the features.
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        found.then_some(Self(()))
    }

    /// Wraps the result of an intrinsic. `From` goes the other way.
    #[inline(always)]
    pub fn floats(self, raw: __m256) -> F32x8 {
        F32x8(raw)
    }

    /// Wraps the result of an intrinsic. `From` goes the other way.
    #[inline(always)]
    pub fn ints(self, raw: __m256i) -> I32x8 {
        I32x8(raw)
    }
}

impl From<F32x8> for __m256 {
    #[inline(always)]
    fn from(vector: F32x8) -> Self {
        vector.0
    }
}

impl From<I32x8> for __m256i {
    #[inline(always)]
    fn from(vector: I32x8) -> Self {
        vector.0
    }
}

operators! { F32x8:
    Add add _mm256_add_ps;
    Sub sub _mm256_sub_ps;
    Mul mul _mm256_mul_ps;
    Div div _mm256_div_ps;
    BitAnd bitand _mm256_and_ps;
    BitOr bitor _mm256_or_ps;
    BitXor bitxor _mm256_xor_ps;
}

operators! { I32x8:
    Add add _mm256_add_epi32;
    Sub sub _mm256_sub_epi32;
    Mul mul _mm256_mullo_epi32;
    BitAnd bitand _mm256_and_si256;
    BitOr bitor _mm256_or_si256;
    BitXor bitxor _mm256_xor_si256;
}

operators! { Mask8:
    BitAnd bitand _mm256_and_ps;
    BitOr bitor _mm256_or_ps;
    BitXor bitxor _mm256_xor_ps;
}

impl Neg for F32x8 {
    type Output = Self;
    intrinsics! {
        fn neg(self) -> Self { Self(_mm256_xor_ps(self.0, _mm256_set1_ps(-0.0))) }
    }
}

impl Not for Mask8 {
    type Output = Self;
    intrinsics! {
        fn not(self) -> Self { self ^ Self(_mm256_castsi256_ps(_mm256_set1_epi32(-1))) }
    }
}

impl Mask for Mask8 {
    intrinsics! {
        fn any(self) -> bool { _mm256_movemask_ps(self.0) != 0 }
    }
}

impl Floats for F32x8 {
    type Ints = I32x8;
    type Mask = Mask8;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm256_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn abs(self) -> Self { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
        fn floor(self) -> Self { Self(_mm256_floor_ps(self.0)) }
        fn ceil(self) -> Self { Self(_mm256_ceil_ps(self.0)) }
        fn trunc(self) -> Self {
            Self(_mm256_round_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn round_even(self) -> Self {
            Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        // These two instructions return their second operand when either is NaN.
        fn at_most(self, bound: Self) -> Self { Self(_mm256_min_ps(bound.0, self.0)) }
        fn at_least(self, bound: Self) -> Self { Self(_mm256_max_ps(bound.0, self.0)) }
        fn eq(self, other: Self) -> Mask8 { Mask8(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)) }
        fn lt(self, other: Self) -> Mask8 { Mask8(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }
        fn le(self, other: Self) -> Mask8 { Mask8(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0)) }
        fn select(self, mask: Mask8, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, self.0, mask.0))
        }
        fn round_to_int(self) -> I32x8 { I32x8(_mm256_cvtps_epi32(self.0)) }
        fn to_bits(self) -> I32x8 { I32x8(_mm256_castps_si256(self.0)) }
        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn max_lane(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            let largest = _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
            if self.is_nan().any() { f32::NAN } else { largest }
        }
    }
}

impl Ints for I32x8 {
    type Floats = F32x8;
    type Mask = Mask8;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self {
            Self(_mm256_sll_epi32(self.0, _mm_cvtsi32_si128(count.cast_signed())))
        }
        fn shift_right(self, count: u32) -> Self {
            Self(_mm256_sra_epi32(self.0, _mm_cvtsi32_si128(count.cast_signed())))
        }
        fn shift_right_logical(self, count: u32) -> Self {
            Self(_mm256_srl_epi32(self.0, _mm_cvtsi32_si128(count.cast_signed())))
        }
        fn min(self, other: Self) -> Self { Self(_mm256_min_epi32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_epi32(self.0, other.0)) }
        fn eq(self, other: Self) -> Mask8 {
            Mask8(_mm256_castsi256_ps(_mm256_cmpeq_epi32(self.0, other.0)))
        }
        fn gt(self, other: Self) -> Mask8 {
            Mask8(_mm256_castsi256_ps(_mm256_cmpgt_epi32(self.0, other.0)))
        }
        fn select(self, mask: Mask8, otherwise: Self) -> Self {
            Self(_mm256_blendv_epi8(otherwise.0, self.0, _mm256_castps_si256(mask.0)))
        }
        fn to_float(self) -> F32x8 { F32x8(_mm256_cvtepi32_ps(self.0)) }
        fn bits_to_float(self) -> F32x8 { F32x8(_mm256_castsi256_ps(self.0)) }
        fn sum(self) -> i32 {
            let high = _mm256_extracti128_si256::<1>(self.0);
            let four = _mm_add_epi32(_mm256_castsi256_si128(self.0), high);
            let two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
            _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32::<1>(two)))
        }
    }
}

impl Simd for Avx2 {
    const LANES: usize = LANES;
    const REGISTERS: usize = 16;

    type F32 = F32x8;
    type I32 = I32x8;
    type Mask = Mask8;
    type Square = [F32x8; LANES];

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only if `detect` found the features.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn square(self) -> Self::Square {
        [self.zero(); LANES]
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_nearest<T>(self, address: *const T) {
        // SAFETY: likewise.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_for_write<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults, and CPUs with AVX2 that lack this one ignore it.
        unsafe {
            asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }

    intrinsics! {
        fn sums(self, vectors: [F32x8; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(a.0, b.0), _mm256_hadd_ps(c.0, d.0));
            let high = _mm256_extractf128_ps::<1>(halves);
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(halves), high))
        }

        fn splat(self, value: f32) -> F32x8 { F32x8(_mm256_set1_ps(value)) }
        fn splat_i32(self, value: i32) -> I32x8 { I32x8(_mm256_set1_epi32(value)) }
        fn first_lanes(self, count: usize) -> Mask8 {
            let indices = I32x8(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            self.splat_i32(count.min(LANES) as i32).gt(indices)
        }

        fn load(self, from: &[f32]) -> F32x8 { F32x8(_mm256_loadu_ps(from[..LANES].as_ptr())) }
        fn load_i32(self, from: &[i32]) -> I32x8 {
            I32x8(_mm256_loadu_si256(from[..LANES].as_ptr().cast()))
        }
        fn load_f16(self, from: &[f16]) -> F32x8 {
            F32x8(_mm256_cvtph_ps(_mm_loadu_si128(from[..LANES].as_ptr().cast())))
        }
        fn load_bf16(self, from: &[bf16]) -> F32x8 {
            let bits = _mm256_cvtepu16_epi32(_mm_loadu_si128(from[..LANES].as_ptr().cast()));
            I32x8(bits).shift_left(16).bits_to_float()
        }
        fn load_i8(self, from: &[i8]) -> I32x8 {
            I32x8(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from[..LANES].as_ptr().cast())))
        }
        fn load_partial(self, from: &[f32]) -> F32x8 {
            if from.len() >= LANES {
                self.load(from)
            } else if from.is_empty() {
                // The pointer may dangle, and a suppressed fault takes hundreds of cycles.
                self.zero()
            } else {
                let mask = _mm256_castps_si256(self.first_lanes(from.len()).0);
                F32x8(_mm256_maskload_ps(from.as_ptr(), mask))
            }
        }

        fn store(self, vector: F32x8, to: &mut [f32]) {
            _mm256_storeu_ps(to[..LANES].as_mut_ptr(), vector.0);
        }
        fn store_i32(self, vector: I32x8, to: &mut [i32]) {
            _mm256_storeu_si256(to[..LANES].as_mut_ptr().cast(), vector.0);
        }
        fn store_f16(self, vector: F32x8, to: &mut [f16]) {
            let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0);
            _mm_storeu_si128(to[..LANES].as_mut_ptr().cast(), halves);
        }
        fn store_i8(self, vector: I32x8, to: &mut [i8]) {
            let high = _mm256_extracti128_si256::<1>(vector.0);
            let words = _mm_packs_epi32(_mm256_castsi256_si128(vector.0), high);
            _mm_storel_epi64(to[..LANES].as_mut_ptr().cast(), _mm_packs_epi16(words, words));
        }
        // In pieces of four, two and one, since AMD's masked store is slow.
        fn store_partial(self, vector: F32x8, to: &mut [f32]) {
            if to.len() >= LANES {
                return self.store(vector, to);
            }
            let (mut to, mut lanes) = (to, _mm256_castps256_ps128(vector.0));
            if to.len() >= 4 {
                _mm_storeu_ps(to.as_mut_ptr(), lanes);
                (to, lanes) = (&mut to[4..], _mm256_extractf128_ps::<1>(vector.0));
            }
            if to.len() >= 2 {
                _mm_storeu_si64(to.as_mut_ptr().cast(), _mm_castps_si128(lanes));
                (to, lanes) = (&mut to[2..], _mm_movehl_ps(lanes, lanes));
            }
            if let Some(last) = to.first_mut() {
                *last = _mm_cvtss_f32(lanes);
            }
        }

        fn permute(self, vector: F32x8, sources: I32x8) -> F32x8 {
            F32x8(_mm256_permutevar8x32_ps(vector.0, sources.0))
        }

        fn transpose(self, rows: Self::Square) -> Self::Square {
            let mut columns = rows;
            for half in 0..2 {
                // Rows `i` and `i + 4` side by side, so that what is left stays within halves.
                let mut joined = [rows[0].0; 4];
                for (i, pair) in joined.iter_mut().enumerate() {
                    *pair = match half {
                        0 => _mm256_permute2f128_ps::<0x20>(rows[i].0, rows[i + 4].0),
                        _ => _mm256_permute2f128_ps::<0x31>(rows[i].0, rows[i + 4].0),
                    };
                }
                let [a, b, c, d] = joined;
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                columns[4 * half] = F32x8(_mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                columns[4 * half + 1] = F32x8(_mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                columns[4 * half + 2] = F32x8(_mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                columns[4 * half + 3] = F32x8(_mm256_shuffle_ps::<0xee>(ab_high, cd_high));
            }
            columns
        }
    }
}
