//! The few types that operators compute in, and the conversions from and to every dtype.

use std::num::Wrapping;
use std::ops::{AddAssign, Neg};

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_traits::{Float, Num};
use unladen_backend_api::{Error, Result};
use unladen_tensor::{Scalar, ScalarType};

/// Stands for every integer dtype. A narrower one wraps again when it is stored.
pub(crate) type Int = Wrapping<i64>;

pub(crate) type Complex = num_complex::Complex64;

/// A stored bool, which is true unless zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Truth(u8);

impl Truth {
    #[inline]
    pub(crate) fn new(value: bool) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(crate) fn get(self) -> bool {
        self.0 != 0
    }
}

/// The type that a dtype is computed in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Domain {
    Int,
    Single,
    Double,
    Complex,
}

impl Domain {
    pub(crate) fn of(dtype: ScalarType) -> Result<Self> {
        Ok(match dtype {
            ScalarType::F64 => Self::Double,
            _ if dtype.is_float() => Self::Single,
            _ if dtype.is_complex() => Self::Complex,
            _ if dtype.is_integer() || dtype == ScalarType::Bool => Self::Int,
            _ => return Err(Error::unsupported(format!("{dtype} tensors can only be copied"))),
        })
    }
}

pub(crate) fn refuse_dtype<T>(dtype: ScalarType) -> Result<T> {
    super::refuse!("is not defined for {dtype} tensors")
}

/// Evaluates a `Result` with `T` as the type that a dtype is computed in, and refuses the dtypes
/// outside a class: `any`, `ordered` (not complex) or `real` (floats).
macro_rules! with_domain {
    (any $($rest:tt)+) => { with_domain!([Int Single Double Complex] $($rest)+) };
    (ordered $($rest:tt)+) => { with_domain!([Int Single Double] $($rest)+) };
    (real $($rest:tt)+) => { with_domain!([Single Double] $($rest)+) };
    (@Int) => { $crate::support::Int };
    (@Single) => { f32 };
    (@Double) => { f64 };
    (@Complex) => { $crate::support::Complex };
    ([$($domain:ident)+] $dtype:expr, |$T:ident| $body:expr) => {
        match $crate::support::Domain::of($dtype)? {
            $($crate::support::Domain::$domain => {
                type $T = with_domain!(@$domain);
                $body
            })+
            #[allow(unreachable_patterns)]
            _ => $crate::support::refuse_dtype($dtype),
        }
    };
}
pub(crate) use with_domain;

/// Evaluates `body`, compiled for each instruction set if `T` is `f32`. The other types are too
/// rare to repay the code.
macro_rules! vectorized {
    ($isa:expr, $T:ty, $body:expr) => {
        if const { matches!(<$T as $crate::support::Element>::TYPE, unladen_tensor::ScalarType::F32) } {
            unladen_kernels::dispatch!($isa, |_simd| $body)
        } else {
            $body
        }
    };
}
pub(crate) use vectorized;

/// Evaluates `body` with `S` as the Rust type of a dtype that has a [`Domain`].
macro_rules! with_element {
    ($dtype:expr, |$S:ident| $body:expr) => {
        with_element!($dtype, $S, $body,
            Bool: $crate::support::Truth, U8: u8, I8: i8, I16: i16, I32: i32, I64: i64, U16: u16,
            U32: u32, U64: u64, F16: half::f16, BF16: half::bf16, F32: f32, F64: f64,
            C32: [half::f16; 2], C64: [f32; 2], C128: $crate::support::Complex)
    };
    ($dtype:expr, $S:ident, $body:expr, $($variant:ident: $rust:ty),+) => {
        match $dtype {
            $(unladen_tensor::ScalarType::$variant => {
                type $S = $rust;
                $body
            })+
            other => unreachable!("{other} has no domain"),
        }
    };
}
pub(super) use with_element;

/// A type that converts to any other as PyTorch casts it.
pub(crate) trait Element: Pod + Send + Sync {
    const TYPE: ScalarType;

    fn cast<T: Element>(self) -> T;
    fn from_i64(value: i64) -> Self;
    fn from_f64(value: f64) -> Self;

    #[inline]
    fn from_i32(value: i32) -> Self {
        Self::from_i64(value.into())
    }

    #[inline]
    fn from_u64(value: u64) -> Self {
        Self::from_i64(value as i64)
    }

    #[inline]
    fn from_f32(value: f32) -> Self {
        Self::from_f64(value.into())
    }

    #[inline]
    fn from_complex(value: Complex) -> Self {
        Self::from_f64(value.re)
    }
}

