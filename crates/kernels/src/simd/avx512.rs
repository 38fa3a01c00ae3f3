//! AVX-512 with the extensions that every such CPU has: F, BW, DQ and VL.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::wrap::{intrinsics, operators};
use super::{Avx2, Floats, Ints, Mask, Simd};

const LANES: usize = 16;

/// Proof that this CPU runs AVX-512 F, BW, DQ and VL, and all that [`Avx2`] proves.
///
/// Its holder may call functions marked
/// `#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Avx512(Avx2);

/// Sixteen `f32`.
#[derive(Clone, Copy, Debug)]
pub struct F32x16(__m512);

/// Sixteen `i32`.
#[derive(Clone, Copy, Debug)]
pub struct I32x16(__m512i);

/// One bit for each of sixteen lanes.
#[derive(Clone, Copy, Debug)]
pub struct Mask16(__mmask16);

impl Avx512 {
    /// The token, if this CPU has the features.
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect().filter(|_| found).map(Self)
    }

    /// Wraps the result of an intrinsic. `From` goes the other way.
    #[inline(always)]
    pub fn floats(self, raw: __m512) -> F32x16 {
        F32x16(raw)
    }

    /// Wraps the result of an intrinsic. `From` goes the other way.
    #[inline(always)]
    pub fn ints(self, raw: __m512i) -> I32x16 {
        I32x16(raw)
    }
}

impl From<F32x16> for __m512 {
    #[inline(always)]
    fn from(vector: F32x16) -> Self {
        vector.0
    }
}

impl From<I32x16> for __m512i {
    #[inline(always)]
    fn from(vector: I32x16) -> Self {
        vector.0
    }
}

operators! { F32x16:
    Add add _mm512_add_ps;
    Sub sub _mm512_sub_ps;
    Mul mul _mm512_mul_ps;
    Div div _mm512_div_ps;
    BitAnd bitand _mm512_and_ps;
    BitOr bitor _mm512_or_ps;
    BitXor bitxor _mm512_xor_ps;
}

operators! { I32x16:
    Add add _mm512_add_epi32;
    Sub sub _mm512_sub_epi32;
    Mul mul _mm512_mullo_epi32;
    BitAnd bitand _mm512_and_si512;
    BitOr bitor _mm512_or_si512;
    BitXor bitxor _mm512_xor_si512;
}

operators! { Mask16:
    BitAnd bitand _kand_mask16;
    BitOr bitor _kor_mask16;
    BitXor bitxor _kxor_mask16;
}

impl Neg for F32x16 {
    type Output = Self;
    intrinsics! {
        fn neg(self) -> Self { Self(_mm512_xor_ps(self.0, _mm512_set1_ps(-0.0))) }
    }
}

impl Not for Mask16 {
    type Output = Self;
    intrinsics! {
        fn not(self) -> Self { Self(_knot_mask16(self.0)) }
    }
}

impl Mask for Mask16 {
    #[inline(always)]
    fn any(self) -> bool {
        self.0 != 0
    }
}

impl Floats for F32x16 {
    type Ints = I32x16;
    type Mask = Mask16;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }
        fn floor(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn ceil(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn trunc(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn round_even(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        // These two instructions return their second operand when either is NaN.
        fn at_most(self, bound: Self) -> Self { Self(_mm512_min_ps(bound.0, self.0)) }
        fn at_least(self, bound: Self) -> Self { Self(_mm512_max_ps(bound.0, self.0)) }
        fn eq(self, other: Self) -> Mask16 {
            Mask16(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0))
        }
        fn lt(self, other: Self) -> Mask16 {
            Mask16(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0))
        }
        fn le(self, other: Self) -> Mask16 {
            Mask16(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0))
        }
        fn select(self, mask: Mask16, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(mask.0, otherwise.0, self.0))
        }
        fn round_to_int(self) -> I32x16 { I32x16(_mm512_cvtps_epi32(self.0)) }
        fn to_bits(self) -> I32x16 { I32x16(_mm512_castps_si512(self.0)) }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn max_lane(self) -> f32 {
            if self.is_nan().any() { f32::NAN } else { _mm512_reduce_max_ps(self.0) }
        }
    }
}

