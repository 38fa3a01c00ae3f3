//! Finds adapters in a folder, and tells when one has changed.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const OVERLAY_ENDINGS: [&str; 2] = [".ptd", ".safetensors"];

/// Each entry that is not hidden, with the name that it would be served under.
pub(super) fn named_entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = folder.read_dir().inspect_err(|error| {
        tracing::warn!("cannot list {}: {error}", folder.display());
    });
    entries.into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
        Some((overlay_name(&name).unwrap_or(&name).to_owned(), entry.path()))
    })
}

pub(super) fn is_adapter(path: &Path) -> bool {
    let is_named_as_overlay = overlay_name(&path.to_string_lossy()).is_some();
    (is_named_as_overlay && path.is_file()) || path.join("adapter_config.json").is_file()
}

fn overlay_name(file: &str) -> Option<&str> {
    OVERLAY_ENDINGS.iter().find_map(|ending| file.strip_suffix(ending))
}

/// What the system says of a file, or of each file in a folder. It changes when they do.
#[derive(PartialEq, Eq)]
pub(super) struct Stamp(Vec<(PathBuf, Version)>);

#[derive(PartialEq, Eq)]
struct Version {
    len: u64,
    modified: Option<SystemTime>,
    /// The inode and the time of its last change, which a copy that keeps times cannot keep.
    #[cfg(unix)]
    identity: (u64, i64, i64),
}

impl Stamp {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        if !metadata.is_dir() {
            return Ok(Self(vec![(path.to_owned(), Version::of(&metadata))]));
        }
        let mut files = Vec::new();
        for entry in path.read_dir()? {
            let file = entry?.path();
            if let Ok(metadata) = file.metadata() {
                files.push((file, Version::of(&metadata)));
            }
        }
        files.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self(files))
    }
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            identity: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}
