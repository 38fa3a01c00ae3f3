//! Streams each constant to its file, and gives it its key.

#![allow(clippy::mutable_key_type, reason = "the caches in a constant are not hashed or compared")]

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use unladen_data_map::internal::{Key, Origin, sha256};
use unladen_data_map::write::{PtdWriter, Segment};
use unladen_data_map::{NamedDataMap, PtdMap};
use unladen_program::description::Description;
use unladen_tensor::{Bytes, Layout, Limits, Source};

use super::placement::Placement;
use super::progress::Progress;
use super::{WrittenFile, identity};
use crate::lowering::{Constants, Keys, Stored, User};
use crate::{Constant, Error, Result};

/// How a constant gets its key.
enum Naming {
    /// Its parameter's name, with the form that it is stored in.
    Name(String),
    /// The hash of its bytes, as XNNPACK's constants have.
    Hash,
    /// The hash, the dtype and the shape, for a tensor that has no name.
    HashAndLayout,
}

struct Entry<'a> {
    constant: &'a Constant,
    user: User,
    /// A data file, or else the program.
    file: Option<usize>,
    naming: Naming,
}

impl Entry<'_> {
    /// With `is_contested`, another file has a better claim to the bare hash.
    fn key(&self, hash: &str, is_contested: bool) -> String {
        match (&self.naming, self.constant.parameters().first()) {
            (Naming::Name(name), _) => name.clone(),
            (Naming::Hash, Some(parameter)) if is_contested => {
                Key::of_named_hash(parameter.name(), hash)
            }
            (Naming::Hash | Naming::HashAndLayout, _) => Key::of_hash(hash, self.layout().as_ref()),
        }
    }

    /// Equal bytes may have different shapes, so a bare hash has none.
    fn layout(&self) -> Option<Layout> {
        (!matches!(self.naming, Naming::Hash)).then(|| self.constant.layout())
    }

    /// Whether a tensor of a program holds the bytes itself. A nested program takes its weights
    /// from the outer one, so that partitions share them.
    fn is_embedded(&self) -> bool {
        self.file.is_none()
            && match self.user {
                User::Delegate => false,
                User::Kernel => true,
                User::NestedKernel => self.constant.is_literal(),
            }
    }
}

/// What became of one constant.
pub(super) struct Outcome<'a> {
    pub(super) constant: &'a Constant,
    pub(super) key: String,
    pub(super) segment: Segment,
    pub(super) is_named: bool,
    pub(super) in_program: bool,
    /// Whether the program looks it up, so that a data file could stand in for it.
    pub(super) is_read_by_key: bool,
}

/// Files that have their constants, and lack only their keys and their manifests.
pub(super) struct Streamed<'a, 'p> {
    pub(super) outcomes: Vec<Outcome<'a>>,
    data: Vec<Sink<'a, 'a>>,
    spool: Sink<'a, 'p>,
}

pub(super) struct Written {
    pub(super) keys: Keys,
    /// What the program holds for its delegates.
    pub(super) named_data: BTreeMap<String, Bytes>,
    pub(super) program: WrittenFile,
    pub(super) data: Vec<WrittenFile>,
}

pub(super) struct Storage<'a> {
    placement: &'a Placement,
    /// By [`ConstantId`](crate::lowering::ConstantId).
    entries: Vec<Entry<'a>>,
}

impl<'a> Storage<'a> {
    pub(super) fn new(constants: &'a Constants, placement: &'a Placement) -> Result<Self> {
        let (mut namesakes, mut entries) = (IndexMap::new(), Vec::new());
        for (user, constant) in &constants.entries {
            let by_name = *user != User::Delegate || constants.rules.must_be_swappable(constant);
            let naming = match constant.label().filter(|_| by_name) {
                Some(label) => Naming::Name(distinguish(label, constant, &mut namesakes)),
                None if *user == User::Delegate => Naming::Hash,
                None => Naming::HashAndLayout,
            };
            let file = placement.file_of(constant, &constants.rules)?;
            entries.push(Entry { constant, user: *user, file, naming });
        }
        Ok(Self { placement, entries })
    }