impl Ints for I32x16 {
    type Floats = F32x16;
    type Mask = Mask16;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self {
            Self(_mm512_sll_epi32(self.0, _mm_cvtsi32_si128(count.cast_signed())))
        }
        fn shift_right(self, count: u32) -> Self {
            Self(_mm512_sra_epi32(self.0, _mm_cvtsi32_si128(count.cast_signed())))
        }
        fn shift_right_logical(self, count: u32) -> Self {
            Self(_mm512_srl_epi32(self.0, _mm_cvtsi32_si128(count.cast_signed())))
        }
        fn min(self, other: Self) -> Self { Self(_mm512_min_epi32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_epi32(self.0, other.0)) }
        fn eq(self, other: Self) -> Mask16 { Mask16(_mm512_cmpeq_epi32_mask(self.0, other.0)) }
        fn gt(self, other: Self) -> Mask16 { Mask16(_mm512_cmpgt_epi32_mask(self.0, other.0)) }
        fn select(self, mask: Mask16, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_epi32(mask.0, otherwise.0, self.0))
        }
        fn to_float(self) -> F32x16 { F32x16(_mm512_cvtepi32_ps(self.0)) }
        fn bits_to_float(self) -> F32x16 { F32x16(_mm512_castsi512_ps(self.0)) }
        fn sum(self) -> i32 { _mm512_reduce_add_epi32(self.0) }
    }
}

impl Simd for Avx512 {
    const LANES: usize = LANES;
    const REGISTERS: usize = 32;

