//! A file of weights, with what it says about itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_backend_api::{Error, Result};
use unladen_data_map::internal::{Checks, Key, Origin};
use unladen_data_map::{Manifest, NamedDataMap, PtdMap, SafetensorsMap};
use unladen_schema::FileKind;
use unladen_tensor::{Bytes, Source};

use crate::options::on_all_cores;

/// A `.ptd`, a safetensors file or any other map, with its checksums and parameter names.
#[derive(Clone, Debug)]
pub struct DataFile {
    pub(crate) name: String,
    pub(crate) path: Option<PathBuf>,
    pub(crate) len: u64,
    /// All of it, if it is one file.
    pub(crate) bytes: Option<Bytes>,
    pub(crate) map: Arc<dyn NamedDataMap>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) manifest: Option<Manifest>,
    /// Why its manifest or its checksums cannot be relied on, if they cannot.
    pub(crate) fault: Option<String>,
}

impl DataFile {
    /// Opens a `.ptd` or a safetensors file, and reads no weight.
    ///
    /// A file with a damaged manifest opens, so that it can be checked or salvaged. None of its
    /// entries passes verification.
    pub fn open(source: impl Into<Source>) -> Result<Self> {
        let source = source.into();
        let path = source.path().map(Path::to_path_buf);
        let file = source.lenient(true).open()?;
        let name = file.name.clone();
        let len = file.bytes.len() as u64;
        let bytes = Some(file.bytes.clone());
        if FileKind::of(&file.bytes) == FileKind::Safetensors {
            let map = SafetensorsMap::open(file)?;
            let metadata = map.metadata().clone();
            let map = Arc::new(map);
            return Ok(Self { name, path, len, bytes, map, metadata, manifest: None, fault: None });
        }
        let map = PtdMap::open(file)?;
        let (manifest, fault) = match map.manifest() {
            Ok(manifest) => (manifest, None),
            Err(fault) => (None, Some(fault.to_string())),
        };
        let metadata = manifest.as_ref().map(|it| it.metadata.clone()).unwrap_or_default();
        Ok(Self { name, path, len, bytes, map: Arc::new(map), metadata, manifest, fault })
    }

    /// Its entries.
    pub fn map(&self) -> Arc<dyn NamedDataMap> {
        Arc::clone(&self.map)
    }

    /// Fails if its manifest or its index is damaged.
    pub fn require_sound(self) -> Result<Self> {
        match self.fault {
            Some(fault) => Err(Error::malformed(fault)),
            None => Ok(self),
        }
    }

    /// Fails if an entry of any of `files` contradicts its checksum.
    pub(crate) fn verify_all(files: [&Self; 2]) -> Result<()> {
        let mut checks = Checks::default();
        for (key, entry) in files.into_iter().flat_map(|file| file.map.entries()) {
            checks.add(Some(key), &entry);
        }
        Ok(checks.verify(&on_all_cores)?)
    }

    /// What it says that it belongs to.
    pub(crate) fn origin(&self) -> Origin {
        self.map.origin().cloned().unwrap_or_default()
    }

    /// The parameters that the manifest says are behind `key`.
    pub(crate) fn recorded_names(&self, key: &str) -> &[String] {
        let entry = self.manifest.as_ref().and_then(|manifest| manifest.entries.get(key));
        entry.map_or(&[], |entry| &entry.names)
    }

    /// The metadata that the file's author gave it, without what our tools noted there.
    pub(crate) fn own_metadata(&self) -> impl Iterator<Item = (String, String)> {
        self.metadata.clone().into_iter().filter(|(key, _)| !Key(key).is_reserved())
    }
}

/// A map that is not known to be a file.
impl From<Arc<dyn NamedDataMap>> for DataFile {
    fn from(map: Arc<dyn NamedDataMap>) -> Self {
        let name = map.sources().join(", ");
        let len = map.entries().iter().map(|(_, entry)| entry.bytes().len() as u64).sum();
        Self {
            name,
            path: None,
            len,
            bytes: None,
            map,
            metadata: BTreeMap::new(),
            manifest: None,
            fault: None,
        }
    }
}
