//! The entry in which a `.ptd` that we write describes its other entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DataError, Entry};

/// What a `.ptd` records about itself. ExecuTorch writes none and ignores ours.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    version: u32,
    /// A record for each key.
    #[serde(default)]
    pub entries: BTreeMap<String, ManifestEntry>,
    /// Whatever the file's author chose to say.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

/// What a [`Manifest`] records about one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ManifestEntry {
    /// The SHA-256 of the entry's bytes, in lowercase hexadecimal.
    pub sha256: String,
    /// The parameters that the bytes came from, unless the key says so itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
}

impl Manifest {
    /// A manifest's key is this, followed by the SHA-256 of its bytes.
    pub const KEY_PREFIX: &str = "unladen.manifest.";
    const VERSION: u32 = 1;

    pub(crate) fn parse(entry: &Entry) -> Result<Self, DataError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let file = entry.source();
        let damaged = |error| DataError::damaged(file, format!("its manifest is invalid: {error}"));
        let Versioned { version } = serde_json::from_slice(entry.bytes()).map_err(damaged)?;
        if version > Self::VERSION {
            let reason = format!("its manifest has version {version}; update unladen to read it");
            return Err(DataError::unsupported(file, reason));
        }
        serde_json::from_slice(entry.bytes()).map_err(damaged)
    }
}

impl Default for Manifest {
    fn default() -> Self {
        Self { version: Self::VERSION, entries: BTreeMap::new(), metadata: BTreeMap::new() }
    }
}
