//! Reading and writing numbers as the bytes of their type, at any alignment.

use bytemuck::pod_read_unaligned;
use unladen_tensor::{Scalar, ScalarType, bf16, f16};

/// The value of one element of any real type.
pub(super) fn scalar(dtype: ScalarType, bytes: &[u8]) -> Option<Scalar> {
    let int = match dtype {
        ScalarType::Bool => return Some(Scalar::from(bytes != [0])),
        ScalarType::F64 => return Some(Scalar::from(pod_read_unaligned::<f64>(bytes))),
        ScalarType::U8 => pod_read_unaligned::<u8>(bytes).into(),
        ScalarType::I8 => pod_read_unaligned::<i8>(bytes).into(),
        ScalarType::I16 => pod_read_unaligned::<i16>(bytes).into(),
        ScalarType::I32 => pod_read_unaligned::<i32>(bytes).into(),
        ScalarType::I64 => pod_read_unaligned::<i64>(bytes),
        _ if dtype.is_float() => {
            let mut values = Vec::new();
            decode(dtype, bytes, &mut values);
            return Some(Scalar::from(f64::from(*values.first()?)));
        }
        _ => return None,
    };
    Some(Scalar::from(int))
}

/// Replaces `values` with the elements of `bytes`.
pub(super) fn decode(dtype: ScalarType, bytes: &[u8], values: &mut Vec<f32>) {
    fn each<const N: usize>(bytes: &[u8], values: &mut Vec<f32>, read: impl Fn([u8; N]) -> f32) {
        values.clear();
        values.extend(bytes.as_chunks().0.iter().map(|&element| read(element)));
    }
    match dtype {
        ScalarType::F16 => each(bytes, values, |element| f16::from_le_bytes(element).to_f32()),
        ScalarType::BF16 => each(bytes, values, |element| bf16::from_le_bytes(element).to_f32()),
        ScalarType::F64 => each(bytes, values, |element| f64::from_le_bytes(element) as f32),
        _ => each(bytes, values, f32::from_le_bytes),
    }
}

/// Replaces `bytes` with `values`, rounded to `dtype`.
pub(super) fn encode(dtype: ScalarType, values: &[f32], bytes: &mut Vec<u8>) {
    fn each<const N: usize>(values: &[f32], bytes: &mut Vec<u8>, write: impl Fn(f32) -> [u8; N]) {
        bytes.resize(values.len() * N, 0);
        for (element, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
            *element = write(value);
        }
    }
    match dtype {
        ScalarType::F16 => each(values, bytes, |value| f16::from_f32(value).to_le_bytes()),
        ScalarType::BF16 => each(values, bytes, |value| bf16::from_f32(value).to_le_bytes()),
        ScalarType::F64 => each(values, bytes, |value| f64::from(value).to_le_bytes()),
        _ => each(values, bytes, f32::to_le_bytes),
    }
}
