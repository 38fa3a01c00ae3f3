//! Opening `.ptd` files, and tying each entry to its checksums.

mod index;

use std::sync::Arc;

use indexmap::IndexMap;
use unladen_tensor::{Limit, OpenSource, Source};

use self::index::Index;
use crate::checksum::Cover;
use crate::key::Key;
use crate::origin::Origin;
use crate::{DataError, Entry, Manifest, NamedDataMap};

/// The entries of a `.ptd` file, listed in the file's order.
///
/// A [`Manifest`] describes the entries and is not one of them.
#[derive(Clone, Debug)]
pub struct PtdMap {
    name: Arc<str>,
    entries: IndexMap<Box<str>, Entry>,
    manifest: Option<Arc<Manifest>>,
    origin: Origin,
    /// The damage in spite of which it was opened.
    fault: Option<Arc<str>>,
}

impl PtdMap {
    /// Verifies the file's index and its manifest, and reads no weight.
    pub fn open(source: impl Into<Source>) -> Result<Self, DataError> {
        let file = source.into().open()?;
        let _span = tracing::debug_span!("open_ptd", file = file.name).entered();
        let index = Index::read(&file)?;
        let (cover, manifest) = match read_records(&file, &index) {
            Ok(records) => records,
            Err(DataError::Damaged { reason, .. }) if file.is_lenient => {
                (Cover::Damaged(reason.into()), None)
            }
            Err(error) => return Err(error),
        };
        let Index { name, mut entries, .. } = index;
        for (key, entry) in &mut entries {
            let sha256 = match &manifest {
                Some(manifest) => manifest.entries.get(&**key).map(|it| it.sha256.as_str()),
                None => Key(key).hash(),
            };
            entry.set_checksums(cover.clone(), sha256);
        }
        let fault = match cover {
            Cover::Damaged(fault) => Some(fault),
            Cover::None | Cover::Seal(_) => None,
        };
        let origin = manifest.as_ref().map(|it| it.origin.clone()).unwrap_or_default();
        Ok(Self { name, entries, manifest: manifest.map(Arc::new), origin, fault })
    }

    /// The file's manifest, unless another tool wrote the file.
    pub fn manifest(&self) -> Result<Option<Manifest>, DataError> {
        match &self.fault {
            Some(fault) => Err(DataError::damaged(&self.name, fault)),
            None => Ok(self.manifest.as_deref().cloned()),
        }
    }
}

/// The file's seal and its manifest, both verified.
fn read_records(file: &OpenSource, index: &Index) -> Result<(Cover, Option<Manifest>), DataError> {
    let manifest = read_manifest(file, index)?;
    let cover = Cover::read(&file.bytes).map_err(|error| DataError::format(&file.name, error))?;
    Ok((cover, manifest))
}

fn read_manifest(file: &OpenSource, index: &Index) -> Result<Option<Manifest>, DataError> {
    let damaged = |reason: String| DataError::damaged(&file.name, reason);
    let (key, entry) = match &index.manifests[..] {
        [] => return Ok(None),
        [only] => only,
        all => return Err(damaged(format!("it has {} manifests", all.len()))),
    };
    let allowed = file.limits.check(Limit::JsonBytes, entry.bytes().len(), "bytes of manifest");
    allowed.map_err(DataError::limit(&file.name))?;
    let manifest = Manifest::parse(key, entry)?;

    let listed = manifest.entries.keys().map(String::as_str);
    let indexed = index.entries.keys().map(AsRef::as_ref);
    let lost = listed.filter(|key| !index.entries.contains_key(*key));
    let strays = indexed.filter(|key: &&str| !manifest.entries.contains_key(*key));
    if let Some(key) = lost.chain(strays).next() {
        return Err(damaged(format!("its manifest and its index disagree about `{key}`")));
    }
    Ok(Some(manifest))
}

impl NamedDataMap for PtdMap {
    fn get(&self, key: &str) -> Option<Entry> {
        self.entries.get(key).cloned()
    }

    fn keys(&self) -> Vec<&str> {
        self.entries.keys().map(AsRef::as_ref).collect()
    }

    fn sources(&self) -> Vec<&str> {
        vec![&self.name]
    }

    fn checksum(&self, key: &str) -> Result<Option<String>, DataError> {
        Ok(self.entries.get(key).and_then(Entry::sha256).map(String::from))
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }
}