    type F32 = F32x16;
    type I32 = I32x16;
    type Mask = Mask16;
    type Square = [F32x16; LANES];

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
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
        self.0.prefetch(address);
    }

    #[inline(always)]
    fn prefetch_nearest<T>(self, address: *const T) {
        self.0.prefetch_nearest(address);
    }

    #[inline(always)]
    fn prefetch_for_write<T>(self, address: *const T) {
        self.0.prefetch_for_write(address);
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Mask16 {
        Mask16(((1_u32 << count.min(LANES)) - 1) as u16)
    }

    intrinsics! {
        fn sums(self, vectors: [F32x16; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let ab = _mm512_add_ps(_mm512_unpacklo_ps(a.0, b.0), _mm512_unpackhi_ps(a.0, b.0));
            let cd = _mm512_add_ps(_mm512_unpacklo_ps(c.0, d.0), _mm512_unpackhi_ps(c.0, d.0));
            let four =
                _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xee>(ab, cd));
            let two = _mm256_add_ps(_mm512_castps512_ps256(four), _mm512_extractf32x8_ps::<1>(four));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(two), _mm256_extractf128_ps::<1>(two)))
        }

        fn splat(self, value: f32) -> F32x16 { F32x16(_mm512_set1_ps(value)) }
        fn splat_i32(self, value: i32) -> I32x16 { I32x16(_mm512_set1_epi32(value)) }

        fn load(self, from: &[f32]) -> F32x16 { F32x16(_mm512_loadu_ps(from[..LANES].as_ptr())) }
        fn load_i32(self, from: &[i32]) -> I32x16 {
            I32x16(_mm512_loadu_si512(from[..LANES].as_ptr().cast()))
        }
        fn load_f16(self, from: &[f16]) -> F32x16 {
            F32x16(_mm512_cvtph_ps(_mm256_loadu_si256(from[..LANES].as_ptr().cast())))
        }
        fn load_bf16(self, from: &[bf16]) -> F32x16 {
            let bits = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from[..LANES].as_ptr().cast()));
            I32x16(bits).shift_left(16).bits_to_float()
        }
        fn load_i8(self, from: &[i8]) -> I32x16 {
            I32x16(_mm512_cvtepi8_epi32(_mm_loadu_si128(from[..LANES].as_ptr().cast())))
        }
        // An empty slice's pointer may dangle, and a suppressed fault takes hundreds of cycles.
        fn load_partial(self, from: &[f32]) -> F32x16 {
            match from.len() {
                0 => self.zero(),
                LANES.. => self.load(from),
                len => F32x16(_mm512_maskz_loadu_ps(self.first_lanes(len).0, from.as_ptr())),
            }
        }
        fn load_f16_partial(self, from: &[f16]) -> F32x16 {
            if from.len() >= LANES {
                return self.load_f16(from);
            }
            let mask = self.first_lanes(from.len()).0;
            F32x16(_mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask, from.as_ptr().cast())))
        }
        fn load_bf16_partial(self, from: &[bf16]) -> F32x16 {
            if from.len() >= LANES {
                return self.load_bf16(from);
            }
            let bits = _mm256_maskz_loadu_epi16(self.first_lanes(from.len()).0, from.as_ptr().cast());
            I32x16(_mm512_cvtepu16_epi32(bits)).shift_left(16).bits_to_float()
        }

        fn store(self, vector: F32x16, to: &mut [f32]) {
            _mm512_storeu_ps(to[..LANES].as_mut_ptr(), vector.0);
        }
        fn store_i32(self, vector: I32x16, to: &mut [i32]) {
            _mm512_storeu_si512(to[..LANES].as_mut_ptr().cast(), vector.0);
        }
        fn store_f16(self, vector: F32x16, to: &mut [f16]) {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0);
            _mm256_storeu_si256(to[..LANES].as_mut_ptr().cast(), halves);
        }
        fn store_i8(self, vector: I32x16, to: &mut [i8]) {
            _mm_storeu_si128(to[..LANES].as_mut_ptr().cast(), _mm512_cvtsepi32_epi8(vector.0));
        }
        fn store_partial(self, vector: F32x16, to: &mut [f32]) {
            match to.len() {
                0 => {}
                LANES.. => self.store(vector, to),
                len => _mm512_mask_storeu_ps(to.as_mut_ptr(), self.first_lanes(len).0, vector.0),
            }
        }

        fn permute(self, vector: F32x16, sources: I32x16) -> F32x16 {
            F32x16(_mm512_permutexvar_ps(sources.0, vector.0))
        }

        fn transpose(self, rows: Self::Square) -> Self::Square {
            // First the 4x4 blocks within each quarter of the vectors, then the quarters.
            let mut blocks = [rows[0].0; LANES];
            for (to, [a, b, c, d]) in blocks.as_chunks_mut().0.iter_mut().zip(rows.as_chunks().0) {
                let (ab_low, ab_high) = (_mm512_unpacklo_ps(a.0, b.0), _mm512_unpackhi_ps(a.0, b.0));
                let (cd_low, cd_high) = (_mm512_unpacklo_ps(c.0, d.0), _mm512_unpackhi_ps(c.0, d.0));
                *to = [
                    _mm512_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm512_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
            }
            let mut columns = rows;
            for i in 0..4 {
                let [a, b, c, d] = [blocks[i], blocks[i + 4], blocks[i + 8], blocks[i + 12]];
                let ab_even = _mm512_shuffle_f32x4::<0x88>(a, b);
                let ab_odd = _mm512_shuffle_f32x4::<0xdd>(a, b);
                let cd_even = _mm512_shuffle_f32x4::<0x88>(c, d);
                let cd_odd = _mm512_shuffle_f32x4::<0xdd>(c, d);
                columns[i] = F32x16(_mm512_shuffle_f32x4::<0x88>(ab_even, cd_even));
                columns[i + 4] = F32x16(_mm512_shuffle_f32x4::<0x88>(ab_odd, cd_odd));
                columns[i + 8] = F32x16(_mm512_shuffle_f32x4::<0xdd>(ab_even, cd_even));
                columns[i + 12] = F32x16(_mm512_shuffle_f32x4::<0xdd>(ab_odd, cd_odd));
            }
            columns
        }
    }
}
