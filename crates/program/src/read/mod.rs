//! Turns untrusted bytes into a [`Program`].

mod method;
mod storage;
mod value;

use std::collections::{BTreeMap, HashSet};

use flatbuffers::{Follow, Vector};
use unladen_data_map::internal::{Cover, Key};
use unladen_data_map::{DataError, Entry};
use unladen_schema::{FORMAT_VERSION, FormatError, ProgramHeader, program as wire};
use unladen_tensor::{Bytes, Limit, OpenSource};

use crate::description::Description;
use crate::{Fault, Program};
use storage::Storage;

type Result<T> = std::result::Result<T, Fault>;

pub(crate) fn program(source: &OpenSource) -> Result<Program> {
    let (file, limits) = (&source.bytes, &source.limits);
    let header = ProgramHeader::parse(file).map_err(Fault::of_format)?;
    let mut cover = match Cover::read(file).map_err(Fault::of_format) {
        Err(Fault::Damaged(fault)) if source.is_lenient => Cover::Damaged(fault.into()),
        other => other?,
    };
    let root =
        unladen_schema::verify::<wire::Program>(&file[..header.flatbuffer_end], limits.tables);
    let root = root.map_err(|error| match (error, header.segment_base) {
        (FormatError::TooManyTables, _) => limits.exceeded(Limit::Tables, "tables").into(),
        // Without a header nothing records the length, so a cut looks like any other damage.
        (FormatError::Damaged(fault), None) => {
            Fault::Damaged(format!("{fault} It has {} bytes; is it truncated?", file.len()))
        }
        (error, _) => Fault::of_format(error),
    })?;
    if root.version() > FORMAT_VERSION {
        return Err(Fault::NewerVersion { version: root.version() });
    }
    let storage = Storage::new(file, root, header.segment_base)?;

    let mut names = HashSet::new();
    let methods = try_map(root.methods(), |_, table| {
        let name = table.name().unwrap_or_default();
        if !names.insert(name) {
            return Err(Fault::Damaged(format!("two methods are named {name:?}")));
        }
        method::read(table, &storage, limits)
            .map_err(|fault| fault.within(format_args!("method {name:?}")))
    })?;

    let mut named_data = BTreeMap::new();
    for entry in root.named_data().iter().flatten() {
        // The first of equal keys counts, as in ExecuTorch.
        let key = entry.key().unwrap_or_default().to_owned();
        let bytes = storage.segment(entry.segment())?;
        limits.check_entry(&key, bytes.len())?;
        named_data.entry(key).or_insert(bytes.clone());
    }
    let mut named_entries = entries(source, &named_data, &cover);
    let description = match named_entries.get(Description::KEY).map(|it| description(source, it)) {
        Some(Err(Fault::Damaged(fault))) if source.is_lenient => {
            cover = Cover::Damaged(fault.into());
            named_entries = entries(source, &named_data, &cover);
            None
        }
        other => other.transpose()?,
    };
    let name = source.name.clone();
    Ok(Program { name, file: file.clone(), cover, methods, named_data, named_entries, description })
}

/// Ties each entry to the file's seal or, failing that, to the hash that its key may be.
fn entries(
    source: &OpenSource,
    named_data: &BTreeMap<String, Bytes>,
    cover: &Cover,
) -> BTreeMap<String, Entry> {
    let mut entries = BTreeMap::new();
    for (key, bytes) in named_data {
        let mut entry = Entry::new(source.name.as_str(), bytes.clone(), None);
        let sha256 = Key(key).hash().filter(|_| matches!(cover, Cover::None));
        entry.set_checksums(cover.clone(), sha256);
        entries.insert(key.clone(), entry);
    }
    entries
}

fn description(source: &OpenSource, entry: &Entry) -> Result<Description> {
    let json = entry.bytes();
    source.limits.check(Limit::JsonBytes, json.len(), "bytes of description")?;
    if !source.is_lenient {
        let damaged = |_: DataError| {
            let key = Description::KEY;
            Fault::Damaged(format!(
                "its entry {key} does not match its checksum; copy or download it again"
            ))
        };
        entry.verify_part(None, 0..json.len()).map_err(damaged)?;
    }
    Description::parse(json)
}

/// Converts each item of a vector, which counts as empty if it is absent.
fn try_map<'a, T: Follow<'a> + 'a, U>(
    vector: Option<Vector<'a, T>>,
    mut convert: impl FnMut(usize, T::Inner) -> Result<U>,
) -> Result<Vec<U>> {
    let mut items = Vec::with_capacity(vector.as_ref().map_or(0, Vector::len));
    for (position, item) in vector.iter().flatten().enumerate() {
        items.push(convert(position, item)?);
    }
    Ok(items)
}

/// Checks that `number` names one of `count` things of the kind `noun`.
#[inline]
fn index(noun: &str, number: impl Into<i64>, count: usize) -> Result<usize> {
    let number = number.into();
    let index = usize::try_from(number).ok().filter(|&index| index < count);
    index.ok_or_else(|| Fault::Damaged(format!("it names {noun} {number}, but there are {count}")))
}
