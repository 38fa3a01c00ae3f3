//! Mapping a file, and noticing when it changes underneath.

use std::fs::{File, Metadata};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use memmap2::Mmap;

/// The longest that a kernel's coarse clock stands still. Two writes within it may get one time.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A mapped file was written to or cut while it was open.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{file} changed while it was open; open it again, and replace such a file only by renaming a \
     new one over it"
)]
#[non_exhaustive]
pub struct FileChanged {
    /// The file's name.
    pub file: String,
}

/// The file behind a mapping. It is kept open, since its path may come to name another.
#[derive(Debug)]
pub struct MappedFile {
    name: String,
    file: File,
    len: u64,
    modified: Option<SystemTime>,
    seen: Mutex<Seen>,
    revision: AtomicU32,
}

/// What the last look at the file found.
#[derive(Debug)]
struct Seen {
    inode: Inode,
    is_first_look: bool,
    /// It stays set, since copies may have been derived from the changed bytes.
    has_changed: bool,
}

/// When anything about a file last changed, its name included, and how many names it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Inode {
    changed: (i64, i64),
    links: u64,
}

impl Inode {
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { changed: (metadata.ctime(), metadata.ctime_nsec()), links: metadata.nlink() }
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self::default()
    }
}

impl MappedFile {
    pub(crate) fn new(name: &str, file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let seen = Seen { inode: Inode::of(&metadata), is_first_look: true, has_changed: false };
        Ok(Self {
            name: name.into(),
            file,
            len: metadata.len(),
            modified: metadata.modified().ok(),
            seen: Mutex::new(seen),
            revision: AtomicU32::new(0),
        })
    }

    pub(crate) fn map(&self, offset: u64, len: u64) -> io::Result<Mmap> {
        map(&self.file, offset, len)
    }

    /// Fails if the file has another length or time of modification than when it was mapped.
    pub fn require_unchanged(&self) -> Result<(), FileChanged> {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.is_first_look {
            self.wait_for_next_tick();
            seen.is_first_look = false;
        }
        match self.file.metadata() {
            Ok(now) if now.len() == self.len && now.modified().ok() == self.modified => {
                let inode = Inode::of(&now);
                // Losing a name explains itself, and is how a file in use is replaced.
                if inode.changed != seen.inode.changed && inode.links >= seen.inode.links {
                    self.revision.fetch_add(1, Ordering::Relaxed);
                }
                seen.inode = inode;
            }
            _ => seen.has_changed = true,
        }
        if seen.has_changed {
            return Err(FileChanged { file: self.name.clone() });
        }
        Ok(())
    }

    /// How often [`require_unchanged`](Self::require_unchanged) has found the file touched but
    /// seemingly the same. A rename looks like that, but so does a write that puts the old time
    /// back, so checksums have to be verified again.
    pub fn revision(&self) -> u32 {
        self.revision.load(Ordering::Relaxed)
    }

    /// A write in the same tick as the one before it would go unnoticed.
    fn wait_for_next_tick(&self) {
        let age = self.modified.and_then(|modified| modified.elapsed().ok());
        if let Some(rest) = age.and_then(|age| CLOCK_TICK.checked_sub(age)) {
            std::thread::sleep(rest);
        }
    }
}

#[allow(unsafe_code)]
pub(crate) fn map(file: &File, offset: u64, len: u64) -> io::Result<Mmap> {
    let size = file.metadata()?.len();
    if offset.checked_add(len).is_none_or(|end| end > size) {
        let message = format!("{len} bytes are wanted at offset {offset}, but the file has {size}");
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
    }
    let len = len.try_into().map_err(io::Error::other)?;
    // SAFETY: the range is inside the file, and `Source` tells callers not to change it in place.
    unsafe { memmap2::MmapOptions::new().offset(offset).len(len).map(file) }
}
