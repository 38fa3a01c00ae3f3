//! Writes a job's files, and puts them in place together.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use unladen_backend_api::{Error, ErrorKind, Result};
use unladen_data_map::internal::{Hashed, Origin, Outputs, Routes};
use unladen_data_map::write::{Destination, PtdWriter, Route, WriteError};
use unladen_tensor::Layout;

use crate::options::{Options, Stage};

/// What a job wrote.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Data files first, then programs.
    pub files: Vec<WrittenFile>,
    /// The length of all files that the job read.
    pub input_bytes: u64,
    /// What the caller should know, such as entries that were left out.
    pub notes: Vec<String>,
}

/// One file of a [`Report`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WrittenFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its length.
    pub bytes: u64,
}

/// An entry of a data file that is to be written.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub(crate) key: String,
    pub(crate) contents: Hashed,
    pub(crate) layout: Option<Layout>,
    /// The parameters behind it.
    pub(crate) names: Vec<String>,
}

impl Item {
    /// What a glob is matched against.
    pub(crate) fn labels(&self) -> &[String] {
        if self.names.is_empty() { std::slice::from_ref(&self.key) } else { &self.names }
    }

    /// Whether one entry can serve for both, given the same key.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.contents.sha256(), self.layout) == (other.contents.sha256(), other.layout)
    }
}

/// Fails if a glob gets none of `items`, which is likely a mistake.
pub(crate) fn require_matches<'a>(
    routes: &Routes,
    items: impl IntoIterator<Item = &'a Item>,
) -> Result<()> {
    let weights = Vec::from_iter(items.into_iter().map(Item::labels));
    routes.require_unshadowed(&weights).map_err(write_error)?;
    let labels = Vec::from_iter(weights.into_iter().flatten());
    let Some(route) = routes.unmatched(&labels).first().copied() else { return Ok(()) };
    let known = match labels.as_slice() {
        [] => "there are none".into(),
        _ => format!("they go by {}", crate::keys::sample(&labels)),
    };
    Err(Error::new(ErrorKind::InvalidInput, format!("`{route}` matches no weight; {known}")))
}

pub(crate) struct Output<'a> {
    options: &'a Options,
    outputs: Outputs,
    pub(crate) report: Report,
}

impl<'a> Output<'a> {
    /// No file may replace one of `inputs`, unless it is said to supersede it.
    pub(crate) fn new<'p>(
        inputs: impl IntoIterator<Item = &'p Path>,
        input_bytes: u64,
        options: &'a Options,
    ) -> Self {
        let report = Report { input_bytes, ..Report::default() };
        Self { options, outputs: Outputs::new(inputs), report }
    }

    /// Has `write` fill a file with about `expected_len` bytes.
    pub(crate) fn file(
        &mut self,
        path: &Path,
        supersedes: &[&Path],
        expected_len: u64,
        write: impl FnOnce(Sink<'_>) -> Result<(), WriteError>,
    ) -> Result<()> {
        let stage = self.options.stage(format!("writing {}", path.display()), expected_len);
        self.fill(path, supersedes, |file| write(Sink { file, stage }))
    }

    /// As [`file`](Self::file), for a job that reports its own progress.
    pub(crate) fn fill(
        &mut self,
        path: &Path,
        supersedes: &[&Path],
        write: impl FnOnce(&File) -> Result<(), WriteError>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("write", file = %path.display()).entered();
        let file = self.outputs.create_replacing(path, supersedes).map_err(write_error)?;
        let written = write(&file).and_then(|()| Ok(file.metadata()?.len()));
        let bytes = written.map_err(|error| match error {
            WriteError::Io(cause) => write_error(WriteError::output(path, cause)),
            other => write_error(other).within(path.display()),
        })?;
        self.report.files.push(WrittenFile { path: path.into(), bytes });
        Ok(())
    }

    pub(crate) fn ptd(
        &mut self,
        path: &Path,
        supersedes: &[&Path],
        items: &[Item],
        metadata: BTreeMap<String, String>,
        origin: Origin,
    ) -> Result<()> {
        // A file that no route names has to be fit for one all the same.
        Routes::new([Route::rest(path)]).map_err(write_error)?;
        let lengths =
            items.iter().map(|it| (it.contents.sha256(), it.contents.bytes().len() as u64));
        let expected_len = HashMap::<_, _>::from_iter(lengths).into_values().sum();
        self.file(path, supersedes, expected_len, |sink| {
            let mut writer =
                PtdWriter::new(sink, items.iter().map(|it| (it.key.len(), it.layout)))?;
            for item in items {
                let segment = writer.append_hashed(&item.contents)?;
                writer.insert(&item.key, &segment, item.layout, &item.names)?;
            }
            writer.set_origin(origin);
            writer.finish(metadata).map(drop)
        })
    }

    pub(crate) fn commit(self) -> Result<Report> {
        self.outputs.commit().map_err(write_error)?;
        Ok(self.report)
    }
}

pub(crate) fn write_error(error: WriteError) -> Error {
    let kind = match error {
        WriteError::Io(_) | WriteError::Output { .. } => ErrorKind::Io,
        WriteError::Entry { .. } => ErrorKind::Unsupported,
        _ => ErrorKind::InvalidInput,
    };
    Error::new(kind, error)
}

/// A file that reports what is written to it.
pub(crate) struct Sink<'a> {
    file: &'a File,
    stage: Stage<'a>,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        /// Small enough that progress shows within one large weight.
        const CHUNK: usize = 8 << 20;
        let written = self.file.write(&bytes[..bytes.len().min(CHUNK)])?;
        self.stage.advance(written);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Sink<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

impl Destination for Sink<'_> {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }
}
