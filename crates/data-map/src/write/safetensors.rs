//! Writing safetensors files. The crate's own writer orders metadata differently on each run.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::json;
use unladen_tensor::TensorView;

use super::WriteError;
use crate::safetensors::DTYPES;

const METADATA_KEY: &str = "__metadata__";

/// Writes `tensors` in row-major order, whatever their dim order, each aligned for its type.
///
/// Equal arguments give an equal file.
pub fn write_safetensors<'a>(
    mut sink: impl Write,
    tensors: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
    metadata: &BTreeMap<String, String>,
) -> Result<(), WriteError> {
    let mut tensors = Vec::from_iter(tensors);
    // The format allows no padding, so only this order keeps every tensor aligned.
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));

    let mut header = BTreeMap::new();
    if !metadata.is_empty() {
        header.insert(METADATA_KEY, json!(metadata));
    }
    let mut end = 0;
    for (key, tensor) in &tensors {
        let Some((dtype, _)) = DTYPES.iter().find(|pair| pair.1 == tensor.dtype()) else {
            let reason = format!("safetensors has no type for {}", tensor.dtype());
            return Err(WriteError::entry(key, reason));
        };
        let start = end;
        end += tensor.layout().byte_len();
        // In sorted order, so that the bytes do not depend on serde_json's features.
        let info =
            json!({ "data_offsets": [start, end], "dtype": dtype, "shape": tensor.shape()[..] });
        if *key == METADATA_KEY || header.insert(key, info).is_some() {
            return Err(WriteError::entry(key, "the file has that key already"));
        }
    }
    let mut json = serde_json::to_vec(&header).map_err(io::Error::from)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    sink.write_all(&(json.len() as u64).to_le_bytes())?;
    sink.write_all(&json)?;

    for (key, tensor) in tensors {
        if tensor.layout().is_row_major() {
            sink.write_all(tensor.bytes())?;
        } else {
            let copy = tensor.to_tensor().map_err(|error| WriteError::entry(key, error))?;
            sink.write_all(copy.bytes())?;
        }
    }
    Ok(sink.flush()?)
}
