//! WebAssembly's 128-bit vectors. A module cannot detect them, so they are chosen when it is built.
// Only loads and stores are unsafe here, but the macros serve every instruction set.
#![allow(unsafe_code, unused_unsafe)]

use std::arch::wasm32::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::wrap::{intrinsics, operators};
use super::{Floats, Ints, Mask, Simd};

const LANES: usize = 4;

/// The token of WebAssembly's vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Simd128;

/// Four `f32`.
#[derive(Clone, Copy, Debug)]
pub struct F32x4(v128);

/// Four `i32`.
#[derive(Clone, Copy, Debug)]
pub struct I32x4(pub(crate) v128);

/// Four lanes with all bits of each equal.
#[derive(Clone, Copy, Debug)]
pub struct Mask4(v128);

impl Simd128 {
    /// The token. An engine without these instructions refuses the whole module.
    pub fn detect() -> Option<Self> {
        Some(Self)
    }

    /// Wraps the result of an intrinsic.
    #[inline(always)]
    pub(crate) fn ints(self, raw: v128) -> I32x4 {
        I32x4(raw)
    }
}

operators! { F32x4:
    Add add f32x4_add;
    Sub sub f32x4_sub;
    Mul mul f32x4_mul;
    Div div f32x4_div;
    BitAnd bitand v128_and;
    BitOr bitor v128_or;
    BitXor bitxor v128_xor;
}

operators! { I32x4:
    Add add i32x4_add;
    Sub sub i32x4_sub;
    Mul mul i32x4_mul;
    BitAnd bitand v128_and;
    BitOr bitor v128_or;
    BitXor bitxor v128_xor;
}

operators! { Mask4:
    BitAnd bitand v128_and;
    BitOr bitor v128_or;
    BitXor bitxor v128_xor;
}

impl Neg for F32x4 {
    type Output = Self;
    intrinsics! {
        fn neg(self) -> Self { Self(f32x4_neg(self.0)) }
    }
}

impl Not for Mask4 {
    type Output = Self;
    intrinsics! {
        fn not(self) -> Self { Self(v128_not(self.0)) }
    }
}

impl Mask for Mask4 {
    intrinsics! {
        fn any(self) -> bool { v128_any_true(self.0) }
    }
}

impl F32x4 {
    /// Combines all lanes, the distant ones first.
    #[inline(always)]
    fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        let pairs = combine(self, Self(i32x4_shuffle::<2, 3, 0, 1>(self.0, self.0)));
        let all = combine(pairs, Self(i32x4_shuffle::<1, 0, 3, 2>(pairs.0, pairs.0)));
        f32x4_extract_lane::<0>(all.0)
    }
}

