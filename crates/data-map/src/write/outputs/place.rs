//! Where an output goes, once links are followed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::write::WriteError;

#[derive(Debug)]
pub(super) struct Place {
    /// As the caller spelled it.
    pub(super) path: PathBuf,
    /// Canonical.
    pub(super) folder: PathBuf,
    /// The name in `folder` that a rename replaces.
    pub(super) target: PathBuf,
}

impl Place {
    /// Fails where renaming later would.
    pub(super) fn of(path: &Path) -> Result<Self, WriteError> {
        let (folder, target) = resolve(path).map_err(|cause| WriteError::output(path, cause))?;
        Ok(Self { path: path.into(), folder, target })
    }

    pub(super) fn error(&self, cause: io::Error) -> WriteError {
        WriteError::output(&self.path, cause)
    }

    /// Lets those read `successor` who can read the file that is here now, if there is one.
    pub(super) fn pass_access_to(&self, successor: &File) -> io::Result<()> {
        let Ok(old) = self.target.metadata() else { return Ok(()) };
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may give a file away, and others only to a group that they are in.
            let _ = fchown(successor, None, Some(old.gid()));
            let _ = fchown(successor, Some(old.uid()), None);
        }
        successor.set_permissions(old.permissions())
    }
}

/// The canonical folder of the file that `path` leads to, and that file.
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
    if lists_descriptors(&folder) {
        let problem = "it is an open stream, not a regular file";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    }
    let target = folder.join(name);
    if let Ok(link) = target.read_link() {
        return resolve(&folder.join(link));
    }
    Ok((folder, target))
}

/// `/dev/stdout` leads through such a folder to whatever file the stream is appended to.
fn lists_descriptors(folder: &Path) -> bool {
    folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
}
