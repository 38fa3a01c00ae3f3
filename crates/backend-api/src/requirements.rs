//! What a method needs from outside its program, and which of that is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use unladen_tensor::Layout;

/// What is known of the bytes that a key must name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequiredKey {
    /// Their length.
    pub len: usize,
    /// Their layout, if they are a tensor of the program itself.
    pub layout: Option<Layout>,
}

/// The keys, operators and backends that a method or a blob uses.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Requirements {
    /// Named data.
    pub keys: BTreeMap<String, RequiredKey>,
    /// Operators, with their overloads.
    pub operators: BTreeSet<String>,
    /// Backend ids.
    pub backends: BTreeSet<String>,
}

impl Requirements {
    /// Requires `len` bytes under `key`.
    pub fn add_key(&mut self, key: &str, len: usize) {
        self.keys.entry(key.into()).or_insert(RequiredKey { len, layout: None });
    }

    /// Requires a tensor under `key`.
    pub fn add_tensor(&mut self, key: &str, layout: Layout) {
        let required = RequiredKey { len: layout.byte_len(), layout: None };
        self.keys.entry(key.into()).or_insert(required).layout.get_or_insert(layout);
    }
}

/// Everything that a method needs and was not given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missing {
    /// Keys that no data file has.
    pub keys: Vec<String>,
    /// Operators that are not in the registry.
    pub operators: Vec<String>,
    /// Backends that are not in the registry.
    pub backends: Vec<String>,
    /// The data files in which the keys were sought.
    pub searched: Vec<String>,
}

impl Missing {
    /// Whether nothing is missing.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.operators.is_empty() && self.backends.is_empty()
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let searched = match self.searched.as_slice() {
            [] => "no data file was given".to_owned(),
            files => format!("searched {}", files.join(", ")),
        };
        let groups = [
            ("key", &self.keys, searched.as_str()),
            ("operator", &self.operators, "not in the registry"),
            ("backend", &self.backends, "not in the registry"),
        ];
        f.write_str("cannot be prepared")?;
        for (noun, names, why) in groups.into_iter().filter(|group| !group.1.is_empty()) {
            let plural = if names.len() == 1 { "" } else { "s" };
            write!(f, "\n  {} missing {noun}{plural} ({why}):", names.len())?;
            names.iter().try_for_each(|name| write!(f, "\n    {}", name.escape_debug()))?;
        }
        Ok(())
    }
}

impl std::error::Error for Missing {}
