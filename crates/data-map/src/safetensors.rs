//! Reading safetensors files.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::de::DeserializeOwned;
use unladen_schema::FileKind;
use unladen_tensor::{Layout, Limit, Limits, ScalarType, Source};

use crate::origin::Origin;
use crate::{DataError, Entry, NamedDataMap};

/// The types that both formats have.
pub(crate) const DTYPES: [(Dtype, ScalarType); 18] = [
    (Dtype::BOOL, ScalarType::Bool),
    (Dtype::U8, ScalarType::U8),
    (Dtype::I8, ScalarType::I8),
    (Dtype::U16, ScalarType::U16),
    (Dtype::I16, ScalarType::I16),
    (Dtype::U32, ScalarType::U32),
    (Dtype::I32, ScalarType::I32),
    (Dtype::U64, ScalarType::U64),
    (Dtype::I64, ScalarType::I64),
    (Dtype::F16, ScalarType::F16),
    (Dtype::BF16, ScalarType::BF16),
    (Dtype::F32, ScalarType::F32),
    (Dtype::F64, ScalarType::F64),
    (Dtype::C64, ScalarType::C64),
    (Dtype::F8_E5M2, ScalarType::F8E5M2),
    (Dtype::F8_E4M3, ScalarType::F8E4M3Fn),
    (Dtype::F8_E5M2FNUZ, ScalarType::F8E5M2Fnuz),
    (Dtype::F8_E4M3FNUZ, ScalarType::F8E4M3Fnuz),
];

/// The tensors of a safetensors file, listed in the order of their bytes.
///
/// `safetensors.torch.save_model` stores a tied tensor once, and notes its other names in the
/// metadata. [`get`](NamedDataMap::get) finds it by those too, though they are not listed as keys.
#[derive(Clone, Debug)]
pub struct SafetensorsMap {
    name: Arc<str>,
    entries: IndexMap<String, Entry>,
    metadata: BTreeMap<String, String>,
    origin: Origin,
}

impl SafetensorsMap {
    /// The metadata under this key is a JSON list of tensors that stand for entries without a
    /// layout, which the format itself cannot hold.
    pub const UNTYPED_KEY: &str = "unladen.untyped";
    /// The metadata under this key is what a manifest would say that the file belongs to.
    #[doc(hidden)]
    pub const ORIGIN_KEY: &str = "unladen.origin";

    /// Verifies the file's header, and reads no weight.
    pub fn open(source: impl Into<Source>) -> Result<Self, DataError> {
        let file = source.into().open()?;
        let _span = tracing::debug_span!("open_safetensors", file = file.name).entered();
        let name = Arc::<str>::from(file.name);
        let (header, start) = read_header(&name, &file.bytes, &file.limits)?;
        let metadata = BTreeMap::from_iter(header.metadata().clone().into_iter().flatten());
        let untyped: HashSet<String> = note(&name, &metadata, Self::UNTYPED_KEY)?;
        let origin = note(&name, &metadata, Self::ORIGIN_KEY)?;

        let mut tensors = Vec::from_iter(header.tensors());
        let check = |limit, needed, what| {
            file.limits.check(limit, needed, what).map_err(DataError::limit(&name))
        };
        check(Limit::Tables, tensors.len(), "tensors")?;
        // Empty tensors share their offsets, so the name has to break ties.
        tensors.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
        let mut entries = IndexMap::with_capacity(tensors.len());
        for (key, info) in tensors {
            let Some(&(_, dtype)) = DTYPES.iter().find(|pair| pair.0 == info.dtype) else {
                let reason = format!("`{key}` has the unsupported type {}", info.dtype);
                return Err(DataError::unsupported(&name, reason));
            };
            check(Limit::Rank, info.shape.len(), "dimensions")?;
            let layout = Layout::new(dtype, &info.shape)
                .map_err(|error| DataError::unsupported(&name, format!("`{key}`: {error}")))?;
            let bytes = file.bytes.slice(start + info.data_offsets.0, layout.byte_len());
            let bytes = bytes
                .ok_or_else(|| DataError::damaged(&name, format!("`{key}` is outside the file")))?;
            file.limits.check_entry(&key, bytes.len()).map_err(DataError::limit(&name))?;
            let layout = Some(layout).filter(|_| !untyped.contains(&key));
            entries.insert(key, Entry::new(Arc::clone(&name), bytes, layout));
        }
        Ok(Self { name, entries, metadata, origin })
    }

    /// The strings under `__metadata__`.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }
}

/// The JSON that our tools noted under `key`, or the default if there is none.
fn note<T: DeserializeOwned + Default>(
    file: &str,
    metadata: &BTreeMap<String, String>,
    key: &str,
) -> Result<T, DataError> {
    let Some(json) = metadata.get(key) else { return Ok(T::default()) };
    serde_json::from_str(json)
        .map_err(|error| DataError::damaged(file, format!("{key} is invalid: {error}")))
}

/// The header, and the offset of the tensors behind it. The crate's own `read_metadata` does not
/// tell a truncated file from a damaged one.
fn read_header(name: &str, file: &[u8], limits: &Limits) -> Result<(Metadata, usize), DataError> {
    FileKind::Safetensors.require(file).map_err(|error| DataError::format(name, error))?;
    let available = file.len() as u64;
    let require_len = |needed: u64| match needed <= available {
        true => Ok(needed as usize),
        false => Err(DataError::Truncated { file: name.into(), needed, available }),
    };
    let json_len = file.first_chunk().map_or(u64::MAX, |len| u64::from_le_bytes(*len));
    let start = require_len(json_len.saturating_add(8))?;
    limits.check(Limit::JsonBytes, start - 8, "bytes of header").map_err(DataError::limit(name))?;
    let header: Metadata = serde_json::from_slice(&file[8..start])
        .map_err(|error| DataError::damaged(name, format!("its header is invalid: {error}")))?;
    let end = require_len((start as u64).saturating_add(header.data_len() as u64))?;
    match file.len() - end {
        0 => Ok((header, start)),
        extra => Err(DataError::damaged(name, format!("{extra} bytes follow its last tensor"))),
    }
}

impl NamedDataMap for SafetensorsMap {
    fn get(&self, key: &str) -> Option<Entry> {
        self.entries.get(key).or_else(|| self.entries.get(self.metadata.get(key)?)).cloned()
    }

    fn keys(&self) -> Vec<&str> {
        self.entries.keys().map(String::as_str).collect()
    }

    fn sources(&self) -> Vec<&str> {
        vec![&self.name]
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }
}