    /// Fills `files`, which are those of the placement.
    ///
    /// What stays in the program goes to an unnamed file beside it and is mapped from there, so
    /// that it takes no memory while the program is put together.
    pub(super) fn stream<'p>(
        &self,
        files: Vec<File>,
        program: &'p Path,
        progress: &mut Progress,
    ) -> Result<Streamed<'a, 'p>> {
        let _span = tracing::debug_span!("store").entered();
        let folder = program.parent().filter(|folder| !folder.as_os_str().is_empty());
        let spool = tempfile::tempfile_in(folder.unwrap_or(Path::new(".")));
        let spool = spool.map_err(|error| Error::from(error).writing(program))?;
        let mut data = Vec::new();
        for (file, (handle, path)) in files.into_iter().zip(&self.placement.files).enumerate() {
            let sink = self.open(Some(file), handle, path, progress);
            data.push(sink.map_err(|error| error.writing(path))?);
        }
        let spool = self.open(None, spool, program, progress);
        let mut spool = spool.map_err(|error| error.writing(program))?;

        let mut segments = IndexMap::new();
        for sink in &mut data {
            sink.fill(&mut segments, progress)?;
        }
        spool.fill(&mut segments, progress)?;
        Ok(Streamed { outcomes: self.assign_keys(&segments), data, spool })
    }

    /// Completes the data files, which say that they belong to the model that `description` is of.
    pub(super) fn finish(
        &self,
        streamed: Streamed<'a, '_>,
        metadata: &BTreeMap<String, String>,
        description: &Description,
    ) -> Result<Written> {
        let Streamed { outcomes, data: sinks, spool } = streamed;
        let mut data = Vec::new();
        for sink in sinks {
            let held = self.entries.iter().zip(&outcomes).filter(|it| it.0.file == sink.file);
            let origin = identity::origin(description, held.map(|it| it.1.key.as_str()))?;
            let path = sink.path;
            let finished = self.finish_file(sink, &outcomes, metadata, origin);
            data.push(finished.map_err(|error| error.writing(path))?.0);
        }
        let path = spool.path;
        let finished = self.finish_file(spool, &outcomes, metadata, Origin::default());
        let (program, spool) = finished.map_err(|error| error.writing(path))?;
        let mut limits = Limits::default();
        // The spool's manifest is ours, and as long as the model makes it.
        limits.json_bytes = usize::MAX;
        let spool = PtdMap::open(Source::spool(spool, program.bytes).limits(limits))?;

        let (mut keys, mut named_data) = (Vec::new(), BTreeMap::new());
        for (entry, Outcome { key, is_named, .. }) in self.entries.iter().zip(&outcomes) {
            let held = entry.file.is_none().then(|| spool.require(key)).transpose()?;
            let mut bytes = held.map(|held| held.bytes().clone());
            if !entry.is_embedded() {
                named_data.extend(bytes.take().map(|bytes| (key.clone(), bytes)));
            }
            keys.push(Stored {
                key: key.clone(),
                is_named: *is_named,
                layout: entry.constant.layout(),
                bytes,
            });
        }
        Ok(Written { keys: Keys(keys), named_data, program, data })
    }

    fn open<'p>(
        &self,
        file: Option<usize>,
        handle: File,
        path: &'p Path,
        progress: &mut Progress,
    ) -> Result<Sink<'a, 'p>> {
        let entries = || self.entries.iter().filter(move |entry| entry.file == file);
        let any_hash = "0".repeat(Key::HASH_LEN);
        let may_be_contested = file != self.placement.catch_all;
        // Two users of one constant may share its key, and must not make the file differ.
        let mut keys = IndexSet::new();
        let bounds = entries().filter_map(|it| {
            let key = it.key(&any_hash, may_be_contested);
            let bound = (key.len(), it.layout());
            keys.insert((it.constant, key, bound.1.is_some())).then_some(bound)
        });
        let writer = PtdWriter::new(handle, bounds)?;

        // The order depends on the constants alone, and not on who uses them or when.
        let (mut seen, mut contents) = (IndexSet::new(), Vec::new());
        for constant in entries().map(|it| it.constant.unshaped()).filter(|&it| seen.insert(it)) {
            progress.expect(constant);
            let rank =
                constant.label().map_or_else(|| constant.to_bytes().map(|it| sha256(&it)), Ok)?;
            contents.push((rank, constant));
        }
        contents.sort_by(|a, b| a.0.cmp(&b.0));
        let contents = contents.into_iter().map(|(_, constant)| constant).collect();
        Ok(Sink { file, path, writer, contents })
    }

    fn assign_keys(&self, segments: &IndexMap<&Constant, Segment>) -> Vec<Outcome<'a>> {
        let entries = || self.entries.iter().map(|it| (it, &segments[it.constant.unshaped()]));
        let (mut first_holders, mut shared) = (IndexMap::new(), HashSet::new());
        for (entry, segment) in entries().filter(|(entry, _)| matches!(entry.naming, Naming::Hash))
        {
            let hash = segment.sha256();
            if *first_holders.entry(hash).or_insert(entry.file) != entry.file {
                shared.insert(hash);
            }
        }
        let outcome = |(entry, segment): (&Entry<'a>, &Segment)| {
            let hash = segment.sha256();
            let is_shared = shared.contains(hash);
            Outcome {
                constant: entry.constant,
                key: entry.key(hash, is_shared && entry.file != self.placement.catch_all),
                segment: segment.clone(),
                is_named: matches!(entry.naming, Naming::Name(_)),
                in_program: entry.file.is_none(),
                is_read_by_key: !entry.is_embedded(),
            }
        };
        entries().map(outcome).collect()
    }

    fn finish_file(
        &self,
        mut sink: Sink<'_, '_>,
        outcomes: &[Outcome<'_>],
        metadata: &BTreeMap<String, String>,
        origin: Origin,
    ) -> Result<(WrittenFile, File)> {
        // Keys are in another order than the constants, so each one's parts are gathered first.
        let (mut held, mut lengths) = (Vec::new(), IndexMap::new());
        for (entry, outcome) in
            self.entries.iter().zip(outcomes).filter(|it| it.0.file == sink.file)
        {
            let Outcome { constant, key, segment, .. } = outcome;
            let names = Vec::from_iter(constant.names().into_iter().map(String::from));
            held.push((key.as_str(), segment, entry, names));
            lengths.insert(segment.sha256(), constant.byte_len() as u64);
        }
        held.sort_by_key(|&(key, ..)| key);
        for (key, segment, entry, names) in held {
            sink.writer.insert(key, segment, entry.layout(), names)?;
        }
        sink.writer.set_origin(origin);
        let handle = sink.writer.finish(metadata.clone())?;
        Ok((WrittenFile::new(sink.path, handle.metadata()?.len(), lengths.into_values()), handle))
    }
}

/// A file that is being written.
struct Sink<'a, 'p> {
    file: Option<usize>,
    path: &'p Path,
    writer: PtdWriter<File>,
    contents: Vec<&'a Constant>,
}

impl<'a> Sink<'a, '_> {
    /// Writes its constants, and adds the segment of each to `segments`.
    fn fill(
        &mut self,
        segments: &mut IndexMap<&'a Constant, Segment>,
        progress: &mut Progress,
    ) -> Result<()> {
        for &constant in &self.contents {
            let segment = self.writer.append(|into| progress.write(constant, into));
            segments.insert(constant, segment.map_err(|error| error.writing(self.path))?);
        }
        Ok(())
    }
}

/// `label`, with a number after it if it already stands for other values.
fn distinguish<'a>(
    label: String,
    constant: &'a Constant,
    namesakes: &mut IndexMap<String, Vec<&'a Constant>>,
) -> String {
    let known = namesakes.entry(label.clone()).or_default();
    let is_same =
        |other: &&Constant| other.form() == constant.form() && other.has_values_of(constant);
    let position = known.iter().position(is_same).unwrap_or_else(|| {
        known.push(constant);
        known.len() - 1
    });
    if position == 0 { label } else { Key::of_form(&label, &(position + 1).to_string()) }
}