/// Writes methods that convert from each source type in the same way.
macro_rules! sources {
    ($($method:ident: $source:ty),+; |$value:ident| $converted:expr) => {$(
        #[inline]
        #[allow(clippy::unnecessary_cast)]
        fn $method($value: $source) -> Self {
            $converted
        }
    )+};
}

/// Implements [`Element`]. The closures give the conversion to any type, and from any primitive.
macro_rules! element {
    ($rust:ty = $dtype:ident, |$this:ident| $cast:expr, |$value:ident| $from:expr $(, $more:item)?) => {
        impl Element for $rust {
            const TYPE: ScalarType = ScalarType::$dtype;

            #[inline]
            fn cast<T: Element>(self) -> T {
                let $this = self;
                $cast
            }

            sources!(from_i32: i32, from_i64: i64, from_u64: u64, from_f32: f32, from_f64: f64;
                |$value| $from);
            $($more)?
        }
    };
}

element!(u8 = U8, |x| T::from_i32(x.into()), |x| x as i64 as u8);
element!(i8 = I8, |x| T::from_i32(x.into()), |x| x as i64 as i8);
element!(u16 = U16, |x| T::from_i32(x.into()), |x| x as i64 as u16);
element!(i16 = I16, |x| T::from_i32(x.into()), |x| x as i64 as i16);
element!(u32 = U32, |x| T::from_i64(x.into()), |x| x as i64 as u32);
element!(i32 = I32, |x| T::from_i32(x), |x| x as i32);
element!(u64 = U64, |x| T::from_u64(x), |x| x as u64);
element!(i64 = I64, |x| T::from_i64(x), |x| x as i64);
element!(Int = I64, |x| T::from_i64(x.0), |x| Wrapping(x as i64));
element!(f16 = F16, |x| T::from_f32(x.into()), |x| f16::from_f32(x as f32));
element!(bf16 = BF16, |x| T::from_f32(x.into()), |x| bf16::from_f32(x as f32));
element!(f32 = F32, |x| T::from_f32(x), |x| x as f32);
element!(f64 = F64, |x| T::from_f64(x), |x| x as f64);
element!(
    Truth = Bool,
    |x| T::from_i32(x.get().into()),
    |x| Truth::new(!num_traits::Zero::is_zero(&x)),
    fn from_complex(value: Complex) -> Self {
        Self::new(value != Complex::ZERO)
    }
);
element!(
    [f16; 2] = C32,
    |x| T::from_complex(Complex::new(x[0].into(), x[1].into())),
    |x| [x.cast(), f16::ZERO],
    fn from_complex(value: Complex) -> Self {
        [value.re.cast(), value.im.cast()]
    }
);
element!(
    [f32; 2] = C64,
    |x| T::from_complex(Complex::new(x[0].into(), x[1].into())),
    |x| [x as f32, 0.0],
    fn from_complex(value: Complex) -> Self {
        [value.re as f32, value.im as f32]
    }
);
element!(
    Complex = C128,
    |x| T::from_complex(x),
    |x| Complex::new(x as f64, 0.0),
    fn from_complex(value: Complex) -> Self {
        value
    }
);

/// A type that operators compute in.
pub(crate) trait Number: Element + Num + AddAssign + Neg<Output = Self> {
    fn from_scalar(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Double(value) => Self::from_f64(value),
            exact => Self::from_i64(exact.to_i64()),
        }
    }

    fn from_count(count: usize) -> Self {
        Self::from_u64(count as u64)
    }

    /// The same elements, if they are `f32` and so can go to the vector kernels.
    fn as_f32(values: &[Self]) -> Option<&[f32]> {
        (Self::TYPE == ScalarType::F32).then(|| bytemuck::cast_slice(values))
    }
}

impl Number for Int {}
impl Number for f32 {}
impl Number for f64 {}
impl Number for Complex {}

/// Adds `factor` times `terms` to `sums`, as far as both reach.
#[inline]
pub(crate) fn add_scaled<T: Number>(sums: &mut [T], factor: T, terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += factor * term);
}

/// A number that is not complex.
pub(crate) trait Ordered: Number + PartialOrd {
    #[inline]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The larger, or NaN if either is.
    #[inline]
    fn maximum_of(self, other: Self) -> Self {
        if self > other || self.is_unordered() { self } else { other }
    }

    /// The smaller, or NaN if either is.
    #[inline]
    fn minimum_of(self, other: Self) -> Self {
        if self < other || self.is_unordered() { self } else { other }
    }
}

impl<T: Number + PartialOrd> Ordered for T {}

/// `f32` or `f64`.
pub(crate) trait Real: Ordered + Float {}

impl<T: Ordered + Float> Real for T {}
