//! A file of weights, with what it says about itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_backend_api::{Error, Result};
use unladen_data_map::internal::{Key, sha256};
use unladen_data_map::{DataError, Manifest, NamedDataMap, PtdMap, SafetensorsMap};
use unladen_schema::FileKind;
use unladen_tensor::Source;

use crate::keys;

/// A `.ptd`, a safetensors file or any other map, with its checksums and parameter names.
#[derive(Clone, Debug)]
pub struct DataFile {
    pub(crate) name: String,
    pub(crate) path: Option<PathBuf>,
    pub(crate) len: u64,
    pub(crate) map: Arc<dyn NamedDataMap>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) checksums: Checksums,
}

/// What a file's bytes can be checked against.
#[derive(Clone, Debug)]
pub(crate) enum Checksums {
    Manifest(Manifest),
    /// The manifest is itself damaged or too new, as this says.
    Unreadable(String),
    /// Those keys that are hashes.
    Keys,
    /// People edit safetensors files and keep the keys, so a key there promises nothing.
    None,
}

impl DataFile {
    /// Opens a `.ptd` or a safetensors file, and reads no weight.
    pub fn open(source: impl Into<Source>) -> Result<Self> {
        let source = source.into();
        let path = source.path().map(Path::to_path_buf);
        let file = source.open()?;
        let (name, len) = (file.name.clone(), file.bytes.len() as u64);
        if FileKind::of(&file.bytes) == FileKind::Safetensors {
            let map = SafetensorsMap::open(file)?;
            let (metadata, checksums) = (map.metadata().clone(), Checksums::None);
            return Ok(Self { name, path, len, map: Arc::new(map), metadata, checksums });
        }
        let map = PtdMap::open(file)?;
        let (metadata, checksums) = match read_manifest(&map, &name) {
            Ok(Some(manifest)) => (manifest.metadata.clone(), Checksums::Manifest(manifest)),
            Ok(None) => (BTreeMap::new(), Checksums::Keys),
            Err(fault) => (BTreeMap::new(), Checksums::Unreadable(fault.to_string())),
        };
        Ok(Self { name, path, len, map: Arc::new(map), metadata, checksums })
    }

    /// Its entries.
    pub fn map(&self) -> Arc<dyn NamedDataMap> {
        Arc::clone(&self.map)
    }

    /// The SHA-256 that the entry under `key` should have.
    pub(crate) fn checksum<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        match &self.checksums {
            Checksums::Manifest(manifest) => Some(&manifest.entries.get(key)?.sha256),
            Checksums::Keys => Key(key).hash(),
            Checksums::Unreadable(_) | Checksums::None => None,
        }
    }

    /// The parameters that the manifest says are behind `key`.
    pub(crate) fn recorded_names(&self, key: &str) -> &[String] {
        match &self.checksums {
            Checksums::Manifest(manifest) => manifest.entries.get(key).map_or(&[], |it| &it.names),
            _ => &[],
        }
    }

    /// The metadata that the file's author gave it, without what our tools noted there.
    pub(crate) fn own_metadata(&self) -> impl Iterator<Item = (String, String)> {
        self.metadata.clone().into_iter().filter(|(key, _)| !Key(key).is_reserved())
    }

    /// Fails if the file has a checksum for `key` and it is not `found`.
    pub(crate) fn require_intact(&self, key: &str, found: &str) -> Result<()> {
        match &self.checksums {
            Checksums::Unreadable(fault) => Err(Error::malformed(fault.clone())),
            _ if self.checksum(key).is_some_and(|expected| expected != found) => {
                Err(damaged_entry(&self.name, key))
            }
            _ => Ok(()),
        }
    }
}

/// A map that is not known to be a file, and so has no checksums.
impl From<Arc<dyn NamedDataMap>> for DataFile {
    fn from(map: Arc<dyn NamedDataMap>) -> Self {
        let (name, checksums) = (map.sources().join(", "), Checksums::None);
        let len = map.entries().iter().map(|(_, entry)| entry.bytes().len() as u64).sum();
        Self { name, path: None, len, map, metadata: BTreeMap::new(), checksums }
    }
}

pub(crate) fn damaged_entry(file: &str, key: &str) -> Error {
    Error::malformed(format!(
        "{file} is damaged: the bytes of {} do not match their checksum; get the file again, or \
         use --unchecked if they were changed on purpose",
        keys::quoted(key)
    ))
}

fn read_manifest(map: &PtdMap, file: &str) -> Result<Option<Manifest>, DataError> {
    let damaged = |reason: String| DataError::damaged(file, reason);
    if let Some((key, entry)) = map.manifest_entry()?
        && key.strip_prefix(Manifest::KEY_PREFIX) != Some(&sha256(entry.bytes()))
    {
        return Err(damaged(format!("its manifest {} does not match its key", keys::quoted(key))));
    }
    let Some(manifest) = map.manifest()? else { return Ok(None) };
    let lost = manifest.entries.keys().map(String::as_str).filter(|key| map.get(key).is_none());
    let strays = map.keys().into_iter().filter(|&key| !manifest.entries.contains_key(key));
    let disputed = Vec::from_iter(lost.chain(strays));
    if !disputed.is_empty() {
        let disputed = keys::sample(&disputed);
        return Err(damaged(format!("its manifest and its index disagree about {disputed}")));
    }
    Ok(Some(manifest))
}
