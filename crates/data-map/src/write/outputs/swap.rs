//! Renames several files into place, and undoes that if one cannot be.

use std::fs::{self, File};
use std::io;

use super::place::Place;
use super::scratch::{self, ScratchFile};
use crate::write::WriteError;

/// A new file that is in its place.
struct Swapped {
    place: Place,
    /// The file that was there. Freeing a large one is slow, which is another reason to keep it
    /// until all are in place.
    old: Option<ScratchFile>,
}

pub(super) fn all_or_none(mut files: Vec<(Place, ScratchFile)>) -> Result<(), WriteError> {
    // Nothing can fail after the last, so it needs no way back.
    let Some((last_place, last)) = files.pop() else { return Ok(()) };
    let _renaming = scratch::renaming();
    let mut done = Vec::new();
    for (place, new) in files {
        match swap(&place, new) {
            Ok(old) => done.push(Swapped { place, old }),
            Err(cause) => return Err(undo(done, place.error(cause))),
        }
    }
    match fs::rename(last.path(), &last_place.target) {
        Ok(()) => Ok(()),
        Err(cause) => Err(undo(done, last_place.error(cause))),
    }
}

/// Puts `new` in its place, and gives the file that was there.
fn swap(place: &Place, new: ScratchFile) -> io::Result<Option<ScratchFile>> {
    if !place.target.is_file() {
        fs::rename(new.path(), &place.target)?;
        return Ok(None);
    }
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        use rustix::io::Errno;
        match renameat_with(CWD, new.path(), CWD, &place.target, RenameFlags::EXCHANGE) {
            Ok(()) => return Ok(Some(new)),
            // The file system cannot exchange names.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    swap_in_two_steps(place, &new).map(Some)
}

pub(super) fn swap_in_two_steps(place: &Place, new: &ScratchFile) -> io::Result<ScratchFile> {
    // With a second name for the old file, the place is never empty.
    if let Ok(((), old)) = ScratchFile::make(&place.folder, |it| fs::hard_link(&place.target, it)) {
        fs::rename(new.path(), &place.target)?;
        return Ok(old);
    }
    let (_, old) = ScratchFile::make(&place.folder, |path| File::create_new(path).map(drop))?;
    fs::rename(&place.target, old.path())?;
    match fs::rename(new.path(), &place.target) {
        Ok(()) => Ok(old),
        Err(cause) => {
            restore(place, old)?;
            Err(cause)
        }
    }
}

/// Gives `failure`, unless there is a worse one to tell.
fn undo(done: Vec<Swapped>, mut failure: WriteError) -> WriteError {
    for Swapped { place, old } in done.into_iter().rev() {
        let undone = match old {
            Some(old) => restore(&place, old),
            None => fs::remove_file(&place.target),
        };
        if let Err(cause) = undone {
            let problem = format!("{cause}, after this: {failure}");
            failure = place.error(io::Error::new(cause.kind(), problem));
        }
    }
    failure
}

fn restore(place: &Place, old: ScratchFile) -> io::Result<()> {
    fs::rename(old.path(), &place.target).map_err(|cause| {
        let problem =
            format!("the old file cannot be put back ({cause}) and is {}", old.keep().display());
        io::Error::new(cause.kind(), problem)
    })
}
