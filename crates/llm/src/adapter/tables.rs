//! Tells whether an adapter's copy of the embedding or the head is still the foundation's.
//!
//! PEFT saves these tables with many adapters that never changed them. A program may hold a table
//! only in a quantized form, so it records hashes of the original, rounded to each type in which a
//! trainer may have loaded it.

use std::collections::BTreeMap;

use half::vec::HalfFloatVecExt;
use half::{bf16, f16};
use sha2::{Digest, Sha256};
use unladen_tensor::{ScalarType, Tensor};

use super::floats;
use crate::Result;

/// A hash for each type's name.
pub(crate) type Fingerprints = BTreeMap<String, String>;

#[cfg(feature = "export")]
pub(crate) fn fingerprints(table: &Tensor) -> Result<Fingerprints> {
    let types = [ScalarType::F32, ScalarType::F16, ScalarType::BF16];
    types.into_iter().map(|dtype| Ok((dtype.to_string(), hash(table, dtype)?))).collect()
}

pub(super) fn is_unchanged(saved: &Tensor, foundation: &Fingerprints) -> Result<bool> {
    let dtype = compared_as(saved);
    let Some(known) = foundation.get(&dtype.to_string()) else { return Ok(false) };
    Ok(*known == hash(saved, dtype)?)
}

/// Whether `saved` is `original` in the same or another type.
#[cfg(feature = "export")]
pub(crate) fn is_copy_of(saved: &Tensor, original: &Tensor) -> Result<bool> {
    let dtype = compared_as(saved);
    Ok(saved.shape() == original.shape() && hash(saved, dtype)? == hash(original, dtype)?)
}

pub(crate) fn are_equal(a: &Tensor, b: &Tensor) -> bool {
    a.layout() == b.layout() && a.bytes() == b.bytes()
}

fn compared_as(saved: &Tensor) -> ScalarType {
    if saved.dtype() == ScalarType::F64 { ScalarType::F32 } else { saved.dtype() }
}

/// The SHA-256 of the floats of `table` as `dtype`.
fn hash(table: &Tensor, dtype: ScalarType) -> Result<String> {
    const CHUNK: usize = 1 << 14;
    if table.dtype() == dtype {
        return Ok(hex::encode(Sha256::digest(&table.bytes()[..])));
    }
    let mut hasher = Sha256::new();
    let mut buffer = vec![0.0; CHUNK];
    for start in (0..table.numel()).step_by(CHUNK) {
        let values = &mut buffer[..CHUNK.min(table.numel() - start)];
        floats::widen(table, start..start + values.len(), values)?;
        match dtype {
            ScalarType::F16 => hasher.update(bytes(&Vec::<f16>::from_f32_slice(values))),
            ScalarType::BF16 => hasher.update(bytes(&Vec::<bf16>::from_f32_slice(values))),
            _ => hasher.update(bytes(values)),
        }
    }
    Ok(hex::encode(hasher.finalize()))
}

fn bytes<T: bytemuck::Pod>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

#[cfg(all(test, feature = "export"))]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_known_in_any_type_unless_a_value_changed() {
        let values = [0.1_f32, -3.0, 1e-7];
        let known = fingerprints(&Tensor::new(values.to_vec(), [3]).unwrap()).unwrap();
        for saved in [
            Tensor::new(values.map(f16::from_f32).to_vec(), [3]),
            Tensor::new(values.map(bf16::from_f32).to_vec(), [3]),
            Tensor::new(values.map(f64::from).to_vec(), [3]),
        ] {
            assert!(is_unchanged(&saved.unwrap(), &known).unwrap());
        }
        let trained = Tensor::new(vec![0.1_f32.next_up(), -3.0, 1e-7], [3]).unwrap();
        assert!(!is_unchanged(&trained, &known).unwrap());
    }
}
