//! What every instruction set provides.
//!
//! Only a token makes vectors, so holding a vector also proves that the CPU can operate on it.

use std::fmt::Debug;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use half::{bf16, f16};

use super::MAX_LANES;

/// A token for one instruction set. It moves values between memory and vectors.
///
/// Whole loads and stores use the first [`LANES`](Self::LANES) elements of a slice, and panic if
/// it is shorter. Partial ones take a slice of any length, and load zeros past its end.
pub trait Simd: Copy + Debug + Send + Sync + 'static {
    /// Elements in a vector: a power of two from 4 to [`MAX_LANES`].
    const LANES: usize;
    /// Vector registers, which bound the size of a tile.
    const REGISTERS: usize;
    /// Whether [`Self::mul_add_lane`] is one instruction, so that a load serves a product for each lane.
    const MULTIPLIES_BY_LANE: bool = false;

    /// A vector of `f32`.
    type F32: Floats<Ints = Self::I32, Mask = Self::Mask>;
    /// A vector of `i32`.
    type I32: Ints<Floats = Self::F32, Mask = Self::Mask>;
    /// One truth value for each lane.
    type Mask: Mask;
    /// An array of `LANES` vectors.
    type Square: Copy + AsRef<[Self::F32]> + AsMut<[Self::F32]>;

    /// Calls `body`, which must be `#[inline(always)]`, from a function of its own that is compiled
    /// for this instruction set.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    /// `value` in every lane.
    fn splat(self, value: f32) -> Self::F32;
    /// `value` in every lane.
    fn splat_i32(self, value: i32) -> Self::I32;
    /// A mask of the first `count` lanes, or of all if there are fewer.
    fn first_lanes(self, count: usize) -> Self::Mask;

    /// [`Floats::mul_add`] with one `lane` of `factors` in every lane.
    #[inline(always)]
    fn mul_add_lane(
        self,
        values: Self::F32,
        factors: Self::F32,
        lane: usize,
        addend: Self::F32,
    ) -> Self::F32 {
        let mut lanes = [0.0; MAX_LANES];
        self.store(factors, &mut lanes);
        values.mul_add(self.splat(lanes[lane]), addend)
    }

    /// Loads a whole vector.
    fn load(self, from: &[f32]) -> Self::F32;
    /// Loads a whole vector.
    fn load_i32(self, from: &[i32]) -> Self::I32;
    /// Loads and widens a whole vector.
    fn load_f16(self, from: &[f16]) -> Self::F32;
    /// Loads and widens a whole vector.
    fn load_bf16(self, from: &[bf16]) -> Self::F32;
    /// Loads and sign-extends a whole vector.
    fn load_i8(self, from: &[i8]) -> Self::I32;

    /// Stores a whole vector.
    fn store(self, vector: Self::F32, to: &mut [f32]);
    /// Stores a whole vector.
    fn store_i32(self, vector: Self::I32, to: &mut [i32]);
    /// Rounds to nearest even and stores a whole vector.
    fn store_f16(self, vector: Self::F32, to: &mut [f16]);
    /// Saturates and stores a whole vector.
    fn store_i8(self, vector: Self::I32, to: &mut [i8]);

    /// A square of zeros, to be filled and transposed.
    fn square(self) -> Self::Square;
    /// Lane `j` of vector `i` becomes lane `i` of vector `j`.
    fn transpose(self, rows: Self::Square) -> Self::Square;

    /// The lane of `vector` that each of `sources` names, modulo the number of lanes.
    #[inline(always)]
    fn permute(self, vector: Self::F32, sources: Self::I32) -> Self::F32 {
        let (mut lanes, mut indices) = ([0.0; MAX_LANES], [0; MAX_LANES]);
        self.store(vector, &mut lanes);
        self.store_i32(sources, &mut indices);
        self.load(&indices.map(|index| lanes[index as usize % Self::LANES]))
    }

    /// The sum of the lanes of each vector.
    #[inline(always)]
    fn sums(self, [a, b, c, d]: [Self::F32; 4]) -> [f32; 4] {
        [a.sum(), b.sum(), c.sum(), d.sum()]
    }

    /// Hints that the cache line at `address`, which need not be valid, will soon be read.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    /// The same, for a line that is about to be read and so belongs in the first-level cache.
    #[inline(always)]
    fn prefetch_nearest<T>(self, _address: *const T) {}

    /// Hints that the cache line at `address`, which need not be valid, will soon be written.
    /// Stores wait their turn for lines that another core holds, but these requests overlap.
    #[inline(always)]
    fn prefetch_for_write<T>(self, _address: *const T) {}

    /// Zero in every lane.
    #[inline(always)]
    fn zero(self) -> Self::F32 {
        self.splat(0.0)
    }

    /// Loads up to a whole vector.
    #[inline(always)]
    fn load_partial(self, from: &[f32]) -> Self::F32 {
        if from.len() >= Self::LANES { self.load(from) } else { self.load(&padded(from)) }
    }

    /// Loads and widens up to a whole vector.
    #[inline(always)]
    fn load_f16_partial(self, from: &[f16]) -> Self::F32 {
        if from.len() >= Self::LANES { self.load_f16(from) } else { self.load_f16(&padded(from)) }
    }

    /// Loads and widens up to a whole vector.
    #[inline(always)]
    fn load_bf16_partial(self, from: &[bf16]) -> Self::F32 {
        if from.len() >= Self::LANES { self.load_bf16(from) } else { self.load_bf16(&padded(from)) }
    }

    /// Stores as many lanes as fit.
    #[inline(always)]
    fn store_partial(self, vector: Self::F32, to: &mut [f32]) {
        if to.len() >= Self::LANES {
            return self.store(vector, to);
        }
        let mut lanes = [0.0; MAX_LANES];
        self.store(vector, &mut lanes);
        to.copy_from_slice(&lanes[..to.len()]);
    }

    /// Rounds to nearest even and stores as many lanes as fit.
    #[inline(always)]
    fn store_f16_partial(self, vector: Self::F32, to: &mut [f16]) {
        if to.len() >= Self::LANES {
            return self.store_f16(vector, to);
        }
        let mut lanes = [f16::ZERO; MAX_LANES];
        self.store_f16(vector, &mut lanes);
        to.copy_from_slice(&lanes[..to.len()]);
    }
}

