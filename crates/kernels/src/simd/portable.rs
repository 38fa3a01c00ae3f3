//! Four lanes in plain Rust, which the compiler maps to the target's vectors or to scalar code.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::{Floats, Ints, Mask, Simd};

const LANES: usize = 4;

/// The token of the instruction set that every CPU runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Portable;

impl Portable {
    /// The token, which every CPU has.
    pub fn detect() -> Option<Self> {
        Some(Self)
    }
}

/// Four values. Masks are `Lanes<u32>` with all bits of a lane equal, as vector units have them.
#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
pub struct Lanes<T>([T; LANES]);

impl<T: Copy> Lanes<T> {
    #[inline(always)]
    fn read(from: &[T]) -> Self {
        let from = &from[..LANES];
        Self([from[0], from[1], from[2], from[3]])
    }

    #[inline(always)]
    fn write(self, to: &mut [T]) {
        to[..LANES].copy_from_slice(&self.0);
    }

    #[inline(always)]
    fn map<U>(self, f: impl Fn(T) -> U) -> Lanes<U> {
        let [a, b, c, d] = self.0;
        Lanes([f(a), f(b), f(c), f(d)])
    }

    #[inline(always)]
    fn zip<U: Copy, V>(self, other: Lanes<U>, f: impl Fn(T, U) -> V) -> Lanes<V> {
        let (a, b) = (self.0, other.0);
        Lanes([f(a[0], b[0]), f(a[1], b[1]), f(a[2], b[2]), f(a[3], b[3])])
    }

    #[inline(always)]
    fn compare(self, other: Self, holds: impl Fn(T, T) -> bool) -> Lanes<u32> {
        self.zip(other, |a, b| if holds(a, b) { u32::MAX } else { 0 })
    }
}

macro_rules! operators {
    ($element:ty: $($name:ident $method:ident $lane:expr;)*) => {$(
        impl $name for Lanes<$element> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, $lane)
            }
        }
    )*};
}

operators! { f32:
    Add add f32::add;
    Sub sub f32::sub;
    Mul mul f32::mul;
    Div div f32::div;
    BitAnd bitand |a, b| f32::from_bits(a.to_bits() & b.to_bits());
    BitOr bitor |a, b| f32::from_bits(a.to_bits() | b.to_bits());
    BitXor bitxor |a, b| f32::from_bits(a.to_bits() ^ b.to_bits());
}

operators! { i32:
    Add add i32::wrapping_add;
    Sub sub i32::wrapping_sub;
    Mul mul i32::wrapping_mul;
    BitAnd bitand i32::bitand;
    BitOr bitor i32::bitor;
    BitXor bitxor i32::bitxor;
}

operators! { u32:
    BitAnd bitand u32::bitand;
    BitOr bitor u32::bitor;
    BitXor bitxor u32::bitxor;
}

/// Forwards methods of one or two vectors to a function of single lanes.
macro_rules! lanewise {
    ($($method:ident($($other:ident)?) -> $result:ty = $combine:ident($lane:expr);)*) => {$(
        #[inline(always)]
        fn $method(self $(, $other: Self)?) -> $result {
            self.$combine($($other,)? $lane)
        }
    )*};
}

impl Neg for Lanes<f32> {
    type Output = Self;
    lanewise! { neg() -> Self = map(f32::neg); }
}

impl Not for Lanes<u32> {
    type Output = Self;
    lanewise! { not() -> Self = map(u32::not); }
}

impl Mask for Lanes<u32> {
    #[inline(always)]
    fn any(self) -> bool {
        let [a, b, c, d] = self.0;
        a | b | c | d != 0
    }
}

impl Floats for Lanes<f32> {
    type Ints = Lanes<i32>;
    type Mask = Lanes<u32>;

    lanewise! {
        sqrt() -> Self = map(f32::sqrt);
        abs() -> Self = map(f32::abs);
        floor() -> Self = map(f32::floor);
        ceil() -> Self = map(f32::ceil);
        trunc() -> Self = map(f32::trunc);
        round_even() -> Self = map(f32::round_ties_even);
        at_most(bound) -> Self = zip(|x, bound| if x > bound { bound } else { x });
        at_least(bound) -> Self = zip(|x, bound| if x < bound { bound } else { x });
        eq(other) -> Self::Mask = compare(|a, b| a == b);
        lt(other) -> Self::Mask = compare(|a, b| a < b);
        le(other) -> Self::Mask = compare(|a, b| a <= b);
        round_to_int() -> Self::Ints = map(|x| x.round_ties_even() as i32);
        to_bits() -> Self::Ints = map(|x| x.to_bits().cast_signed());
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // Without the instruction, `f32::mul_add` is a slow library call.
        if cfg!(any(target_arch = "aarch64", target_feature = "fma")) {
            self.zip(factor, |a, b| (a, b)).zip(addend, |(a, b), c| a.mul_add(b, c))
        } else {
            self * factor + addend
        }
    }

