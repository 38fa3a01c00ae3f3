//! Tells the writer of a patch which bytes of two data files belong together.

use std::collections::{HashMap, VecDeque};
use std::io::BufWriter;
use std::ops::Range;
use std::path::Path;

use unladen_backend_api::{Entry, Error, ErrorKind, Result};
use unladen_patch::internal::Pair;
use unladen_tensor::Bytes;

use crate::output::Output;
use crate::{DataFile, Options, Report};

impl DataFile {
    /// Writes a patch that turns this file into `newer`, byte for byte. The crate `unladen-patch`
    /// applies it.
    ///
    /// Any two files have a patch. It is small where their weights are near each other.
    pub fn write_patch(
        &self,
        newer: &Self,
        path: impl AsRef<Path>,
        options: &Options,
    ) -> Result<Report> {
        let (base, result) = (self.whole()?, newer.whole()?);
        if !options.unchecked {
            // A patch would vouch for a damaged result, and would fit no base but the damaged one.
            Self::verify_all([self, newer])?;
        }
        let mut pairs = Vec::new();
        for (old, new) in counterparts(self, newer) {
            pairs.push(Pair {
                new: range_in(result, &new),
                old: old.map_or(0..0, |old| range_in(base, &old)),
                width: new.layout().map(|layout| layout.dtype().size()),
            });
        }
        let inputs = [self, newer].into_iter().filter_map(|file| file.path.as_deref());
        let mut output = Output::new(inputs, self.len + newer.len, options);
        let stage = options.stage("comparing".into(), newer.len);
        output.fill(path.as_ref(), &[], |file| {
            let advance = |bytes| stage.advance(bytes);
            Ok(unladen_patch::internal::write(base, result, pairs, BufWriter::new(file), &advance)?)
        })?;
        output.commit()
    }

    fn whole(&self) -> Result<&Bytes> {
        self.bytes.as_ref().ok_or_else(|| {
            let problem = format!("{} is no single file, so it cannot be patched", self.name);
            Error::new(ErrorKind::InvalidInput, problem)
        })
    }
}

/// Each entry of `new`, with the one of `old` that it most likely comes from.
///
/// A key that is a hash changes with its weight. Such an entry is known by the parameters behind
/// it, or else by its place among the entries of its length.
fn counterparts(old: &DataFile, new: &DataFile) -> Vec<(Option<Entry>, Entry)> {
    let mut removed: HashMap<_, VecDeque<Entry>> = HashMap::new();
    for (key, entry) in in_file_order(old) {
        if new.map.get(key).is_none() {
            let traits = (old.recorded_names(key), entry.bytes().len());
            removed.entry(traits).or_default().push_back(entry);
        }
    }
    let mut found = Vec::new();
    for (key, entry) in in_file_order(new) {
        let traits = (new.recorded_names(key), entry.bytes().len());
        let counterpart = old.map.get(key).or_else(|| removed.get_mut(&traits)?.pop_front());
        found.push((counterpart, entry));
    }
    found
}

fn in_file_order(file: &DataFile) -> Vec<(&str, Entry)> {
    let mut entries = file.map.entries();
    entries.sort_by_key(|(_, entry)| entry.bytes().as_ptr());
    entries
}

/// Where `entry` lies in `file`. An empty one may point anywhere.
fn range_in(file: &Bytes, entry: &Entry) -> Range<usize> {
    let start = entry.bytes().as_ptr().addr().checked_sub(file.as_ptr().addr());
    let range = start.map(|start| start..start + entry.bytes().len());
    range.filter(|range| range.end <= file.len()).unwrap_or_default()
}
