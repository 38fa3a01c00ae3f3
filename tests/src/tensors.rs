//! Reading and comparing lists of tensors.

use std::path::Path;

use unladen::data::{NamedDataMap, SafetensorsMap};
use unladen::{ScalarType, Tensor, bf16, f16};

/// The tensors that a safetensors file has under `0`, `1` and so on.
pub fn read_tensors(path: impl AsRef<Path>) -> Vec<Tensor> {
    let map = SafetensorsMap::open(path.as_ref()).unwrap();
    let tensor = |position: usize| map.tensor(&position.to_string()).unwrap();
    (0..map.keys().len()).map(tensor).collect()
}

/// The first difference between row-major tensors. A float may be off by `atol + rtol * |expected|`
/// and NaN equals NaN, while all other types must be equal.
pub fn mismatch(found: &[Tensor], expected: &[Tensor], rtol: f64, atol: f64) -> Option<String> {
    if found.len() != expected.len() {
        return Some(format!("{} outputs, expected {}", found.len(), expected.len()));
    }
    let is_close = |(found, expected): (&f64, &f64)| {
        found == expected
            || (found.is_nan() && expected.is_nan())
            || (expected.is_finite() && (found - expected).abs() <= atol + rtol * expected.abs())
    };
    found.iter().zip(expected).enumerate().find_map(|(output, (found, expected))| {
        if found.layout() != expected.layout() {
            let (found, expected) = (found.layout(), expected.layout());
            return Some(format!("output {output} is {found}, expected {expected}"));
        }
        if let (Some(found), Some(expected)) = (floats(found), floats(expected)) {
            let at = found.iter().zip(&expected).position(|pair| !is_close(pair))?;
            return Some(format!(
                "output {output}[{at}] is {}, expected {}",
                found[at], expected[at]
            ));
        }
        let size = found.dtype().size();
        let pairs = found.bytes().chunks(size).zip(expected.bytes().chunks(size));
        let (at, (found, expected)) = pairs.enumerate().find(|(_, pair)| pair.0 != pair.1)?;
        Some(format!("output {output}[{at}] has the bytes {found:?}, expected {expected:?}"))
    })
}

/// A complex number counts as two floats.
fn floats(tensor: &Tensor) -> Option<Vec<f64>> {
    fn widen<T: bytemuck::Pod + Into<f64>>(bytes: &[u8]) -> Vec<f64> {
        bytemuck::pod_collect_to_vec::<u8, T>(bytes).into_iter().map(Into::into).collect()
    }
    Some(match tensor.dtype() {
        ScalarType::F16 | ScalarType::C32 => widen::<f16>(tensor.bytes()),
        ScalarType::BF16 => widen::<bf16>(tensor.bytes()),
        ScalarType::F32 | ScalarType::C64 => widen::<f32>(tensor.bytes()),
        ScalarType::F64 | ScalarType::C128 => widen::<f64>(tensor.bytes()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differ<T: unladen::Element>(found: T, expected: T) -> bool {
        let [found, expected] =
            [found, expected].map(|value| Tensor::new(vec![value], [1]).unwrap());
        mismatch(&[found], &[expected], 0.1, 0.0).is_some()
    }

    #[test]
    fn only_finite_floats_have_a_tolerance() {
        assert!(!differ(105.0_f32, 100.0) && !differ(f32::NAN, f32::NAN));
        assert!(differ(111.0_f32, 100.0) && differ(f32::NAN, 1.0) && differ(1.0, f32::INFINITY));
        assert!(differ(101_i64, 100));
    }
}
