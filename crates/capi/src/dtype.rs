//! The names that the header gives to types of element.

/// The type of a tensor's elements, by its number in PyTorch. Any such number will do.
pub type UnladenDtype = i32;

/// `uint8_t`
pub const UNLADEN_U8: UnladenDtype = 0;
/// `int8_t`
pub const UNLADEN_I8: UnladenDtype = 1;
/// `int16_t`
pub const UNLADEN_I16: UnladenDtype = 2;
/// `int32_t`
pub const UNLADEN_I32: UnladenDtype = 3;
/// `int64_t`
pub const UNLADEN_I64: UnladenDtype = 4;
/// IEEE half precision
pub const UNLADEN_F16: UnladenDtype = 5;
/// `float`
pub const UNLADEN_F32: UnladenDtype = 6;
/// `double`
pub const UNLADEN_F64: UnladenDtype = 7;
/// `float _Complex`
pub const UNLADEN_C64: UnladenDtype = 9;
/// `double _Complex`
pub const UNLADEN_C128: UnladenDtype = 10;
/// A byte that is true unless it is zero
pub const UNLADEN_BOOL: UnladenDtype = 11;
/// The upper half of a `float`
pub const UNLADEN_BF16: UnladenDtype = 15;
