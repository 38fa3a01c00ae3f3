//! Converting between `.ptd` and safetensors.

mod notes;
mod shards;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unladen_backend_api::{Entry, Error, ErrorKind, Result};
use unladen_data_map::internal::{Origin, ShardIndex};
use unladen_data_map::write::{PtdWriter, WriteError, write_safetensors};
use unladen_data_map::{MergedMap, SafetensorsMap};
use unladen_tensor::{DimOrder, Layout, Limits, ScalarType, TensorView};

use crate::output::Output;
use crate::package::layouts::KeyLayouts;
use crate::reorder::{is_same_tensor, reorder};
use crate::{DataFile, Options, Package, Report, keys};
use notes::Notes;

/// Rewrites a file of weights in the format that the output's name asks for. No key changes.
#[derive(Debug)]
#[must_use = "nothing is written until `write` is called"]
pub struct Convert<'a> {
    input: PathBuf,
    program: Option<&'a Package>,
    shard_bytes: u64,
    limits: Limits,
}

/// An entry on its way to the output.
struct Converted<'a> {
    key: &'a str,
    entry: Entry,
    /// What it is to be in a `.ptd`.
    layout: Option<Layout>,
    names: Vec<String>,
}

impl<'a> Convert<'a> {
    /// The default of [`shard_bytes`](Self::shard_bytes).
    pub const SHARD_BYTES: u64 = 4 << 30;

    /// `input` is a `.ptd` of either layout, a safetensors file, the index of a sharded
    /// checkpoint, or a folder that holds one checkpoint.
    pub fn new(input: impl Into<PathBuf>) -> Self {
        Self {
            input: input.into(),
            program: None,
            shard_bytes: Self::SHARD_BYTES,
            limits: Limits::default(),
        }
    }

    /// Gives entries that have no layout theirs from `program`, and stores tensors in its dim order.
    pub fn program(self, program: &'a Package) -> Self {
        Self { program: Some(program), ..self }
    }

    /// The most bytes of tensors in one shard of a sharded output, unless one tensor has more.
    pub fn shard_bytes(self, shard_bytes: u64) -> Self {
        Self { shard_bytes, ..self }
    }

    /// Reads the input under other limits than the default ones.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Writes `output`, whose name ends in `.ptd`, `.safetensors` or `.safetensors.index.json`.
    pub fn write(&self, output: impl AsRef<Path>, options: &Options) -> Result<Report> {
        let output = output.as_ref();
        let (input, files) = DataFile::open_checkpoint(&self.input, self.limits)?;
        MergedMap::new(files.iter().map(|file| Arc::clone(&file.map)))?;
        let entries = self.entries(&files)?;
        if !options.unchecked {
            require_intact(&entries, options)?;
        }
        let keys = HashSet::<_>::from_iter(entries.iter().map(|entry| entry.key));
        let metadata = files.iter().flat_map(DataFile::own_metadata);
        let metadata: BTreeMap<_, _> =
            metadata.filter(|(key, _)| !keys.contains(key.as_str())).collect();
        // Shards all say the same.
        let origin = files.first().map(DataFile::origin).unwrap_or_default();

        let inputs = files.iter().filter_map(|file| file.path.as_deref()).chain([input.as_path()]);
        let inputs = inputs.chain(self.program.into_iter().flat_map(Package::paths));
        let mut out = Output::new(inputs, files.iter().map(|file| file.len).sum(), options);
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        if let Some(stem) = name.strip_suffix(ShardIndex::SUFFIX) {
            self.write_shards(&mut out, output, stem, &entries, &with_origin(metadata, &origin))?;
        } else if name.to_lowercase().ends_with(".safetensors") {
            write_shard(&mut out, output, &[&input], &entries, with_origin(metadata, &origin))?;
        } else if name.to_lowercase().ends_with(".ptd") {
            write_ptd(&mut out, output, &input, &entries, metadata, origin)?;
        } else {
            let problem =
                format!("its name must end in .ptd, .safetensors or {}", ShardIndex::SUFFIX);
            return Err(Error::new(ErrorKind::InvalidInput, problem).within(output.display()));
        }
        out.report.notes.extend(self.note(&entries, !name.to_lowercase().ends_with(".ptd")));
        out.commit()
    }

