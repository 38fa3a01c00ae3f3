//! A map that its caller fills.

use std::collections::BTreeMap;
use std::sync::Arc;

use unladen_tensor::{Bytes, Layout, Tensor};

use crate::{Entry, NamedDataMap};

/// Entries held in memory, or gathered from other maps. Keys are listed in sorted order.
///
/// The default is empty and nameless, and stands for no data at all.
#[derive(Clone, Debug, Default)]
pub struct MemoryMap {
    name: Option<Arc<str>>,
    entries: BTreeMap<String, Entry>,
}

impl MemoryMap {
    /// An empty map that errors call `name`.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self { name: Some(name.into()), entries: BTreeMap::new() }
    }

    /// Puts `bytes` under `key`, and returns the entry that was there.
    pub fn insert(
        &mut self,
        key: impl Into<String>,
        bytes: Bytes,
        layout: Option<Layout>,
    ) -> Option<Entry> {
        let source = self.name.clone().unwrap_or_else(|| "memory".into());
        self.insert_entry(key, Entry::new(source, bytes, layout))
    }

    /// Puts a tensor under `key`, and returns the entry that was there.
    pub fn insert_tensor(&mut self, key: impl Into<String>, tensor: Tensor) -> Option<Entry> {
        self.insert(key, tensor.bytes().clone(), Some(*tensor.layout()))
    }

    /// Puts an entry of another map under `key`, and returns the entry that was there.
    pub fn insert_entry(&mut self, key: impl Into<String>, entry: Entry) -> Option<Entry> {
        self.entries.insert(key.into(), entry)
    }
}

impl NamedDataMap for MemoryMap {
    fn get(&self, key: &str) -> Option<Entry> {
        self.entries.get(key).cloned()
    }

    fn keys(&self) -> Vec<&str> {
        self.entries.keys().map(String::as_str).collect()
    }

    fn sources(&self) -> Vec<&str> {
        self.name.as_deref().into_iter().collect()
    }
}
