//! Reads the inputs of one call from a file.

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use unladen::data::{DataError, NamedDataMap, SafetensorsMap};
use unladen::{PortKind, Signature, Source, Tensor};
use unladen_schema::FileKind;
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

use crate::cli::npy;

/// The inputs in the order in which the method takes them. One that takes none needs no file.
pub(crate) fn read(path: Option<&Path>, signature: &Signature) -> Result<Vec<Tensor>> {
    let Some(path) = path else {
        let is_complete = signature.inputs().is_empty();
        ensure!(is_complete, "the method is {signature}; give its inputs with --input FILE");
        return Ok(Vec::new());
    };
    // Read and not mapped, since a script may well write the next input over this one.
    let file = Source::read(path).limits(crate::cli::limits::chosen()).open()?;
    let name = file.name.clone();
    match FileKind::of(&file.bytes) {
        FileKind::Npy => from_npy(&file.bytes, signature).context(name),
        FileKind::Npz => from_npz(&file.bytes, signature).context(name),
        _ => match SafetensorsMap::open(file) {
            Err(error @ DataError::WrongKind { .. }) => {
                bail!("{error}\n  --input takes a safetensors, .npy or .npz file")
            }
            map => from_safetensors(&map?, signature).context(name),
        },
    }
}

/// Names the file of a call's inputs in its error.
pub(crate) fn blame<T>(path: Option<&Path>, outcome: unladen::Result<T>) -> Result<T> {
    match path {
        Some(path) => outcome.with_context(|| format!("with {}", path.display())),
        None => Ok(outcome?),
    }
}

fn from_npy(bytes: &[u8], signature: &Signature) -> Result<Vec<Tensor>> {
    ensure!(
        signature.inputs().len() == 1,
        "a .npy file holds one array, but the method is {signature}; \
         save the inputs in that order with numpy.savez"
    );
    converted(vec![npy::read(bytes)?], signature)
}

fn from_npz(bytes: &[u8], signature: &Signature) -> Result<Vec<Tensor>> {
    let config = Config { archive_offset: ArchiveOffset::Known(0) };
    let archive = ZipArchive::with_config(config, Cursor::new(bytes));
    let mut archive = archive.context("damaged or truncated")?;
    let mut named = Vec::new();
    for index in 0..archive.len() {
        let is_stored = archive.by_index_raw(index)?.compression() == CompressionMethod::Stored;
        ensure!(is_stored, "it is compressed; save it with numpy.savez, not savez_compressed");
        let (mut entry, mut file) = (archive.by_index(index)?, Vec::new());
        let name = entry.name()?.into_owned();
        entry.read_to_end(&mut file).with_context(|| format!("{name} is damaged"))?;
        let key = name.strip_suffix(".npy").unwrap_or(&name);
        // NumPy calls the arrays that it is given without names arr_0, arr_1, ...
        let position = key.strip_prefix("arr_").filter(|it| it.parse::<usize>().is_ok());
        named.push((position.unwrap_or(key).to_owned(), npy::read(&file).context(name.clone())?));
        ensure!(index < signature.inputs().len(), "it has too many arrays for {signature}");
    }
    converted(arranged(named, signature)?, signature)
}

fn from_safetensors(file: &SafetensorsMap, signature: &Signature) -> Result<Vec<Tensor>> {
    let mut named = Vec::new();
    for (name, entry) in file.entries() {
        let layout = entry.layout().with_context(|| format!("{name:?} is not a tensor"))?;
        named.push((name.to_owned(), Tensor::from_bytes(*layout, entry.bytes().clone())?));
    }
    arranged(named, signature)
}

/// The only tensor for an only input may have any name.
fn arranged(named: Vec<(String, Tensor)>, signature: &Signature) -> Result<Vec<Tensor>> {
    let (names, tensors): (Vec<_>, Vec<_>) = named.into_iter().unzip();
    if let ([_], [_]) = (&tensors[..], signature.inputs()) {
        return Ok(tensors);
    }
    Ok(signature.arrange(names.iter().map(String::as_str).zip(tensors))?)
}

fn converted(arrays: Vec<Tensor>, signature: &Signature) -> Result<Vec<Tensor>> {
    let convert = |(array, kind): (Tensor, &PortKind)| match kind {
        PortKind::Tensor(layout) | PortKind::Bounded(layout) => npy::convert(array, layout.dtype()),
        &PortKind::Number(dtype) => npy::convert(array, dtype),
        _ => Ok(array),
    };
    arrays.into_iter().zip(signature.inputs().iter().map(|port| &port.kind)).map(convert).collect()
}
