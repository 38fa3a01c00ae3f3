//! What Python, NumPy and DLPack call each type of element.

use unladen::ScalarType;

use crate::error::{Failure, Result};

/// The values of `DLDataTypeCode`.
const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;
const BOOL: u8 = 6;
const E4M3FN: u8 = 10;
const E4M3FNUZ: u8 = 11;
const E5M2: u8 = 12;
const E5M2FNUZ: u8 = 13;

#[derive(Clone, Copy)]
pub(crate) struct Dtype {
    pub(crate) scalar: ScalarType,
    /// As in NumPy, or else as in PyTorch.
    pub(crate) name: &'static str,
    pub(crate) dlpack_code: u8,
    /// The `typestr` of NumPy's array interface, if it has this type.
    pub(crate) numpy: Option<&'static str>,
}

const fn row(
    scalar: ScalarType,
    name: &'static str,
    dlpack_code: u8,
    numpy: Option<&'static str>,
) -> Dtype {
    Dtype { scalar, name, dlpack_code, numpy }
}

const DTYPES: &[Dtype] = &[
    row(ScalarType::F32, "float32", FLOAT, Some("<f4")),
    row(ScalarType::I64, "int64", INT, Some("<i8")),
    row(ScalarType::Bool, "bool", BOOL, Some("|b1")),
    row(ScalarType::U8, "uint8", UINT, Some("|u1")),
    row(ScalarType::U16, "uint16", UINT, Some("<u2")),
    row(ScalarType::U32, "uint32", UINT, Some("<u4")),
    row(ScalarType::U64, "uint64", UINT, Some("<u8")),
    row(ScalarType::I8, "int8", INT, Some("|i1")),
    row(ScalarType::I16, "int16", INT, Some("<i2")),
    row(ScalarType::I32, "int32", INT, Some("<i4")),
    row(ScalarType::F16, "float16", FLOAT, Some("<f2")),
    row(ScalarType::F64, "float64", FLOAT, Some("<f8")),
    row(ScalarType::C64, "complex64", COMPLEX, Some("<c8")),
    row(ScalarType::C128, "complex128", COMPLEX, Some("<c16")),
    row(ScalarType::C32, "complex32", COMPLEX, None),
    row(ScalarType::BF16, "bfloat16", BFLOAT, None),
    row(ScalarType::F8E4M3Fn, "float8_e4m3fn", E4M3FN, None),
    row(ScalarType::F8E4M3Fnuz, "float8_e4m3fnuz", E4M3FNUZ, None),
    row(ScalarType::F8E5M2, "float8_e5m2", E5M2, None),
    row(ScalarType::F8E5M2Fnuz, "float8_e5m2fnuz", E5M2FNUZ, None),
    // These travel as the integers that hold them.
    row(ScalarType::QI8, "int8", INT, Some("|i1")),
    row(ScalarType::QU8, "uint8", UINT, Some("|u1")),
    row(ScalarType::QI32, "int32", INT, Some("<i4")),
    row(ScalarType::QU4x2, "uint8", UINT, Some("|u1")),
    row(ScalarType::QU2x4, "uint8", UINT, Some("|u1")),
    row(ScalarType::Bits16, "uint16", UINT, Some("<u2")),
];

impl Dtype {
    pub(crate) fn of(scalar: ScalarType) -> Result<Self> {
        let found = Self::find(|dtype| dtype.scalar == scalar);
        found.ok_or_else(|| Failure::input(format!("Python has no type for {scalar}")))
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::find(|dtype| dtype.name == name)
    }

    pub(crate) fn of_dlpack(code: u8, bits: u8) -> Option<Self> {
        Self::find(|dtype| dtype.dlpack_code == code && dtype.bits() == bits)
    }

    pub(crate) fn bits(&self) -> u8 {
        (self.scalar.size() * 8) as u8
    }

    fn find(is_wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        DTYPES.iter().copied().find(is_wanted)
    }
}
