//! Files that appear together or not at all.

mod folder;
mod inputs;
mod place;
mod replacing;
mod scratch;
mod swap;
mod temporary;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use self::folder::LockedFolder;
use self::inputs::Inputs;
use self::place::Place;
pub use self::scratch::{NewFolder, abandon_outputs};
use self::temporary::Temporary;
use super::WriteError;

/// How many files go without a name. Each stays open, and a process may open only so many.
const MAX_UNNAMED: usize = 64;

/// The files that one command writes.
///
/// Each is written to a temporary file beside its path, and renamed by [`commit`](Self::commit).
/// Dropping this instead leaves nothing behind. A process that has mapped a replaced file goes on
/// seeing the old one. A replaced file keeps its permissions and, where that is permitted, its
/// owner. Links to it stay links.
#[derive(Debug, Default)]
pub struct Outputs {
    inputs: Inputs,
    pending: Vec<Pending>,
    targets: HashSet<PathBuf>,
}

#[derive(Debug)]
struct Pending {
    place: Place,
    temporary: Temporary,
}

impl Outputs {
    /// Outputs that may replace none of `inputs`, by whatever path they reach it.
    pub fn new(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self { inputs: Inputs::new(inputs), ..Self::default() }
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
        let place = Place::of(path.as_ref())?;
        if let Ok(target) = place.target.canonicalize()
            && self.inputs.contains(&target)
            && !inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == target))
        {
            return Err(WriteError::OverwritesInput { path: place.path });
        }
        if self.targets.contains(&place.target) {
            return Err(WriteError::DuplicateOutput { path: place.path });
        }
        replacing::check_early(&place)?;
        let (file, temporary) = self.start(&place).map_err(|cause| place.error(cause))?;
        self.targets.insert(place.target.clone());
        self.pending.push(Pending { place, temporary });
        Ok(file)
    }

    fn start(&self, place: &Place) -> io::Result<(File, Temporary)> {
        let (file, temporary) = if self.pending.len() < MAX_UNNAMED {
            Temporary::unnamed(&place.folder)?
        } else {
            Temporary::named(&place.folder)?
        };
        place.pass_access_to(&file)?;
        Ok((file, temporary))
    }

    /// Puts every file in place, once all are on the disk. All must be complete and flushed.
    ///
    /// # Errors
    /// An input was written to meanwhile, a file is no successor of the one in its place, or the
    /// system refuses a step. Every place then holds what it held before.
    pub fn commit(self) -> Result<(), WriteError> {
        self.inputs.require_unchanged()?;
        for Pending { place, temporary } in &self.pending {
            // A full disk may show only now.
            let synced = temporary.reopen().and_then(|file| file.sync_all());
            synced.map_err(|cause| place.error(cause))?;
        }
        let folders = self.lock_folders()?;
        replacing::check(&self.pending)?;

        // A name takes room too, so all have one before the first old file is replaced.
        let mut named = Vec::new();
        for Pending { place, temporary } in self.pending {
            let file = temporary.into_named(&place.folder).map_err(|cause| place.error(cause))?;
            named.push((place, file));
        }
        swap::all_or_none(named)?;
        for folder in &folders {
            folder.sync();
        }
        Ok(())
    }

    /// Every process locks in the same order, so that none waits for one that waits for it.
    fn lock_folders(&self) -> Result<Vec<LockedFolder>, WriteError> {
        let folders = BTreeSet::from_iter(self.pending.iter().map(|it| &it.place.folder));
        let mut locked = Vec::new();
        for folder in folders {
            let lock = LockedFolder::wait_for(folder);
            locked.push(lock.map_err(|cause| WriteError::output(folder, cause))?);
        }
        Ok(locked)
    }
}
