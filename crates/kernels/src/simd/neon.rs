//! NEON, which every 64-bit Arm CPU with an operating system has.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::wrap::{intrinsics, operators};
use super::{Floats, Ints, Mask, Simd};

const LANES: usize = 4;

/// Proof that this CPU runs NEON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neon(());

/// Four `f32`.
#[derive(Clone, Copy, Debug)]
pub struct F32x4(float32x4_t);

/// Four `i32`.
#[derive(Clone, Copy, Debug)]
pub struct I32x4(int32x4_t);

/// Four lanes with all bits of each equal.
#[derive(Clone, Copy, Debug)]
pub struct Mask4(uint32x4_t);

impl Neon {
    /// The token, if this CPU has the feature.
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("neon").then_some(Self(()))
    }

    /// Wraps the result of an intrinsic. `From` goes the other way.
    #[inline(always)]
    pub fn floats(self, raw: float32x4_t) -> F32x4 {
        F32x4(raw)
    }

    /// Wraps the result of an intrinsic. `From` goes the other way.
    #[inline(always)]
    pub fn ints(self, raw: int32x4_t) -> I32x4 {
        I32x4(raw)
    }
}

impl From<F32x4> for float32x4_t {
    #[inline(always)]
    fn from(vector: F32x4) -> Self {
        vector.0
    }
}

impl From<I32x4> for int32x4_t {
    #[inline(always)]
    fn from(vector: I32x4) -> Self {
        vector.0
    }
}

operators! { F32x4:
    Add add vaddq_f32;
    Sub sub vsubq_f32;
    Mul mul vmulq_f32;
    Div div vdivq_f32;
}

operators! { I32x4:
    Add add vaddq_s32;
    Sub sub vsubq_s32;
    Mul mul vmulq_s32;
    BitAnd bitand vandq_s32;
    BitOr bitor vorrq_s32;
    BitXor bitxor veorq_s32;
}

operators! { Mask4:
    BitAnd bitand vandq_u32;
    BitOr bitor vorrq_u32;
    BitXor bitxor veorq_u32;
}

/// Implements bitwise operators on floats by those on integers.
macro_rules! through_bits {
    ($($name:ident $method:ident;)*) => {$(
        impl $name for F32x4 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.to_bits().$method(other.to_bits()).bits_to_float()
            }
        }
    )*};
}

through_bits! {
    BitAnd bitand;
    BitOr bitor;
    BitXor bitxor;
}

impl Neg for F32x4 {
    type Output = Self;
    intrinsics! {
        fn neg(self) -> Self { Self(vnegq_f32(self.0)) }
    }
}

impl Not for Mask4 {
    type Output = Self;
    intrinsics! {
        fn not(self) -> Self { Self(vmvnq_u32(self.0)) }
    }
}

impl Mask for Mask4 {
    intrinsics! {
        fn any(self) -> bool { vmaxvq_u32(self.0) != 0 }
    }
}

impl Floats for F32x4 {
    type Ints = I32x4;
    type Mask = Mask4;

    // Neither kind of minimum instruction treats NaN as these two must.
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        bound.select(self.gt(bound), self)
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        bound.select(self.lt(bound), self)
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(vfmaq_f32(addend.0, self.0, factor.0))
        }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn abs(self) -> Self { Self(vabsq_f32(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f32(self.0)) }
        fn ceil(self) -> Self { Self(vrndpq_f32(self.0)) }
        fn trunc(self) -> Self { Self(vrndq_f32(self.0)) }
        fn round_even(self) -> Self { Self(vrndnq_f32(self.0)) }
        fn min(self, other: Self) -> Self { Self(vminq_f32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(vmaxq_f32(self.0, other.0)) }
        fn eq(self, other: Self) -> Mask4 { Mask4(vceqq_f32(self.0, other.0)) }
        fn lt(self, other: Self) -> Mask4 { Mask4(vcltq_f32(self.0, other.0)) }
        fn le(self, other: Self) -> Mask4 { Mask4(vcleq_f32(self.0, other.0)) }
        fn select(self, mask: Mask4, otherwise: Self) -> Self {
            Self(vbslq_f32(mask.0, self.0, otherwise.0))
        }
        fn round_to_int(self) -> I32x4 { I32x4(vcvtnq_s32_f32(self.0)) }
        fn to_bits(self) -> I32x4 { I32x4(vreinterpretq_s32_f32(self.0)) }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }
        fn max_lane(self) -> f32 { vmaxvq_f32(self.0) }
    }
}

impl Ints for I32x4 {
    type Floats = F32x4;
    type Mask = Mask4;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self {
            Self(vshlq_s32(self.0, vdupq_n_s32(count.cast_signed())))
        }
        fn shift_right(self, count: u32) -> Self {
            Self(vshlq_s32(self.0, vdupq_n_s32(-count.cast_signed())))
        }
        fn shift_right_logical(self, count: u32) -> Self {
            let shifted = vshlq_u32(vreinterpretq_u32_s32(self.0), vdupq_n_s32(-count.cast_signed()));
            Self(vreinterpretq_s32_u32(shifted))
        }
        fn min(self, other: Self) -> Self { Self(vminq_s32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(vmaxq_s32(self.0, other.0)) }
        fn eq(self, other: Self) -> Mask4 { Mask4(vceqq_s32(self.0, other.0)) }
        fn gt(self, other: Self) -> Mask4 { Mask4(vcgtq_s32(self.0, other.0)) }
        fn select(self, mask: Mask4, otherwise: Self) -> Self {
            Self(vbslq_s32(mask.0, self.0, otherwise.0))
        }
        fn to_float(self) -> F32x4 { F32x4(vcvtq_f32_s32(self.0)) }
        fn bits_to_float(self) -> F32x4 { F32x4(vreinterpretq_f32_s32(self.0)) }
        fn sum(self) -> i32 { vaddvq_s32(self.0) }
    }
}