#[inline(always)]
fn padded<T: Copy + Default>(values: &[T]) -> [T; MAX_LANES] {
    let mut lanes = [T::default(); MAX_LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}

/// The bitwise operators.
pub trait Bits:
    Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
}

impl<T: Copy + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>> Bits for T {}

/// A vector of `f32`. Comparisons are false for NaN.
pub trait Floats:
    Bits
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The integer vector of the same width.
    type Ints;
    /// The result of a comparison.
    type Mask: Mask;

    /// `self * factor + addend`, rounded once where the CPU can, and otherwise twice.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;
    /// Rounds down.
    fn floor(self) -> Self;
    /// Rounds up.
    fn ceil(self) -> Self;
    /// Rounds towards zero.
    fn trunc(self) -> Self;
    /// Rounds to the nearest integer, ties to even.
    fn round_even(self) -> Self;

    /// `bound` where `self > bound`, else `self`: a NaN in `self` stays, one in `bound` is ignored.
    fn at_most(self, bound: Self) -> Self;
    /// `bound` where `self < bound`, else `self`: a NaN in `self` stays, one in `bound` is ignored.
    fn at_least(self, bound: Self) -> Self;

    /// `self == other`.
    fn eq(self, other: Self) -> Self::Mask;
    /// `self < other`.
    fn lt(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn le(self, other: Self) -> Self::Mask;
    /// `self` where `mask` holds, else `otherwise`.
    fn select(self, mask: Self::Mask, otherwise: Self) -> Self;

    /// Rounds to the nearest integer, ties to even. NaN and lanes outside `i32` give any value.
    fn round_to_int(self) -> Self::Ints;
    /// The same bits as integers.
    fn to_bits(self) -> Self::Ints;

    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The largest lane, or NaN if any is.
    fn max_lane(self) -> f32;

    /// `self > other`.
    #[inline(always)]
    fn gt(self, other: Self) -> Self::Mask {
        other.lt(self)
    }

    /// `self >= other`.
    #[inline(always)]
    fn ge(self, other: Self) -> Self::Mask {
        other.le(self)
    }

    /// The lanes that are NaN.
    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }

    /// The smaller value, or NaN if either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        other.select(other.is_nan(), self.at_most(other))
    }

    /// The larger value, or NaN if either is.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        other.select(other.is_nan(), self.at_least(other))
    }

    /// Limits to `low..=high`, keeping NaN.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        self.at_least(low).at_most(high)
    }

    /// The smallest lane, or NaN if any is.
    #[inline(always)]
    fn min_lane(self) -> f32 {
        -(-self).max_lane()
    }
}

/// A vector of `i32`. Arithmetic wraps, and shift counts are below 32.
pub trait Ints: Bits + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    /// The float vector of the same width.
    type Floats;
    /// The result of a comparison.
    type Mask: Mask;

    /// Shifts left.
    fn shift_left(self, count: u32) -> Self;
    /// Shifts right, copying the sign.
    fn shift_right(self, count: u32) -> Self;
    /// Shifts right, filling with zeros.
    fn shift_right_logical(self, count: u32) -> Self;
    /// The smaller value.
    fn min(self, other: Self) -> Self;
    /// The larger value.
    fn max(self, other: Self) -> Self;
    /// `self == other`.
    fn eq(self, other: Self) -> Self::Mask;
    /// `self > other`.
    fn gt(self, other: Self) -> Self::Mask;
    /// `self` where `mask` holds, else `otherwise`.
    fn select(self, mask: Self::Mask, otherwise: Self) -> Self;
    /// The nearest floats.
    fn to_float(self) -> Self::Floats;
    /// The same bits as floats.
    fn bits_to_float(self) -> Self::Floats;
    /// The sum of the lanes.
    fn sum(self) -> i32;
}

/// One truth value for each lane.
pub trait Mask: Bits + Not<Output = Self> {
    /// Whether it holds in some lane.
    fn any(self) -> bool;

    /// Whether it holds in every lane.
    #[inline(always)]
    fn all(self) -> bool {
        !(!self).any()
    }
}
