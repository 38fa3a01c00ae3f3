//! Comparing two data files by key.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;
use unladen_backend_api::{Entry, Error, ErrorKind, Result};
use unladen_data_map::internal::{Hashed, Key, Origin};
use unladen_tensor::{Bytes, Layout};

use super::numbers::distance;
use crate::options::on_all_cores;
use crate::output::{Item, Output};
use crate::package::layouts::KeyLayouts;
use crate::reorder::{is_same_tensor, reorder};
use crate::{DataFile, Options, Package, Report, keys};

/// What has to happen to one data file to make it another.
#[derive(Debug, Serialize)]
pub struct DataDiff<'a> {
    entries: Vec<EntryDiff>,
    unchanged: usize,
    #[serde(skip)]
    files: [&'a DataFile; 2],
    /// Those of the program that gave layouts.
    #[serde(skip)]
    program_paths: Vec<PathBuf>,
}

/// One key that two data files disagree on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EntryDiff {
    /// The key.
    pub key: String,
    /// The parameters behind it, where a manifest has them.
    pub names: Vec<String>,
    /// How they disagree.
    #[serde(flatten)]
    pub change: Change,
}

/// How an entry differs. A layout is spelled as `f32[2, 3]`, or as `24 bytes` where there is none.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// Only the second file has it.
    #[non_exhaustive]
    Added {
        /// Its layout.
        layout: String,
    },
    /// Only the first file has it.
    #[non_exhaustive]
    Removed {
        /// Its layout.
        layout: String,
    },
    /// It has another type, shape or length.
    #[non_exhaustive]
    Reshaped {
        /// Its layout in the first file.
        from: String,
        /// Its layout in the second.
        to: String,
    },
    /// It has other contents.
    #[non_exhaustive]
    Changed {
        /// Its layout.
        layout: String,
        /// How many of its elements differ, or of its bytes if it has no layout.
        count: usize,
        /// The largest absolute difference, if they are numbers.
        largest_difference: Option<f64>,
    },
}

impl DataFile {
    /// Compares this file's entries with those of `other`, whatever their formats and dim orders.
    /// Entries that have no layout are read as `program` reads them.
    pub fn diff<'a>(&'a self, other: &'a Self, program: Option<&Package>) -> Result<DataDiff<'a>> {
        let layouts = program.map(KeyLayouts::new).unwrap_or_default();
        let mut keys = self.map.keys();
        keys.extend(other.map.keys().into_iter().filter(|key| self.map.get(key).is_none()));
        let compare = |&key: &&str| {
            let change = match (self.map.get(key), other.map.get(key)) {
                (Some(old), Some(new)) => change(&old, &new, layouts.needed(key, &old))?,
                (Some(old), None) => {
                    Some(Change::Removed { layout: describe(old.layout(), old.bytes()) })
                }
                (None, new) => {
                    new.map(|new| Change::Added { layout: describe(new.layout(), new.bytes()) })
                }
            };
            let names = [other, self].map(|file| file.recorded_names(key));
            let names =
                names.into_iter().find(|names| !names.is_empty()).unwrap_or_default().to_vec();
            Ok(change.map(|change| EntryDiff { key: key.into(), names, change }))
        };
        let entries: Vec<_> = keys.par_iter().map(compare).collect::<Result<_>>()?;
        let entries = Vec::from_iter(entries.into_iter().flatten());
        let program_paths = program.into_iter().flat_map(Package::paths).map(Into::into).collect();
        let unchanged = keys.len() - entries.len();
        Ok(DataDiff { unchanged, entries, files: [self, other], program_paths })
    }
}

fn describe(layout: Option<&Layout>, bytes: &Bytes) -> String {
    layout.map_or_else(|| format!("{} bytes", bytes.len()), Layout::to_string)
}

/// The bytes of `new` as they would be in place of `old`, if they can take its place.
fn stored_like(old: &Entry, new: &Entry) -> Result<Option<Bytes>> {
    Ok(match (old.layout(), new.layout()) {
        (Some(to), Some(from)) if is_same_tensor(from, to) => Some(reorder(new.bytes(), from, to)?),
        (Some(_), Some(_)) => None,
        _ => (old.bytes().len() == new.bytes().len()).then(|| new.bytes().clone()),
    })
}

