//! Maps made of other maps.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{DataError, Entry, NamedDataMap};

/// The union of maps that agree wherever they overlap, so that their order does not matter.
#[derive(Clone, Debug, Default)]
pub struct MergedMap {
    maps: Vec<Arc<dyn NamedDataMap>>,
}

impl MergedMap {
    /// Merges `maps`. A key may be in several if its layout and bytes are the same in each.
    ///
    /// Only the bytes of such keys are read.
    ///
    /// # Errors
    /// [`DataError::Conflict`] if two maps disagree about a key.
    pub fn new(maps: impl IntoIterator<Item = Arc<dyn NamedDataMap>>) -> Result<Self, DataError> {
        let mut merged = Self::default();
        for map in maps {
            if !merged.maps.is_empty() {
                for key in map.keys() {
                    if let Some(first) = merged.get(key) {
                        require_agreement(key, &first, &map.require(key)?)?;
                    }
                }
            }
            merged.maps.push(map);
        }
        Ok(merged)
    }
}

fn require_agreement(key: &str, first: &Entry, second: &Entry) -> Result<(), DataError> {
    let Some(difference) = first.difference(second) else { return Ok(()) };
    // Damage explains a difference better than a conflict does.
    first.verify(key)?;
    second.verify(key)?;
    let (first, second) = (first.source().into(), second.source().into());
    Err(DataError::Conflict { key: key.into(), first, second, difference })
}

impl NamedDataMap for MergedMap {
    fn get(&self, key: &str) -> Option<Entry> {
        self.maps.iter().find_map(|map| map.get(key))
    }

    fn keys(&self) -> Vec<&str> {
        distinct(self.maps.iter().flat_map(NamedDataMap::keys))
    }

    fn sources(&self) -> Vec<&str> {
        distinct(self.maps.iter().flat_map(NamedDataMap::sources))
    }

    fn checksum(&self, key: &str) -> Result<Option<String>, DataError> {
        self.maps
            .iter()
            .find(|map| map.get(key).is_some())
            .map_or(Ok(None), |map| map.checksum(key))
    }

    fn parts(&self) -> Vec<&dyn NamedDataMap> {
        self.maps.iter().map(AsRef::as_ref).collect()
    }
}

/// One map laid over another, whose entries it replaces. Either may be owned or borrowed.
#[derive(Clone, Debug)]
pub struct LayeredMap<U = Arc<dyn NamedDataMap>, L = Arc<dyn NamedDataMap>> {
    upper: U,
    lower: L,
}

impl<U: NamedDataMap, L: NamedDataMap> LayeredMap<U, L> {
    /// Looks in `upper` first, and then in `lower`.
    pub fn new(upper: U, lower: L) -> Self {
        Self { upper, lower }
    }
}

impl<U: NamedDataMap, L: NamedDataMap> NamedDataMap for LayeredMap<U, L> {
    fn get(&self, key: &str) -> Option<Entry> {
        self.upper.get(key).or_else(|| self.lower.get(key))
    }

    fn keys(&self) -> Vec<&str> {
        distinct(self.upper.keys().into_iter().chain(self.lower.keys()))
    }

    fn sources(&self) -> Vec<&str> {
        distinct(self.upper.sources().into_iter().chain(self.lower.sources()))
    }

    fn checksum(&self, key: &str) -> Result<Option<String>, DataError> {
        if self.upper.get(key).is_some() {
            self.upper.checksum(key)
        } else {
            self.lower.checksum(key)
        }
    }

    fn parts(&self) -> Vec<&dyn NamedDataMap> {
        vec![&self.upper, &self.lower]
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    names.filter(|&name| seen.insert(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryMap;

    fn map(name: &str, entries: &[(&str, u8)]) -> Arc<dyn NamedDataMap> {
        let mut map = MemoryMap::new(name);
        for &(key, byte) in entries {
            map.insert(key, vec![byte].into(), None);
        }
        Arc::new(map)
    }

    #[test]
    fn a_merge_accepts_equal_entries_and_names_both_files_otherwise() {
        let first = map("a.ptd", &[("x", 1), ("y", 2)]);
        let merged = MergedMap::new([first.clone(), map("b.ptd", &[("y", 2), ("z", 3)])]).unwrap();
        assert_eq!(merged.keys(), ["x", "y", "z"]);
        let missing = merged.require("w").unwrap_err().to_string();
        assert_eq!(missing, "the key `w` is missing; searched a.ptd, b.ptd");
        let conflict = MergedMap::new([first, map("b.ptd", &[("y", 9)])]).unwrap_err().to_string();
        assert!(conflict.contains("`y` is in both a.ptd and b.ptd, with different bytes"));
    }

    #[test]
    fn the_upper_layer_wins() {
        let layered = LayeredMap::new(map("new", &[("y", 9)]), map("old", &[("x", 1), ("y", 2)]));
        assert_eq!(layered.keys(), ["y", "x"]);
        assert_eq!(layered.get("y").unwrap().bytes()[..], [9]);
        assert_eq!(layered.get("x").unwrap().source(), "old");
    }
}
