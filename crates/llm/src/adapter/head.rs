//! The copy of `lm_head`'s own weight that PEFT saves with an adapter which targets that layer.
//!
//! It is harmless if it equals the foundation's. A program may hold that only in a quantized form,
//! so it records hashes of the original, rounded to each type in which a trainer may have loaded it.

use std::collections::BTreeMap;

use half::{bf16, f16};
use sha2::{Digest, Sha256};
use unladen_tensor::{ScalarType, Tensor};

/// The layer's name.
#[cfg(feature = "export")]
pub(crate) const HEAD: &str = "lm_head";
/// The copy's name in an adapter.
pub(super) const SAVED_HEAD: &str = "lm_head.base_layer.weight";

/// A hash for each type's name.
pub(crate) type Fingerprints = BTreeMap<String, String>;

#[cfg(feature = "export")]
pub(crate) fn fingerprints(table: &Tensor) -> Fingerprints {
    let types = [ScalarType::F32, ScalarType::F16, ScalarType::BF16];
    types.into_iter().map(|dtype| (dtype.to_string(), hash(table, dtype))).collect()
}

pub(super) fn is_unchanged(saved: &Tensor, foundation: &Fingerprints) -> bool {
    let dtype = if saved.dtype() == ScalarType::F64 { ScalarType::F32 } else { saved.dtype() };
    foundation.get(&dtype.to_string()).is_some_and(|known| *known == hash(saved, dtype))
}

/// The SHA-256 of the floats of `table` as `dtype`.
fn hash(table: &Tensor, dtype: ScalarType) -> String {
    let (mut hasher, mut rounded) = (Sha256::new(), Vec::new());
    for chunk in table.bytes().chunks(1 << 16) {
        rounded.clear();
        for bytes in chunk.chunks_exact(table.dtype().size()) {
            let value = match (table.dtype(), bytes) {
                (ScalarType::F16, &[a, b]) => f16::from_le_bytes([a, b]).to_f32(),
                (ScalarType::BF16, &[a, b]) => bf16::from_le_bytes([a, b]).to_f32(),
                (_, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]),
                _ => bytes.try_into().map_or(f64::NAN, f64::from_le_bytes) as f32,
            };
            match dtype {
                ScalarType::F16 => rounded.extend(f16::from_f32(value).to_le_bytes()),
                ScalarType::BF16 => rounded.extend(bf16::from_f32(value).to_le_bytes()),
                _ => rounded.extend(value.to_le_bytes()),
            }
        }
        hasher.update(&rounded);
    }
    hex::encode(hasher.finalize())
}

#[cfg(all(test, feature = "export"))]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_known_in_any_type_unless_a_value_changed() {
        let values = [0.1_f32, -3.0, 1e-7];
        let known = fingerprints(&Tensor::new(values.to_vec(), [3]).unwrap());
        for saved in [
            Tensor::new(values.map(f16::from_f32).to_vec(), [3]),
            Tensor::new(values.map(bf16::from_f32).to_vec(), [3]),
            Tensor::new(values.map(f64::from).to_vec(), [3]),
        ] {
            assert!(is_unchanged(&saved.unwrap(), &known));
        }
        let trained = Tensor::new(vec![0.1_f32.next_up(), -3.0, 1e-7], [3]).unwrap();
        assert!(!is_unchanged(&trained, &known));
    }
}
