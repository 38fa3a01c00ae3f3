//! How far apart two tensors are.

use bytemuck::{Pod, pod_read_unaligned};
use unladen_tensor::{ScalarType, bf16, f16};

/// How two equally long byte strings differ.
pub(super) struct Distance {
    /// How many elements differ. Bytes count as the elements where there is no type.
    pub(super) count: usize,
    /// The largest absolute difference, if the elements are numbers. A NaN is infinitely far from
    /// any number.
    pub(super) largest: Option<f64>,
}

pub(super) fn distance(dtype: Option<ScalarType>, a: &[u8], b: &[u8]) -> Distance {
    use ScalarType::*;
    match dtype {
        Some(F16) => measure(a, b, f16::to_f64),
        Some(BF16) => measure(a, b, bf16::to_f64),
        Some(F32) => measure::<f32>(a, b, f64::from),
        Some(F64) => measure::<f64>(a, b, f64::from),
        Some(U8 | QU8 | Bool) => measure::<u8>(a, b, f64::from),
        Some(I8 | QI8) => measure::<i8>(a, b, f64::from),
        Some(U16) => measure::<u16>(a, b, f64::from),
        Some(I16) => measure::<i16>(a, b, f64::from),
        Some(U32) => measure::<u32>(a, b, f64::from),
        Some(I32 | QI32) => measure::<i32>(a, b, f64::from),
        Some(U64) => measure(a, b, |value: u64| value as f64),
        Some(I64) => measure(a, b, |value: i64| value as f64),
        other => {
            let size = other.map_or(1, ScalarType::size);
            let count = a.chunks(size).zip(b.chunks(size)).filter(|(a, b)| a != b).count();
            Distance { count, largest: None }
        }
    }
}

fn measure<T: Pod>(a: &[u8], b: &[u8], widen: impl Fn(T) -> f64) -> Distance {
    let (mut count, mut largest) = (0, 0.0_f64);
    let pairs = a.chunks_exact(size_of::<T>()).zip(b.chunks_exact(size_of::<T>()));
    for (a, b) in pairs.filter(|(a, b)| a != b) {
        let (a, b) = (widen(pod_read_unaligned(a)), widen(pod_read_unaligned(b)));
        count += 1;
        largest = largest.max(if a.is_nan() == b.is_nan() { (a - b).abs() } else { f64::INFINITY });
    }
    Distance { count, largest: Some(largest) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_compared_as_numbers_and_unknown_bytes_as_bytes() {
        let compare = |dtype, a: [f32; 3], b: [f32; 3]| {
            let found = distance(dtype, bytemuck::bytes_of(&a), bytemuck::bytes_of(&b));
            (found.count, found.largest)
        };
        let floats = Some(ScalarType::F32);
        assert_eq!(compare(floats, [1.0, 2.0, f32::NAN], [1.5, -1.0, f32::NAN]), (2, Some(3.0)));
        assert_eq!(compare(floats, [0.0; 3], [0.0, 0.0, f32::NAN]), (1, Some(f64::INFINITY)));
        assert_eq!(compare(None, [0.0; 3], [0.0, 0.0, 1.0]), (2, None));
    }
}
