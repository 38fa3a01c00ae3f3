//! Files that appear together or not at all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::WriteError;
use super::temporary::Temporary;

/// How many files go without a name. Each stays open, and a process may open only so many.
const MAX_UNNAMED: usize = 64;

/// The files that one command writes.
///
/// Each is written to a temporary file beside its path, and renamed by [`commit`](Self::commit).
/// Dropping this instead leaves nothing behind. A process that has mapped a replaced file goes on
/// seeing the old one. A replaced file keeps its permissions, and links to it stay links.
#[derive(Debug, Default)]
pub struct Outputs {
    protected: Vec<PathBuf>,
    pending: Vec<Pending>,
}

#[derive(Debug)]
struct Pending {
    /// As the caller spelled it.
    path: PathBuf,
    folder: PathBuf,
    resolved: PathBuf,
    temporary: Temporary,
}

impl Outputs {
    /// Outputs that may replace none of `protected`, by whatever path they reach it.
    pub fn new(protected: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let protected = protected.into_iter().filter_map(|path| path.as_ref().canonicalize().ok());
        Self { protected: protected.collect(), pending: Vec::new() }
    }

    /// An empty file that will become `path`.
    ///
    /// Files are renamed in the order of their creation, so create a program after its data.
    pub fn create(&mut self, path: impl AsRef<Path>) -> Result<File, WriteError> {
        self.create_replacing(path, &[])
    }

    /// Like [`create`](Self::create), for a result that supersedes `inputs` and so may replace one.
    pub fn create_replacing(
        &mut self,
        path: impl AsRef<Path>,
        inputs: &[&Path],
    ) -> Result<File, WriteError> {
        let path = path.as_ref().to_path_buf();
        let failed = |cause| WriteError::Output { path: path.clone(), cause };
        let (folder, resolved) = resolve(&path).map_err(failed)?;
        if let Ok(target) = resolved.canonicalize()
            && self.protected.contains(&target)
            && !inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == target))
        {
            return Err(WriteError::OverwritesInput { path });
        }
        if self.pending.iter().any(|other| other.resolved == resolved) {
            return Err(WriteError::DuplicateOutput { path });
        }
        let create =
            if self.pending.len() < MAX_UNNAMED { Temporary::unnamed } else { Temporary::named };
        let (file, temporary) = create(&folder).map_err(failed)?;
        if let Ok(old) = resolved.metadata() {
            file.set_permissions(old.permissions()).map_err(failed)?;
        }
        self.pending.push(Pending { path, folder, resolved, temporary });
        Ok(file)
    }

    /// Puts every file in place, once all are on the disk. All must be complete and flushed.
    pub fn commit(self) -> Result<(), WriteError> {
        let failed = |path: &Path, cause| WriteError::Output { path: path.into(), cause };
        for Pending { path, temporary, .. } in &self.pending {
            temporary.sync().map_err(|cause| failed(path, cause))?;
        }
        // A name takes room too, so all have one before the first old file is replaced.
        let name =
            |Pending { path, folder, resolved, temporary }| match temporary.into_named(&folder) {
                Ok(named) => Ok((named, resolved, path)),
                Err(cause) => Err(failed(&path, cause)),
            };
        let named = self.pending.into_iter().map(name).collect::<Result<Vec<_>, _>>()?;
        named.into_iter().try_for_each(|(named, resolved, path)| {
            named.persist(resolved).map_err(|failure| failed(&path, failure.error))
        })
    }
}

/// The canonical folder of the file that `path` leads to, and that file. Fails where renaming later
/// would.
fn resolve(path: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let existing = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        // A cycle of links ends here.
        other => Some(other?),
    };
    let names_folder = path.to_string_lossy().ends_with(std::path::is_separator)
        || existing.as_ref().is_some_and(|metadata| metadata.is_dir());
    let Some(name) = path.file_name().filter(|_| !names_folder) else {
        return Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder, not a file"));
    };
    if existing.is_some_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder =
        folder.unwrap_or(Path::new(".")).canonicalize().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
            _ => error,
        })?;
    let resolved = folder.join(name);
    if let Ok(target) = resolved.read_link() {
        return resolve(&folder.join(target));
    }
    Ok((folder, resolved))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn files_appear_only_on_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.ptd");
        fs::write(&path, "old").unwrap();
        for (commit, expected) in [(false, "old"), (true, "new")] {
            let mut outputs = Outputs::default();
            outputs.create(&path).unwrap().write_all(b"new").unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "old");
            if commit {
                outputs.commit().unwrap()
            } else {
                drop(outputs)
            }
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }

    #[test]
    fn paths_that_cannot_work_are_refused_before_any_writing() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::write(at("source.pt2"), "").unwrap();
        fs::create_dir(at("sub")).unwrap();
        let mut outputs = Outputs::new([at("source.pt2")]);
        outputs.create(at("a.ptd")).unwrap();
        for (name, reason) in [
            ("sub/../source.pt2", "is an input"),
            ("sub/../a.ptd", "two different outputs"),
            ("sub", "is a folder"),
            ("new/", "is a folder"),
            ("absent/a.ptd", "folder does not exist"),
        ] {
            let message = outputs.create(at(name)).unwrap_err().to_string();
            assert!(message.contains(reason) && message.contains(name), "{message}");
        }
    }
}