fn change(old: &Entry, new: &Entry, needed: Option<Layout>) -> Result<Option<Change>> {
    let Some(bytes) = stored_like(old, new)? else {
        let [from, to] = [old, new].map(|entry| describe(entry.layout(), entry.bytes()));
        return Ok(Some(Change::Reshaped { from, to }));
    };
    Ok((bytes != *old.bytes()).then(|| {
        let layout = old.layout().or(new.layout()).or(needed.as_ref());
        let found = distance(layout.map(Layout::dtype), old.bytes(), &bytes);
        Change::Changed {
            layout: describe(layout, &bytes),
            count: found.count,
            largest_difference: found.largest,
        }
    }))
}

impl DataDiff<'_> {
    /// The keys that differ: those of the first file in its order, then those of the second.
    pub fn entries(&self) -> &[EntryDiff] {
        &self.entries
    }

    /// How many keys have equal entries.
    pub fn unchanged(&self) -> usize {
        self.unchanged
    }

    /// Writes the changed entries as an overlay for the first file's program.
    ///
    /// An overlay can only replace entries with others of their layout, so this fails if the second
    /// file has reshaped an entry, or has put new keys in place of old ones.
    pub fn write_overlay(&self, path: impl AsRef<Path>, options: &Options) -> Result<Report> {
        let path = path.as_ref();
        let [old, new] = self.files;
        let keys_of = |is_wanted: fn(&Change) -> bool| {
            let wanted = self.entries.iter().filter(|entry| is_wanted(&entry.change));
            Vec::from_iter(wanted.map(|entry| entry.key.as_str()))
        };
        let refuse = |problem: String| {
            let problem = format!("no overlay can turn {} into {}: {problem}", old.name, new.name);
            Err(Error::new(ErrorKind::DataMismatch, problem))
        };
        let reshaped = keys_of(|change| matches!(change, Change::Reshaped { .. }));
        if !reshaped.is_empty() {
            return refuse(format!("the layout differs for {}", keys::sample(&reshaped)));
        }
        let added = keys_of(|change| matches!(change, Change::Added { .. }));
        let removed = keys_of(|change| matches!(change, Change::Removed { .. }));
        let has_hashes = |keys: &[&str]| keys.iter().any(|key| Key(key).hash().is_some());
        if has_hashes(&added) && has_hashes(&removed) {
            return refuse(
                "their keys are hashes, which change with the weights; a refit matches them up"
                    .into(),
            );
        }

        let changed = self.entries.iter().filter(|it| matches!(it.change, Change::Changed { .. }));
        if !options.unchecked {
            // Damage in either file could make an entry look unchanged.
            DataFile::verify_all(self.files)?;
        }
        let mut items = Vec::new();
        for EntryDiff { key, names, .. } in changed {
            let (before, after) = (old.map.require(key)?, new.map.require_checkable(key)?);
            let stored = Hashed::new(after.bytes().clone());
            if !options.unchecked {
                after.verify_hashed(Some(key), stored.sha256())?;
            }
            let moved = stored_like(&before, &after)?.filter(|bytes| bytes != stored.bytes());
            let (contents, layout) =
                (moved.map_or(stored, Hashed::new), before.layout().or(after.layout()).copied());
            items.push(Item { key: key.clone(), contents, layout, names: names.clone() });
        }
        let inputs = self.files.into_iter().filter_map(|file| file.path.as_deref());
        let inputs = inputs.chain(self.program_paths.iter().map(PathBuf::as_path));
        let mut output = Output::new(inputs, old.len + new.len, options);
        let replaced = items.iter().map(|item| item.key.as_str()).collect();
        let base = Origin::base_of(&*old.map, &replaced, &on_all_cores)?;
        let origin = Origin { base, ..new.origin() };
        output.ptd(path, &[], &items, new.own_metadata().collect(), origin)?;
        if !added.is_empty() {
            let note = format!(
                "the overlay lacks {}, since it can only replace entries",
                keys::sample(&added)
            );
            output.report.notes.push(note);
        }
        output.commit()
    }
}
