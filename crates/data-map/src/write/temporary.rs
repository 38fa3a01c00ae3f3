//! A file that is being written, and is not yet in its place.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::{NamedTempFile, TempPath};

/// Dropping it removes the file.
#[derive(Debug)]
pub(super) enum Temporary {
    /// A file without a name, of which not even a killed process leaves anything.
    #[cfg(target_os = "linux")]
    Unnamed(File),
    Named(TempPath),
}

impl Temporary {
    /// An empty file in `folder`, with the permissions of any other new file.
    pub(super) fn named(folder: &Path) -> io::Result<(File, Self)> {
        let (file, path) = with_fresh_name(folder, |path| File::create_new(path))?.into_parts();
        Ok((file, Self::Named(path)))
    }

    /// Like [`named`](Self::named), but with no name if the system can give it one later.
    pub(super) fn unnamed(folder: &Path) -> io::Result<(File, Self)> {
        #[cfg(target_os = "linux")]
        if let Some(file) = linux::create(folder) {
            return Ok((file.try_clone()?, Self::Unnamed(file)));
        }
        Self::named(folder)
    }

    /// Waits until the contents are on the disk, which is also when a full one may first show.
    pub(super) fn sync(&self) -> io::Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(file) => file.sync_all(),
            // Windows flushes only through a handle that can write, and Unix through any.
            Self::Named(path) => {
                File::options().read(true).write(cfg!(windows)).open(path)?.sync_all()
            }
        }
    }

    /// The file under a temporary name in `folder`, from which one rename puts it in place.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(super) fn into_named(self, folder: &Path) -> io::Result<TempPath> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(file) => {
                Ok(with_fresh_name(folder, |path| linux::link(&file, path))?.into_temp_path())
            }
            Self::Named(path) => Ok(path),
        }
    }
}

fn with_fresh_name<T>(
    folder: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".unladen-").suffix(".tmp").make_in(folder, create)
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
