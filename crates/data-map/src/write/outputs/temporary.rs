//! A file that is being written, and is not yet in its place.

use std::fs::File;
use std::io;
use std::path::Path;

use super::scratch::ScratchFile;

/// Dropping it removes the file.
#[derive(Debug)]
pub(super) enum Temporary {
    /// A file without a name, of which not even a killed process leaves anything.
    #[cfg(target_os = "linux")]
    Unnamed(File),
    Named(ScratchFile),
}

impl Temporary {
    /// An empty file in `folder`, with the permissions of any other new file.
    pub(super) fn named(folder: &Path) -> io::Result<(File, Self)> {
        let (file, name) = ScratchFile::make(folder, |path| File::create_new(path))?;
        Ok((file, Self::Named(name)))
    }

    /// Like [`named`](Self::named), but with no name if the system can give it one later.
    pub(super) fn unnamed(folder: &Path) -> io::Result<(File, Self)> {
        #[cfg(target_os = "linux")]
        if let Some(file) = linux::create(folder) {
            return Ok((file.try_clone()?, Self::Unnamed(file)));
        }
        Self::named(folder)
    }

    /// A handle through which the file can be read and synced.
    pub(super) fn reopen(&self) -> io::Result<File> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(file) => file.try_clone(),
            // Windows flushes only through a handle that can write, and Unix through any.
            Self::Named(name) => File::options().read(true).write(cfg!(windows)).open(name.path()),
        }
    }

    /// The file under a temporary name in `folder`, from which one rename puts it in place.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(super) fn into_named(self, folder: &Path) -> io::Result<ScratchFile> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(file) => {
                let ((), name) = ScratchFile::make(folder, |path| linux::link(&file, path))?;
                Ok(name)
            }
            Self::Named(name) => Ok(name),
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// Not every file system has unnamed files, and naming one takes `/proc`.
    pub(super) fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
        handle(&file).exists().then_some(file)
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}
