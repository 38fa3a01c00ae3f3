//! What a data file says that it belongs to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::checksum::{Parallel, sha256, short_hash};
use crate::key::Key;
use crate::{DataError, Entry, NamedDataMap};

/// What a data file was written for. A part that is empty promises nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The identities of the models whose weights these are.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub identities: BTreeSet<String>,
    /// For an overlay, the [digest](Entry::digest) of each entry of the weights that it updates.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub base: BTreeMap<String, String>,
    /// For an adapter, the fingerprint of the weights that it adapts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foundation: Option<String>,
    /// For a common file, the [fingerprint](Self::bystander) of each program that was written to
    /// be loaded with it, but reads nothing in it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub bystanders: BTreeSet<String>,
}

impl Origin {
    /// Whether it says nothing at all.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What stands for a program that reads these keys from its data files.
    pub fn bystander<'a>(keys: impl IntoIterator<Item = &'a String>) -> String {
        let lines = BTreeSet::from_iter(keys.into_iter().map(|key| format!("{key}\n")));
        sha256(String::from_iter(lines).as_bytes())
    }

    /// The [`base`](Self::base) of an overlay that replaces the keys `replaced` of `data`.
    ///
    /// Any adapter may be in the slots when the update arrives, so they count only where `data`
    /// is itself an adapter, or where the overlay changes some slots and relies on the others.
    pub fn base_of(
        data: &dyn NamedDataMap,
        replaced: &BTreeSet<&str>,
        parallel: Parallel<'_>,
    ) -> Result<BTreeMap<String, String>, DataError> {
        let mut entries = data.entries();
        entries.retain(|(key, _)| !Key(key).is_reserved());
        let is_slot = |key: &str| Key(key).is_adapter_slot();
        if entries.iter().any(|(key, _)| !is_slot(key)) {
            let changes_slots = replaced.iter().any(|key| is_slot(key));
            entries.retain(|(key, _)| !is_slot(key) || (changes_slots && !replaced.contains(key)));
        }
        compute_digests(&entries, parallel);
        entries.iter().map(|(key, entry)| Ok(((*key).into(), entry.digest(key)?.into()))).collect()
    }

    /// The keys of the [`base`](Self::base) that `data` lacks, or has other contents under.
    ///
    /// An entry is not lacking if a tool has given it its hash as a key, or has moved it into the
    /// program, which holds the digests `in_program`.
    pub fn departures_from_base(
        &self,
        data: &dyn NamedDataMap,
        in_program: &[&str],
        parallel: Parallel<'_>,
    ) -> Result<Vec<&str>, DataError> {
        let mut departures = Vec::new();
        let mut present = Vec::new();
        let mut elsewhere = BTreeSet::from_iter(in_program.iter().copied());
        elsewhere.extend(data.keys().into_iter().filter_map(|key| Key(key).hash()).map(short_hash));
        for (key, digest) in &self.base {
            match data.get(key) {
                Some(entry) => present.push((key.as_str(), entry)),
                None if elsewhere.contains(digest.as_str()) => {}
                None => departures.push(key.as_str()),
            }
        }
        compute_digests(&present, parallel);
        for (key, entry) in &present {
            if entry.digest(key)? != self.base[*key] {
                departures.push(key);
            }
        }
        Ok(departures)
    }
}

/// Has each entry that needs hashing remember its digest.
fn compute_digests(entries: &[(&str, Entry)], parallel: Parallel<'_>) {
    let unhashed: Vec<_> = entries.iter().filter(|(_, entry)| entry.sha256().is_none()).collect();
    parallel(unhashed.len(), &|number| {
        let (key, entry) = unhashed[number];
        // The caller asks again, and gets the error then.
        let _ = entry.digest(key);
    });
}

/// The files behind `map`, each with what it says of itself. Entries in memory are in no file.
pub fn files_of(map: &dyn NamedDataMap) -> Vec<(&dyn NamedDataMap, &Origin)> {
    match map.origin() {
        Some(origin) => vec![(map, origin)],
        None => map.parts().into_iter().flat_map(files_of).collect(),
    }
}
