//! The entry in which a `.ptd` that we write describes its other entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checksum::sha256;
use crate::origin::Origin;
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
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub(crate) origin: Origin,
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
    const VERSION: u32 = 2;

    /// Verifies and parses the manifest that is stored under `key`.
    pub(crate) fn parse(key: &str, entry: &Entry) -> Result<Self, DataError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let file = entry.source();
        let json = entry.bytes();
        if key.strip_prefix(Self::KEY_PREFIX) != Some(&sha256(json)) {
            let reason =
                format!("its manifest `{key}` does not match that key; copy or download it again");
            return Err(DataError::damaged(file, reason));
        }
        let parsed = serde_json::from_slice::<Self>(json);
        // A newer one may not parse, and is better reported as newer than as damaged.
        let version = match &parsed {
            Ok(manifest) => manifest.version,
            Err(_) => serde_json::from_slice::<Versioned>(json).map_or(0, |it| it.version),
        };
        if version > Self::VERSION {
            let reason = format!("its manifest has version {version}; update unladen to read it");
            return Err(DataError::unsupported(file, reason));
        }
        parsed
            .map_err(|error| DataError::damaged(file, format!("its manifest is invalid: {error}")))
    }
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            version: Self::VERSION,
            entries: BTreeMap::new(),
            metadata: BTreeMap::new(),
            origin: Origin::default(),
        }
    }
}
