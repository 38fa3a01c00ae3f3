//! What tells one model from another, whatever weights its data files hold.
//!
//! Files of every release are compared by these hashes, so nothing here may change how one is made.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use unladen_data_map::internal::{Key, Origin, files_of, sha256, short_hash};
use unladen_data_map::{DataError, NamedDataMap};

use super::Description;

/// Whatever decides a model's computation, apart from the weights in its data files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Computation {
    /// The graph of each archive that it was exported from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub graphs: Vec<GraphRecord>,
    /// Each field of a checkpoint's config that changes a result.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config: BTreeMap<String, String>,
    /// A hash for each value that the program holds itself. They are listed under the short hash
    /// of the stored bytes, so that a tool which moves those knows what to strike.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<String, BTreeSet<String>>,
}

/// An archive's graph, without its metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GraphRecord {
    /// The SHA-256 of all its steps.
    pub sha256: String,
    /// [`STEP_LEN`](Self::STEP_LEN) digits for each step, by which a refit can say where another
    /// graph departs from this one. Only a swappable program has them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub steps: String,
}

impl GraphRecord {
    /// How many hexadecimal digits of its hash are kept for a step.
    pub const STEP_LEN: usize = 4;

    /// How many steps both start with.
    pub fn common_steps(&self, other: &Self) -> usize {
        let own = self.steps.as_bytes().chunks(Self::STEP_LEN);
        let others = other.steps.as_bytes().chunks(Self::STEP_LEN);
        own.zip(others).take_while(|(a, b)| a == b).count()
    }
}

impl Computation {
    /// What the values that no tool moves are [listed](Self::kept) under.
    pub const UNMOVABLE: &str = "fixed";

    /// Whether nothing is known of it, as for a graph that was built in code.
    pub fn is_unknown(&self) -> bool {
        self.graphs.is_empty() && self.config.is_empty()
    }

    /// The hash of the graphs, the config and `values`, in whatever order they come.
    pub fn hash_with<'a>(&self, values: impl IntoIterator<Item = &'a String>) -> String {
        let mut lines = BTreeSet::new();
        lines.extend(self.graphs.iter().map(|graph| format!("graph {}\n", graph.sha256)));
        lines.extend(self.config.iter().map(|(name, value)| format!("config {name} {value}\n")));
        lines.extend(values.into_iter().map(|value| format!("value {value}\n")));
        sha256(String::from_iter(lines).as_bytes())
    }
}

impl Description {
    /// The model's identity, which data files name.
    pub fn identity(&self) -> Option<String> {
        let computation = &self.computation;
        let values = computation.kept.values().flatten();
        (!computation.is_unknown()).then(|| computation.hash_with(values))
    }

    /// What the identity was before a tool moved weights of an overlay's base into the program.
    fn identity_before_taking_in(&self, overlay: &Origin) -> String {
        let base = BTreeSet::from_iter(overlay.base.values());
        // Such a weight is listed as its own digest, whereas an export lists its parameters.
        let values = self.computation.kept.values().flatten();
        self.computation.hash_with(values.filter(|value| !base.contains(value)))
    }

    /// The short hash of the bytes that the program was exported with under `key`.
    pub fn exported_digest<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.exported.get(key).map(String::as_str).or_else(|| Key(key).hash().map(short_hash))
    }

    /// Refuses a file of `data` that names other identities, unless all that the program reads there
    /// is the very bytes that it was exported with. `program` is only for the error.
    pub fn require_own(&self, program: &str, data: &dyn NamedDataMap) -> Result<(), DataError> {
        let Some(identity) = self.identity() else { return Ok(()) };
        for (file, origin) in files_of(data) {
            if origin.identities.is_empty() || origin.identities.contains(&identity) {
                continue;
            }
            if origin.identities.contains(&self.identity_before_taking_in(origin)) {
                continue;
            }
            for (key, entry) in file.entries() {
                let Some(exported) = self.exported_digest(key) else { continue };
                if entry.digest(key)? != exported {
                    return Err(DataError::other_model(entry.source(), program, key));
                }
            }
        }
        Ok(())
    }

    /// The fingerprint of the foundation that the program is with `data`, if it has slots for
    /// adapters. A weight that `data` lacks is taken to be as it was exported.
    pub fn foundation_with(&self, data: &dyn NamedDataMap) -> Result<Option<String>, DataError> {
        let Some(exported) = &self.foundation else { return Ok(None) };
        let mut changes = BTreeSet::new();
        for (key, entry) in data.entries() {
            let Some(expected) = self.exported_digest(key) else { continue };
            if !Key(key).is_adapter_slot() && entry.digest(key)? != expected {
                changes.insert(format!("\n{key} {}", entry.digest(key)?));
            }
        }
        Ok(Some(sha256(format!("{exported}{}", String::from_iter(changes)).as_bytes())))
    }
}
