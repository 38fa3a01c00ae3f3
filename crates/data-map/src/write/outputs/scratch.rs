//! The names that unfinished outputs have on the disk, kept where a dying process can find them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

struct Names {
    files: BTreeSet<PathBuf>,
    /// Each comes before the one that it is in.
    folders: Vec<PathBuf>,
}

static NAMES: Mutex<Names> = Mutex::new(Names { files: BTreeSet::new(), folders: Vec::new() });
/// Held while some of a set of outputs are in place and others are not.
static RENAMING: Mutex<()> = Mutex::new(());

fn names() -> MutexGuard<'static, Names> {
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps [`abandon_outputs`] waiting.
pub(super) fn renaming() -> MutexGuard<'static, ()> {
    RENAMING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a process that is about to end: lets renames that have begun finish, and removes every
/// unfinished output. Any thread that goes on writing outputs then blocks for good.
///
/// It takes locks, so call it from a thread and not from a signal's handler.
pub fn abandon_outputs() {
    let renaming = renaming();
    let names = names();
    for file in &names.files {
        let _ = fs::remove_file(file);
    }
    for folder in &names.folders {
        let _ = fs::remove_dir(folder);
    }
    std::mem::forget(names);
    std::mem::forget(renaming);
}

/// A temporary name. Whatever has it is removed when this is dropped.
#[derive(Debug)]
pub(super) struct ScratchFile(PathBuf);

impl ScratchFile {
    /// Has `create` make a file under a fresh name in `folder`.
    pub(super) fn make<T>(
        folder: &Path,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        let mut names = names();
        let made =
            tempfile::Builder::new().prefix(".unladen-").suffix(".tmp").make_in(folder, create)?;
        let (file, path) = made.keep()?;
        names.files.insert(path.clone());
        Ok((file, Self(path)))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Leaves the file on the disk.
    pub(super) fn keep(self) -> PathBuf {
        names().files.remove(&self.0);
        self.0.clone()
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        let mut names = names();
        if names.files.remove(&self.0) {
            // There is no such file once it has been renamed.
            let _ = fs::remove_file(&self.0);
        }
    }
}

/// A folder for outputs. What had to be made of it goes again if it is empty when this is dropped.
#[derive(Debug)]
pub struct NewFolder(Vec<PathBuf>);

impl NewFolder {
    /// Makes `folder` and those above it, as far as they are missing.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let missing = folder.ancestors().take_while(|folder| !folder.exists());
        let new = Self(missing.map(Path::to_path_buf).collect());
        let mut names = names();
        names.folders.extend_from_slice(&new.0);
        let made = fs::create_dir_all(folder);
        drop(names);
        made.map(|()| new)
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        let mut names = names();
        names.folders.retain(|folder| !self.0.contains(folder));
        for folder in &self.0 {
            let _ = fs::remove_dir(folder);
        }
    }
}
