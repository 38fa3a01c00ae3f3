//! The files that outputs are made from.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use crate::write::WriteError;

/// Each file by its canonical path, as it was when the writing began.
#[derive(Debug, Default)]
pub(super) struct Inputs(HashMap<PathBuf, Metadata>);

impl Inputs {
    pub(super) fn new(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut files = HashMap::new();
        for path in paths {
            if let Ok(path) = path.as_ref().canonicalize()
                && let Ok(metadata) = path.metadata()
                && metadata.is_file()
            {
                files.insert(path, metadata);
            }
        }
        Self(files)
    }

    pub(super) fn contains(&self, canonical: &Path) -> bool {
        self.0.contains_key(canonical)
    }

    /// Inputs are read through mappings, so an output of one that changed is a mix of old and new.
    pub(super) fn require_unchanged(&self) -> Result<(), WriteError> {
        for (path, before) in &self.0 {
            if let Ok(now) = path.metadata()
                && is_same_file(before, &now)
                && (before.len() != now.len() || before.modified().ok() != now.modified().ok())
            {
                return Err(WriteError::InputChanged { path: path.clone() });
            }
        }
        Ok(())
    }
}

/// Another file that was renamed to the path does not show in a mapping.
#[cfg(unix)]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    a.dev() == b.dev() && a.ino() == b.ino()
}

#[cfg(not(unix))]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.created().ok() == b.created().ok()
}