impl Floats for F32x4 {
    type Ints = I32x4;
    type Mask = Mask4;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
        fn sqrt(self) -> Self { Self(f32x4_sqrt(self.0)) }
        fn abs(self) -> Self { Self(f32x4_abs(self.0)) }
        fn floor(self) -> Self { Self(f32x4_floor(self.0)) }
        fn ceil(self) -> Self { Self(f32x4_ceil(self.0)) }
        fn trunc(self) -> Self { Self(f32x4_trunc(self.0)) }
        fn round_even(self) -> Self { Self(f32x4_nearest(self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(f32x4_pmin(self.0, bound.0)) }
        fn at_least(self, bound: Self) -> Self { Self(f32x4_pmax(self.0, bound.0)) }
        // `f32x4.min` and `f32x4.max` take eight instructions on x86. A lane of ones is a NaN.
        fn min(self, other: Self) -> Self { self.at_most(other) | Self(other.is_nan().0) }
        fn max(self, other: Self) -> Self { self.at_least(other) | Self(other.is_nan().0) }
        fn is_nan(self) -> Mask4 { Mask4(f32x4_ne(self.0, self.0)) }
        fn eq(self, other: Self) -> Mask4 { Mask4(f32x4_eq(self.0, other.0)) }
        fn lt(self, other: Self) -> Mask4 { Mask4(f32x4_lt(self.0, other.0)) }
        fn le(self, other: Self) -> Mask4 { Mask4(f32x4_le(self.0, other.0)) }
        fn select(self, mask: Mask4, otherwise: Self) -> Self {
            Self(v128_bitselect(self.0, otherwise.0, mask.0))
        }
        fn round_to_int(self) -> I32x4 { I32x4(i32x4_trunc_sat_f32x4(f32x4_nearest(self.0))) }
        fn to_bits(self) -> I32x4 { I32x4(self.0) }
        fn sum(self) -> f32 { self.reduce(Add::add) }
        fn max_lane(self) -> f32 { self.reduce(Floats::max) }
    }
}

impl Ints for I32x4 {
    type Floats = F32x4;
    type Mask = Mask4;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self { Self(i32x4_shl(self.0, count)) }
        fn shift_right(self, count: u32) -> Self { Self(i32x4_shr(self.0, count)) }
        fn shift_right_logical(self, count: u32) -> Self { Self(u32x4_shr(self.0, count)) }
        fn min(self, other: Self) -> Self { Self(i32x4_min(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(i32x4_max(self.0, other.0)) }
        fn eq(self, other: Self) -> Mask4 { Mask4(i32x4_eq(self.0, other.0)) }
        fn gt(self, other: Self) -> Mask4 { Mask4(i32x4_gt(self.0, other.0)) }
        fn select(self, mask: Mask4, otherwise: Self) -> Self {
            Self(v128_bitselect(self.0, otherwise.0, mask.0))
        }
        fn to_float(self) -> F32x4 { F32x4(f32x4_convert_i32x4(self.0)) }
        fn bits_to_float(self) -> F32x4 { F32x4(self.0) }
        fn sum(self) -> i32 {
            let pairs = i32x4_add(self.0, i32x4_shuffle::<2, 3, 0, 1>(self.0, self.0));
            i32x4_extract_lane::<0>(pairs).wrapping_add(i32x4_extract_lane::<1>(pairs))
        }
    }
}

impl Simd for Simd128 {
    const LANES: usize = LANES;
    /// The engine allots them, and has no more than this on x86.
    const REGISTERS: usize = 16;

    type F32 = F32x4;
    type I32 = I32x4;
    type Mask = Mask4;
    type Square = [F32x4; LANES];

    #[inline(never)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    intrinsics! {
        fn square(self) -> Self::Square { [self.zero(); LANES] }
        fn splat(self, value: f32) -> F32x4 { F32x4(f32x4_splat(value)) }
        fn splat_i32(self, value: i32) -> I32x4 { I32x4(i32x4_splat(value)) }
        fn first_lanes(self, count: usize) -> Mask4 {
            self.splat_i32(count.min(LANES) as i32).gt(I32x4(i32x4(0, 1, 2, 3)))
        }

        fn sums(self, vectors: [F32x4; 4]) -> [f32; 4] {
            let [a, b, c, d] = self.transpose(vectors);
            let mut sums = [0.0; 4];
            self.store((a + c) + (b + d), &mut sums);
            sums
        }

        fn load(self, from: &[f32]) -> F32x4 { F32x4(v128_load(from[..LANES].as_ptr().cast())) }
        fn load_i32(self, from: &[i32]) -> I32x4 { I32x4(v128_load(from[..LANES].as_ptr().cast())) }
        fn load_f16(self, from: &[f16]) -> F32x4 {
            widen_f16(self, I32x4(u32x4_load_extend_u16x4(from[..LANES].as_ptr().cast())))
        }
        fn load_bf16(self, from: &[bf16]) -> F32x4 {
            F32x4(i32x4_shl(u32x4_load_extend_u16x4(from[..LANES].as_ptr().cast()), 16))
        }
        fn load_i8(self, from: &[i8]) -> I32x4 {
            let bytes = v128_load32_zero(from[..LANES].as_ptr().cast());
            I32x4(i32x4_extend_low_i16x8(i16x8_extend_low_i8x16(bytes)))
        }
        fn load_partial(self, from: &[f32]) -> F32x4 {
            if from.len() >= LANES {
                return self.load(from);
            }
            F32x4(match *from {
                [a] => f32x4(a, 0.0, 0.0, 0.0),
                [a, b] => f32x4(a, b, 0.0, 0.0),
                [a, b, c] => f32x4(a, b, c, 0.0),
                _ => f32x4_splat(0.0),
            })
        }