    fn entries<'f>(&self, files: &'f [DataFile]) -> Result<Vec<Converted<'f>>> {
        let layouts = self.program.map(KeyLayouts::new).unwrap_or_default();
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        for file in files {
            let mut notes = Notes::read(file)?;
            // A safetensors file lists the other names of a tied tensor in its metadata.
            let keys = file.map.keys().into_iter().chain(file.metadata.keys().map(String::as_str));
            for (key, entry) in keys.filter_map(|key| Some((key, file.map.get(key)?))) {
                if !seen.insert(key) {
                    continue;
                }
                let noted = notes.dim_orders.get(key).and_then(|order| {
                    entry.layout()?.with_dim_order(DimOrder::new(order).ok()?).ok()
                });
                let needed = layouts.needed(key, &entry);
                let needed =
                    needed.filter(|it| entry.layout().is_none_or(|own| is_same_tensor(own, it)));
                let layout = needed.or(noted).or(entry.layout().copied());
                let names =
                    notes.names.remove(key).unwrap_or_else(|| file.recorded_names(key).to_vec());
                entries.push(Converted { key, entry, layout, names });
            }
        }
        if let Some(program) = self.program
            && !entries.is_empty()
            && program.used_keys().is_disjoint(&seen)
        {
            let problem = format!("{} uses none of its keys", program.name());
            return Err(Error::new(ErrorKind::DataMismatch, problem).within(self.input.display()));
        }
        Ok(entries)
    }

    fn write_shards(
        &self,
        output: &mut Output<'_>,
        path: &Path,
        stem: &str,
        entries: &[Converted<'_>],
        metadata: &BTreeMap<String, String>,
    ) -> Result<()> {
        let (mut shards, mut rest) = (Vec::new(), entries);
        while !rest.is_empty() {
            let mut len = 0;
            let fitting = rest.iter().take_while(|it| {
                len += it.entry.bytes().len() as u64;
                len <= self.shard_bytes
            });
            let (shard, others) = rest.split_at(fitting.count().max(1));
            shards.push(shard);
            rest = others;
        }
        let mut index = ShardIndex::default();
        index.metadata.insert("total_size", total_len(entries));
        for (number, shard) in (1..).zip(&shards) {
            let name = format!("{stem}-{number:05}-of-{:05}.safetensors", shards.len());
            write_shard(output, &path.with_file_name(&name), &[], shard, metadata.clone())?;
            index.weight_map.extend(shard.iter().map(|entry| (entry.key.into(), name.clone())));
        }
        output.file(path, &[], 0, |sink| {
            Ok(serde_json::to_writer_pretty(sink, &index).map_err(io::Error::from)?)
        })
    }

    fn note(&self, entries: &[Converted<'_>], is_safetensors: bool) -> Option<String> {
        let untyped = entries.iter().filter(|entry| is_safetensors && entry.layout.is_none());
        let untyped = Vec::from_iter(untyped.map(|entry| entry.key));
        let reason = match self.program {
            Some(_) => "the program gives them no single layout",
            None => "name their program to give them layouts",
        };
        (!untyped.is_empty())
            .then(|| format!("wrote {} as plain bytes; {reason}", keys::sample(&untyped)))
    }
}

/// The metadata of a safetensors file, which has no manifest to say what it belongs to.
fn with_origin(
    mut metadata: BTreeMap<String, String>,
    origin: &Origin,
) -> BTreeMap<String, String> {
    if !origin.is_empty() {
        let mut note = serde_json::json!(origin);
        // The order would otherwise depend on serde_json's features.
        note.sort_all_objects();
        metadata.insert(SafetensorsMap::ORIGIN_KEY.into(), note.to_string());
    }
    metadata
}

fn total_len(entries: &[Converted<'_>]) -> u64 {
    entries.iter().map(|it| it.entry.bytes().len() as u64).sum()
}

fn require_intact(entries: &[Converted<'_>], options: &Options) -> Result<()> {
    let checked = entries.iter().filter(|it| it.entry.has_checksums());
    let hashed = options.hash(checked.clone().map(|it| it.entry.bytes()));
    for (it, found) in checked.zip(hashed) {
        it.entry.verify_hashed(Some(it.key), found.sha256())?;
    }
    Ok(())
}

fn unstorable(key: &str, error: impl ToString) -> WriteError {
    WriteError::entry(key, error)
}

fn write_shard(
    output: &mut Output<'_>,
    path: &Path,
    supersedes: &[&Path],
    entries: &[Converted<'_>],
    mut metadata: BTreeMap<String, String>,
) -> Result<()> {
    metadata.extend(notes::write(entries));
    output.file(path, supersedes, total_len(entries), |sink| {
        let tensors = entries.iter().map(|Converted { key, entry, layout, .. }| {
            let stored = entry.layout().copied().or(*layout);
            let stored =
                stored.map_or_else(|| Layout::new(ScalarType::U8, [entry.bytes().len()]), Ok);
            let tensor = stored.and_then(|stored| TensorView::from_bytes(stored, entry.bytes()));
            Ok((*key, tensor.map_err(|error| unstorable(key, error))?))
        });
        write_safetensors(sink, tensors.collect::<Result<Vec<_>, WriteError>>()?, &metadata)
    })
}

fn write_ptd(
    output: &mut Output<'_>,
    path: &Path,
    input: &Path,
    entries: &[Converted<'_>],
    metadata: BTreeMap<String, String>,
    origin: Origin,
) -> Result<()> {
    output.file(path, &[input], total_len(entries), |sink| {
        let mut writer = PtdWriter::new(sink, entries.iter().map(|it| (it.key.len(), it.layout)))?;
        for Converted { key, entry, layout, names, .. } in entries {
            let bytes = match (entry.layout(), layout) {
                (Some(from), Some(to)) => {
                    reorder(entry.bytes(), from, to).map_err(|error| unstorable(key, error))?
                }
                _ => entry.bytes().clone(),
            };
            let segment = writer.append_bytes(&bytes)?;
            writer.insert(key, &segment, *layout, names)?;
        }
        writer.set_origin(origin);
        writer.finish(metadata).map(drop)
    })
}
