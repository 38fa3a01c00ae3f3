//! Element types, by number and as Rust types.

use std::fmt;

use half::{bf16, f16};

macro_rules! scalar_types {
    ($($(#[$doc:meta])+ $variant:ident = $code:literal, $name:literal, $size:literal;)+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ScalarType {
            $($(#[$doc])+ $variant = $code,)+
        }

        impl ScalarType {
            /// The type with this number in PyTorch and in ExecuTorch's files.
            pub const fn from_code(code: i64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }

            /// The bytes that one element takes, which is also the alignment that it is given.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)+
                }
            }

            /// A short lowercase name, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

impl ScalarType {
    /// Whether `bytes`, as elements of this type at any alignment, hold a NaN.
    pub fn has_nan(self, bytes: &[u8]) -> bool {
        fn any<const N: usize>(bytes: &[u8], is_nan: impl Fn([u8; N]) -> bool) -> bool {
            // Unlike `any`, this vectorizes.
            bytes.as_chunks().0.iter().fold(false, |found, &element| found | is_nan(element))
        }
        match self {
            Self::F16 | Self::C32 => any(bytes, |it| f16::from_le_bytes(it).is_nan()),
            Self::BF16 => any(bytes, |it| bf16::from_le_bytes(it).is_nan()),
            Self::F32 | Self::C64 => any(bytes, |it| f32::from_le_bytes(it).is_nan()),
            Self::F64 | Self::C128 => any(bytes, |it| f64::from_le_bytes(it).is_nan()),
            _ => false,
        }
    }
}

scalar_types! {
    /// `u8`.
    U8 = 0, "u8", 1;
    /// `i8`.
    I8 = 1, "i8", 1;
    /// `i16`.
    I16 = 2, "i16", 2;
    /// `i32`.
    I32 = 3, "i32", 4;
    /// `i64`.
    I64 = 4, "i64", 8;
    /// IEEE half precision.
    F16 = 5, "f16", 2;
    /// `f32`.
    F32 = 6, "f32", 4;
    /// `f64`.
    F64 = 7, "f64", 8;
    /// A real and an imaginary `f16`.
    C32 = 8, "c32", 4;
    /// A real and an imaginary `f32`.
    C64 = 9, "c64", 8;
    /// A real and an imaginary `f64`.
    C128 = 10, "c128", 16;
    /// A `u8` that is true unless zero.
    Bool = 11, "bool", 1;
    /// PyTorch's `qint8`.
    QI8 = 12, "qi8", 1;
    /// PyTorch's `quint8`.
    QU8 = 13, "qu8", 1;
    /// PyTorch's `qint32`.
    QI32 = 14, "qi32", 4;
    /// The upper half of an `f32`.
    BF16 = 15, "bf16", 2;
    /// Two 4-bit values in a byte.
    QU4x2 = 16, "qu4x2", 1;
    /// Four 2-bit values in a byte.
    QU2x4 = 17, "qu2x4", 1;
    /// Sixteen bits with no meaning of their own.
    Bits16 = 22, "bits16", 2;
    /// PyTorch's `float8_e5m2`.
    F8E5M2 = 23, "f8e5m2", 1;
    /// PyTorch's `float8_e4m3fn`.
    F8E4M3Fn = 24, "f8e4m3fn", 1;
    /// PyTorch's `float8_e5m2fnuz`.
    F8E5M2Fnuz = 25, "f8e5m2fnuz", 1;
    /// PyTorch's `float8_e4m3fnuz`.
    F8E4M3Fnuz = 26, "f8e4m3fnuz", 1;
    /// `u16`.
    U16 = 27, "u16", 2;
    /// `u32`.
    U32 = 28, "u32", 4;
    /// `u64`.
    U64 = 29, "u64", 8;
}

impl ScalarType {
    /// This type's number in PyTorch and in ExecuTorch's files.
    pub const fn code(self) -> i8 {
        self as i8
    }

    /// Whether this is `f16`, `bf16`, `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a plain integer type, which `bool` is not.
    pub const fn is_integer(self) -> bool {
        use ScalarType::*;
        matches!(self, U8 | I8 | I16 | I32 | I64 | U16 | U32 | U64)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64 | Self::C128)
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that tensors are read as. Bool tensors are read as `u8`, since a file may hold any
/// byte in one.
///
/// This trait is sealed.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The matching scalar type.
    const TYPE: ScalarType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty: $variant:ident),+) => {
        $(impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: ScalarType = ScalarType::$variant;
        })+
    };
}

elements!(u8: U8, i8: I8, i16: I16, i32: I32, i64: I64, u16: U16, u32: U32, u64: U64);
elements!(f16: F16, bf16: BF16, f32: F32, f64: F64);