        fn store(self, vector: F32x4, to: &mut [f32]) {
            v128_store(to[..LANES].as_mut_ptr().cast(), vector.0);
        }
        fn store_i32(self, vector: I32x4, to: &mut [i32]) {
            v128_store(to[..LANES].as_mut_ptr().cast(), vector.0);
        }
        fn store_f16(self, vector: F32x4, to: &mut [f16]) {
            let mut lanes = [0.0; LANES];
            self.store(vector, &mut lanes);
            to[..LANES].copy_from_slice(&lanes.map(f16::from_f32));
        }
        fn store_i8(self, vector: I32x4, to: &mut [i8]) {
            let halves = i16x8_narrow_i32x4(vector.0, vector.0);
            let word = i32x4_extract_lane::<0>(i8x16_narrow_i16x8(halves, halves));
            to[..LANES].as_mut_ptr().cast::<i32>().write_unaligned(word);
        }
        fn store_partial(self, vector: F32x4, to: &mut [f32]) {
            if to.len() >= LANES {
                return self.store(vector, to);
            }
            store_few(vector, to);
        }

        fn transpose(self, rows: Self::Square) -> Self::Square {
            let [a, b, c, d] = rows;
            let ab_low = i32x4_shuffle::<0, 4, 1, 5>(a.0, b.0);
            let ab_high = i32x4_shuffle::<2, 6, 3, 7>(a.0, b.0);
            let cd_low = i32x4_shuffle::<0, 4, 1, 5>(c.0, d.0);
            let cd_high = i32x4_shuffle::<2, 6, 3, 7>(c.0, d.0);
            [
                F32x4(i64x2_shuffle::<0, 2>(ab_low, cd_low)),
                F32x4(i64x2_shuffle::<1, 3>(ab_low, cd_low)),
                F32x4(i64x2_shuffle::<0, 2>(ab_high, cd_high)),
                F32x4(i64x2_shuffle::<1, 3>(ab_high, cd_high)),
            ]
        }
    }
}

/// Stores fewer lanes than all, without a call, which would spill every register.
#[inline(always)]
fn store_few(vector: F32x4, to: &mut [f32]) {
    if let Some(first) = to.first_mut() {
        *first = f32x4_extract_lane::<0>(vector.0);
    }
    if let Some(second) = to.get_mut(1) {
        *second = f32x4_extract_lane::<1>(vector.0);
    }
    if let Some(third) = to.get_mut(2) {
        *third = f32x4_extract_lane::<2>(vector.0);
    }
}

/// Shifted into place, the bits of an `f16` need only their exponent rebased, and a product does
/// that for subnormals too.
#[inline(always)]
fn widen_f16(simd: Simd128, bits: I32x4) -> F32x4 {
    let magnitude = (bits & simd.splat_i32(0x7fff)).shift_left(13);
    let finite = magnitude.bits_to_float() * simd.splat(f32::from_bits((127 + 112) << 23));
    let is_special = magnitude.gt(simd.splat_i32((0x7c00 << 13) - 1));
    let exponent = I32x4(is_special.0) & simd.splat_i32(0x7f80_0000);
    let sign = (bits & simd.splat_i32(0x8000)).shift_left(16);
    finite | (exponent | sign).bits_to_float()
}
