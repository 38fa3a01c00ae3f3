//! Makes processes take turns at renaming files in a folder.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

/// A turn lasts for a few renames, so whoever holds the lock for longer is no writer of ours.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Unlocks when it is dropped, or when the process ends in any way.
pub(super) struct LockedFolder(Option<File>);

impl LockedFolder {
    pub(super) fn wait_for(folder: &Path) -> io::Result<Self> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match try_lock(folder) {
                Ok(handle) => return Ok(Self(Some(handle))),
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL_INTERVAL),
                // Some file systems have no locks, and a folder may be writable but not readable.
                Err(TryLockError::Error(_)) => return Ok(Self(File::open(folder).ok())),
            }
        }
        let problem = format!("another process has kept the folder locked for {PATIENCE:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, problem))
    }

    /// Makes the renames outlast a power cut, where the file system can.
    pub(super) fn sync(&self) {
        if let Some(handle) = &self.0
            && let Err(error) = handle.sync_all()
        {
            tracing::debug!(%error, "cannot sync an output's folder");
        }
    }
}

#[cfg(not(windows))]
fn try_lock(folder: &Path) -> Result<File, TryLockError> {
    let handle = File::open(folder).map_err(TryLockError::Error)?;
    handle.try_lock()?;
    Ok(handle)
}

/// Windows locks no folder, but has files that only one can open and that vanish when closed.
#[cfg(windows)]
fn try_lock(folder: &Path) -> Result<File, TryLockError> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
    const ERROR_SHARING_VIOLATION: i32 = 32;

    let mut options = File::options();
    options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
    options.open(folder.join(".unladen.lock")).map_err(|error| match error.raw_os_error() {
        Some(ERROR_SHARING_VIOLATION) => TryLockError::WouldBlock,
        _ => TryLockError::Error(error),
    })
}
