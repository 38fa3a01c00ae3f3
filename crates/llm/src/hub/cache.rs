//! One repository's part of the cache, laid out and locked as huggingface_hub does it.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use unladen_tensor::Limits;

use super::blob::Checksum;
use super::is_commit;
use crate::{Error, Result, files};

/// Marks of files that the hub has said a commit lacks. Other tools trust these for good.
const CERTAINLY_ABSENT: &str = ".no_exist";
/// Marks of files that a mirror did not find. They count only while there is no server to ask.
const LIKELY_ABSENT: &str = ".unladen/not_found";

/// What the cache knows of a file of a commit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    Present,
    Absent,
    LikelyAbsent,
    /// The commit has it, and the cache does not.
    Missing,
    Nothing,
}

/// The list of a commit's files, which `hf download` leaves.
#[derive(Deserialize)]
struct Tree {
    files: HashMap<String, IgnoredAny>,
}

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn new(root: &Path, name: &str) -> Self {
        let name = format!("models--{}", name.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The commit that `revision` was when it was last downloaded.
    pub(super) fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_owned());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub(super) fn set_commit_of(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        let write = || {
            let mut file = tempfile::Builder::new()
                .make_in(create_parent(&path)?, |path| File::create_new(path))?;
            file.write_all(commit.as_bytes())?;
            fs::rename(file.path(), &path)
        };
        write().map_err(Error::io(&path))
    }

    pub(super) fn look_up(&self, commit: &str, file: &str) -> Known {
        if self.snapshot(commit).join(file).exists() {
            return Known::Present;
        }
        let tree = self.folder.join("trees").join(format!("{commit}.json"));
        if let Ok(Tree { files }) = files::json(&tree, &Limits::default()) {
            return if files.contains_key(file) { Known::Missing } else { Known::Absent };
        }
        if self.marks(CERTAINLY_ABSENT, commit).join(file).exists() {
            Known::Absent
        } else if self.marks(LIKELY_ABSENT, commit).join(file).exists() {
            Known::LikelyAbsent
        } else {
            Known::Nothing
        }
    }

    /// Whether the snapshot was filled by asking for files one by one, which leaves marks of those
    /// that were not there. A copy of a whole repository has none.
    pub(super) fn has_marks(&self, commit: &str) -> bool {
        [CERTAINLY_ABSENT, LIKELY_ABSENT].iter().any(|kind| self.marks(kind, commit).exists())
    }

    /// A mark only saves asking again, so a cache that cannot be written goes without.
    pub(super) fn mark_absent(&self, commit: &str, file: &str, certain: bool) {
        let kind = if certain { CERTAINLY_ABSENT } else { LIKELY_ABSENT };
        let path = self.marks(kind, commit).join(file);
        if let Err(error) = create_parent(&path).and_then(|_| File::create(&path)) {
            tracing::debug!(%error, "cannot write {}", path.display());
        }
    }

    fn marks(&self, kind: &str, commit: &str) -> PathBuf {
        self.folder.join(kind).join(commit)
    }

    /// Where the bytes with `checksum` go, and the lock that keeps other downloads of them waiting.
    pub(super) fn lock_blob(&self, checksum: &Checksum) -> Result<(PathBuf, File)> {
        let blob = self.folder.join("blobs").join(checksum.as_str());
        create_parent(&blob).map_err(Error::io(&blob))?;
        let path = self.locks.join(format!("{}.lock", checksum.as_str()));
        Ok((blob, lock(&path).map_err(Error::io(&path))?))
    }

    /// Gives `blob` its name in a snapshot.
    pub(super) fn link(&self, blob: &Path, commit: &str, file: &str) -> Result<()> {
        let path = self.snapshot(commit).join(file);
        if path.exists() {
            return Ok(());
        }
        // A link may be left whose blob was deleted.
        let _ = fs::remove_file(&path);
        let _ = fs::remove_file(self.marks(LIKELY_ABSENT, commit).join(file));
        create_parent(&path).and_then(|_| link(blob, file, &path)).map_err(Error::io(&path))
    }
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map(|()| folder)
}

fn lock(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    let file = File::options().append(true).create(true).read(true).open(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            tracing::warn!("waiting for another download, which holds {}", path.display());
            file.lock()?;
        }
        // Some network file systems have no locks. The checksum still keeps a mix-up out.
        Err(TryLockError::Error(error)) => tracing::debug!(%error, "cannot lock a download"),
    }
    Ok(file)
}

/// The link is relative, so that the cache can be moved.
#[cfg(unix)]
fn link(blob: &Path, file: &str, path: &Path) -> io::Result<()> {
    let up = "../".repeat(1 + file.split('/').count());
    let target = Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default());
    std::os::unix::fs::symlink(target, path)
}

/// Elsewhere, a symbolic link takes a privilege.
#[cfg(not(unix))]
fn link(blob: &Path, _file: &str, path: &Path) -> io::Result<()> {
    fs::hard_link(blob, path)
}