    #[inline(always)]
    fn select(self, mask: Self::Mask, otherwise: Self) -> Self {
        self.to_bits().select(mask, otherwise.to_bits()).bits_to_float()
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let [a, b, c, d] = self.0;
        (a + c) + (b + d)
    }

    #[inline(always)]
    fn max_lane(self) -> f32 {
        let [a, b, c, d] = self.0;
        if self.is_nan().any() { f32::NAN } else { a.max(c).max(b.max(d)) }
    }
}

impl Ints for Lanes<i32> {
    type Floats = Lanes<f32>;
    type Mask = Lanes<u32>;

    lanewise! {
        min(other) -> Self = zip(i32::min);
        max(other) -> Self = zip(i32::max);
        eq(other) -> Self::Mask = compare(|a, b| a == b);
        gt(other) -> Self::Mask = compare(|a, b| a > b);
        to_float() -> Self::Floats = map(|x| x as f32);
        bits_to_float() -> Self::Floats = map(|x| f32::from_bits(x.cast_unsigned()));
    }

    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        self.map(|x| x << count)
    }

    #[inline(always)]
    fn shift_right(self, count: u32) -> Self {
        self.map(|x| x >> count)
    }

    #[inline(always)]
    fn shift_right_logical(self, count: u32) -> Self {
        self.map(|x| (x.cast_unsigned() >> count).cast_signed())
    }

    #[inline(always)]
    fn select(self, mask: Self::Mask, otherwise: Self) -> Self {
        (self & mask.map(u32::cast_signed)) | (otherwise & (!mask).map(u32::cast_signed))
    }

    #[inline(always)]
    fn sum(self) -> i32 {
        self.0.into_iter().fold(0, i32::wrapping_add)
    }
}

impl Simd for Portable {
    const LANES: usize = LANES;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };

    type F32 = Lanes<f32>;
    type I32 = Lanes<i32>;
    type Mask = Lanes<u32>;
    type Square = [Lanes<f32>; LANES];

    #[inline(never)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        Lanes([value; LANES])
    }

    #[inline(always)]
    fn splat_i32(self, value: i32) -> Self::I32 {
        Lanes([value; LANES])
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::Mask {
        self.splat_i32(count.min(LANES) as i32).gt(Lanes([0, 1, 2, 3]))
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::F32 {
        Lanes::read(from)
    }

    #[inline(always)]
    fn load_i32(self, from: &[i32]) -> Self::I32 {
        Lanes::read(from)
    }

    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> Self::F32 {
        // `f16::to_f32` tests the CPU's features for each value, which defeats the vectoriser.
        // Shifted into place, the bits need only their exponent rebased, and a product does that
        // for subnormals too.
        let bits = Lanes::read(from).map(|x| i32::from(x.to_bits()));
        let magnitude = (bits & self.splat_i32(0x7fff)).shift_left(13);
        let finite = magnitude.bits_to_float() * self.splat(f32::from_bits((127 + 112) << 23));
        let special = (magnitude | self.splat_i32(0x7f80_0000)).bits_to_float();
        let sign = (bits & self.splat_i32(0x8000)).shift_left(16).bits_to_float();
        finite.select(finite.lt(self.splat(65536.0)), special) | sign
    }

    #[inline(always)]
    fn load_bf16(self, from: &[bf16]) -> Self::F32 {
        Lanes::read(from).map(|x| f32::from_bits(u32::from(x.to_bits()) << 16))
    }

    #[inline(always)]
    fn load_i8(self, from: &[i8]) -> Self::I32 {
        Lanes::read(from).map(i32::from)
    }

    #[inline(always)]
    fn store(self, vector: Self::F32, to: &mut [f32]) {
        vector.write(to);
    }

    #[inline(always)]
    fn store_i32(self, vector: Self::I32, to: &mut [i32]) {
        vector.write(to);
    }

    #[inline(always)]
    fn store_f16(self, vector: Self::F32, to: &mut [f16]) {
        vector.map(f16::from_f32).write(to);
    }

    #[inline(always)]
    fn store_i8(self, vector: Self::I32, to: &mut [i8]) {
        vector.map(|x| x.clamp(i8::MIN.into(), i8::MAX.into()) as i8).write(to);
    }

    #[inline(always)]
    fn square(self) -> Self::Square {
        [self.zero(); LANES]
    }

    #[inline(always)]
    fn transpose(self, rows: Self::Square) -> Self::Square {
        Lanes([0, 1, 2, 3]).map(|lane| Lanes(rows).map(|row| row.0[lane])).0
    }
}
