//! Numbers as the tensors of rank 0 that methods take and give.

use unladen_backend_api::Result;
use unladen_tensor::{Layout, Scalar, ScalarType, TensorView};

/// The bytes of a number, so that it can be lent as a tensor.
#[derive(Clone, Copy)]
pub struct Number {
    pub(crate) dtype: ScalarType,
    bits: u64,
}

impl From<Scalar> for Number {
    fn from(number: Scalar) -> Self {
        match number {
            Scalar::Bool(value) => Self { dtype: ScalarType::Bool, bits: value.into() },
            Scalar::Int(value) => Self { dtype: ScalarType::I64, bits: value.cast_unsigned() },
            Scalar::Double(value) => Self { dtype: ScalarType::F64, bits: value.to_bits() },
        }
    }
}

impl Number {
    /// The number as a tensor of rank 0.
    pub fn view(&self) -> Result<TensorView<'_>> {
        let bytes = &bytemuck::bytes_of(&self.bits)[..self.dtype.size()];
        Ok(TensorView::from_bytes(Layout::new(self.dtype, [])?, bytes)?)
    }

    /// The value of a tensor of one element.
    pub fn read(tensor: &TensorView<'_>) -> Option<Scalar> {
        let bytes = tensor.bytes();
        Some(match tensor.dtype() {
            ScalarType::Bool => Scalar::Bool(u8::from_le_bytes(bytes.try_into().ok()?) != 0),
            ScalarType::I32 => Scalar::Int(i32::from_le_bytes(bytes.try_into().ok()?).into()),
            ScalarType::I64 => Scalar::Int(i64::from_le_bytes(bytes.try_into().ok()?)),
            ScalarType::F32 => Scalar::Double(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            ScalarType::F64 => Scalar::Double(f64::from_le_bytes(bytes.try_into().ok()?)),
            _ => return None,
        })
    }
}
