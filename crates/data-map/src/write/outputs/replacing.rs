//! Which files an output may take the place of.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use aho_corasick::AhoCorasick;
use unladen_schema::FileKind;
use unladen_tensor::Source;

use super::Pending;
use super::place::Place;
use crate::PtdMap;
use crate::key::Key;
use crate::write::WriteError;

/// The kinds of file that are written, each with the extension that goes with it.
const WRITTEN: [(FileKind, &str); 5] = [
    (FileKind::Program, "pte"),
    (FileKind::Data, "ptd"),
    (FileKind::Safetensors, "safetensors"),
    (FileKind::Json, "json"),
    (FileKind::Patch, "patch"),
];

/// Refuses, before any work is done, a file that no output could replace.
pub(super) fn check_early(place: &Place) -> Result<(), WriteError> {
    match kind_at(&place.target) {
        Some(old) if WRITTEN.iter().all(|&(kind, _)| kind != old) => Err(other_kind(place, old)),
        _ => Ok(()),
    }
}

/// Refuses an output that is of another kind than the file in its place, or only a part of it.
pub(super) fn check(outputs: &[Pending]) -> Result<(), WriteError> {
    for Pending { place, temporary } in outputs {
        let Some(old) = kind_at(&place.target) else { continue };
        let mut file = temporary.reopen().map_err(|cause| place.error(cause))?;
        let new = kind_of(&mut file).map_err(|cause| place.error(cause))?;
        if new != old {
            return Err(other_kind(place, old));
        }
        if matches!(new, FileKind::Data | FileKind::Safetensors) {
            check_weights(place, file, outputs)?;
        }
    }
    Ok(())
}

fn other_kind(place: &Place, old: FileKind) -> WriteError {
    WriteError::OverwritesOtherKind { path: place.path.clone(), found: old.to_string() }
}

fn check_weights(place: &Place, new: File, outputs: &[Pending]) -> Result<(), WriteError> {
    let len = new.metadata().map_err(|cause| place.error(cause))?.len();
    // A file that cannot be opened is there to be replaced.
    let Some(old) = weights_in(Source::map(&place.target)) else { return Ok(()) };
    let Some(new) = weights_in(Source::file_range(new, 0, len)) else { return Ok(()) };
    let [old_names, new_names] = [&old, &new].map(|it| BTreeSet::from_iter(it.values()));
    let has_fewer_keys = new.len() < old.len() && new.keys().all(|key| old.contains_key(key));
    let has_fewer_names = new_names.len() < old_names.len() && new_names.is_subset(&old_names);
    if !has_fewer_keys && !has_fewer_names {
        return Ok(());
    }
    let lost =
        old.iter().filter(|(key, name)| !new.contains_key(*key) && !new_names.contains(name));
    let lost = AhoCorasick::new(lost.map(|(key, _)| key));
    let lost = lost.map_err(|error| place.error(io::Error::other(error)))?;
    if outputs.iter().any(|output| asks_for(&output.place.target, &lost)) {
        return Ok(());
    }
    Err(WriteError::OverwritesWithPart { path: place.path.clone(), old: old.len(), new: new.len() })
}

/// Whether the file is a program, or an index of shards, that names one of `keys`.
fn asks_for(path: &Path, keys: &AhoCorasick) -> bool {
    if !matches!(kind_at(path), Some(FileKind::Program | FileKind::Json)) {
        return false;
    }
    let Ok(file) = File::open(path) else { return false };
    keys.try_stream_find_iter(file).is_ok_and(|mut found| matches!(found.next(), Some(Ok(_))))
}

/// Each key with the name of its parameter, which stays the same when a hash changes with training.
/// Leaves out our own records, and the positions that a call's inputs and outputs go by.
fn weights_in(file: Source) -> Option<BTreeMap<String, String>> {
    let bytes = file.open().ok()?.bytes;
    let manifest = PtdMap::open(Source::memory(bytes.clone())).and_then(|map| map.manifest());
    let records = manifest.ok().flatten().map(|it| it.entries).unwrap_or_default();
    let mut weights = BTreeMap::new();
    for key in crate::open(Source::memory(bytes)).ok()?.keys() {
        if !Key(key).is_reserved() && !key.bytes().all(|it| it.is_ascii_digit()) {
            let name = records.get(key).and_then(|record| record.names.first());
            weights.insert(key.to_owned(), name.map_or(key, String::as_str).to_owned());
        }
    }
    Some(weights)
}

/// What is at `path`, unless there is nothing to lose.
fn kind_at(path: &Path) -> Option<FileKind> {
    if !path.is_file() {
        return None;
    }
    let kind = File::open(path).and_then(|mut file| kind_of(&mut file));
    match kind.unwrap_or(FileKind::Unknown) {
        FileKind::Empty => None,
        FileKind::OtherGeneration([b'E', ..]) => Some(FileKind::Program),
        FileKind::OtherGeneration(_) => Some(FileKind::Data),
        FileKind::Text if path.extension().is_some_and(|end| end == "patch") => {
            // Git's patches are text, and have this extension too.
            Some(FileKind::Text)
        }
        // Under a model's name, these are what damage or a failed download has left of one.
        FileKind::Unknown | FileKind::Text | FileKind::Html | FileKind::GitLfsPointer
            if has_written_extension(path) =>
        {
            None
        }
        kind => Some(kind),
    }
}

fn has_written_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    WRITTEN.iter().any(|(_, known)| extension.eq_ignore_ascii_case(known))
}

fn kind_of(file: &mut File) -> io::Result<FileKind> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(256).read_to_end(&mut start)?;
    Ok(FileKind::of(&start))
}