impl Simd for Neon {
    const LANES: usize = LANES;
    const REGISTERS: usize = 32;
    const MULTIPLIES_BY_LANE: bool = true;

    type F32 = F32x4;
    type I32 = I32x4;
    type Mask = Mask4;
    type Square = [F32x4; LANES];

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon")]
        #[inline(never)]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only if `detect` found the feature.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn square(self) -> Self::Square {
        [self.zero(); LANES]
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults, whatever the address. Its intrinsic is not stable.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }

    #[inline(always)]
    fn prefetch_nearest<T>(self, address: *const T) {
        // SAFETY: likewise.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }

    #[inline(always)]
    fn prefetch_for_write<T>(self, address: *const T) {
        // SAFETY: likewise.
        unsafe {
            asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }

    intrinsics! {
        fn sums(self, vectors: [F32x4; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let mut sums = [0.0; 4];
            vst1q_f32(sums.as_mut_ptr(), vpaddq_f32(vpaddq_f32(a.0, b.0), vpaddq_f32(c.0, d.0)));
            sums
        }

        fn mul_add_lane(self, values: F32x4, factors: F32x4, lane: usize, addend: F32x4) -> F32x4 {
            F32x4(match lane {
                0 => vfmaq_laneq_f32::<0>(addend.0, values.0, factors.0),
                1 => vfmaq_laneq_f32::<1>(addend.0, values.0, factors.0),
                2 => vfmaq_laneq_f32::<2>(addend.0, values.0, factors.0),
                _ => vfmaq_laneq_f32::<3>(addend.0, values.0, factors.0),
            })
        }

        fn splat(self, value: f32) -> F32x4 { F32x4(vdupq_n_f32(value)) }
        fn splat_i32(self, value: i32) -> I32x4 { I32x4(vdupq_n_s32(value)) }
        fn first_lanes(self, count: usize) -> Mask4 {
            self.splat_i32(count.min(LANES) as i32).gt(I32x4(vld1q_s32([0, 1, 2, 3].as_ptr())))
        }

        fn load(self, from: &[f32]) -> F32x4 { F32x4(vld1q_f32(from[..LANES].as_ptr())) }
        fn load_i32(self, from: &[i32]) -> I32x4 { I32x4(vld1q_s32(from[..LANES].as_ptr())) }
        fn load_f16(self, from: &[f16]) -> F32x4 {
            // The intrinsics that load or reinterpret halves need `fp16`, and would stay calls.
            F32x4(vcvt_f32_f16(from[..LANES].as_ptr().cast::<float16x4_t>().read_unaligned()))
        }
        fn load_bf16(self, from: &[bf16]) -> F32x4 {
            F32x4(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from[..LANES].as_ptr().cast()))))
        }
        fn load_i8(self, from: &[i8]) -> I32x4 {
            let word = from[..LANES].as_ptr().cast::<i32>().read_unaligned();
            I32x4(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(word))))))
        }
        fn load_partial(self, from: &[f32]) -> F32x4 {
            let lanes = match *from {
                [] => [0.0; LANES],
                [a] => [a, 0.0, 0.0, 0.0],
                [a, b] => [a, b, 0.0, 0.0],
                [a, b, c] => [a, b, c, 0.0],
                _ => return self.load(from),
            };
            F32x4(vld1q_f32(lanes.as_ptr()))
        }

        fn store(self, vector: F32x4, to: &mut [f32]) {
            vst1q_f32(to[..LANES].as_mut_ptr(), vector.0);
        }
        fn store_i32(self, vector: I32x4, to: &mut [i32]) {
            vst1q_s32(to[..LANES].as_mut_ptr(), vector.0);
        }
        fn store_f16(self, vector: F32x4, to: &mut [f16]) {
            to[..LANES].as_mut_ptr().cast::<float16x4_t>().write_unaligned(vcvt_f16_f32(vector.0));
        }
        fn store_i8(self, vector: I32x4, to: &mut [i8]) {
            let halves = vqmovn_s32(vector.0);
            let word = vget_lane_s32::<0>(vreinterpret_s32_s8(vqmovn_s16(vcombine_s16(halves, halves))));
            to[..LANES].as_mut_ptr().cast::<i32>().write_unaligned(word);
        }
        fn store_partial(self, vector: F32x4, to: &mut [f32]) {
            let [a, b, c] =
                [vgetq_lane_f32::<0>(vector.0), vgetq_lane_f32::<1>(vector.0), vgetq_lane_f32::<2>(vector.0)];
            match to {
                [] => {}
                [x] => *x = a,
                [x, y] => (*x, *y) = (a, b),
                [x, y, z] => (*x, *y, *z) = (a, b, c),
                _ => self.store(vector, to),
            }
        }

        fn transpose(self, rows: Self::Square) -> Self::Square {
            let [a, b, c, d] = rows;
            let (ac_low, ac_high) = (vzip1q_f32(a.0, c.0), vzip2q_f32(a.0, c.0));
            let (bd_low, bd_high) = (vzip1q_f32(b.0, d.0), vzip2q_f32(b.0, d.0));
            [
                F32x4(vzip1q_f32(ac_low, bd_low)),
                F32x4(vzip2q_f32(ac_low, bd_low)),
                F32x4(vzip1q_f32(ac_high, bd_high)),
                F32x4(vzip2q_f32(ac_high, bd_high)),
            ]
        }
    }
}
