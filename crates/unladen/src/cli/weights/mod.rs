//! The commands that work on finished files, and what they share.

mod apply;
mod check;
mod convert;
mod diff;
mod relocate;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
pub(crate) use apply::Apply;
pub(crate) use check::Check;
pub(crate) use convert::Convert;
pub(crate) use diff::{Diff, Different};
use indicatif::HumanBytes;
pub(crate) use relocate::{Merge, Share, Split};
use unladen::data::NamedDataMap;
use unladen::llm::Adapter;
use unladen::weights::{DataFile, Options, Package, Report};
use unladen::{Source, Threads};

use crate::cli::files::FileArgs;
use crate::cli::limits;
use crate::cli::progress::Progress;
use crate::cli::text::printable;

/// The flag of every command that copies weights.
#[derive(clap::Args)]
pub(crate) struct Checking {
    /// Copy weights even if they do not match their checksums
    #[arg(long)]
    pub(crate) unchecked: bool,
}

impl Checking {
    pub(crate) fn run<T>(&self, job: impl FnOnce(&Options) -> T) -> T {
        with_progress(|options| job(&options.unchecked(self.unchecked)))
    }
}

fn with_progress<T>(job: impl FnOnce(Options) -> T) -> T {
    let progress = Progress::new("");
    job(Options::default().on_progress(progress.stage_reporter()))
}

/// Whether the file's first bytes are those of a `.pte`, of any generation.
pub(crate) fn is_program(path: &Path) -> Result<bool> {
    Ok(matches!(Source::map(path).open()?.bytes[..], [_, _, _, _, b'E', b'T', b'0'..=b'9', ..]))
}

pub(crate) fn open_package(program: impl Into<Source>, data: &[PathBuf]) -> Result<Package> {
    let data =
        data.iter().map(limits::source).map(DataFile::open).collect::<Result<Vec<_>, _>>()?;
    Ok(Package::open(program, data, limits::settings())?)
}

fn open_files(files: &FileArgs, unchecked: bool) -> Result<Package> {
    let mut package = open_package(Source::map(&files.program).lenient(unchecked), &files.data)?;
    for path in &files.overlay {
        let overlay = if path.is_dir() {
            let adapter = Adapter::open_with_limits(path, limits::chosen())?;
            let weights = adapter.overlay_for(&package.to_model(Threads::serial()))?;
            DataFile::from(Arc::new(weights) as Arc<dyn NamedDataMap>)
        } else {
            DataFile::open(limits::source(path))?
        };
        package = package.with_overlay(overlay)?;
    }
    Ok(package)
}

pub(crate) fn print_report(report: &Report, out: &mut dyn Write) -> Result<()> {
    report.notes.iter().for_each(|note| remark("note", note));
    report.files.iter().try_for_each(|file| print_file(&file.path, file.bytes, out))
}

fn print_file(path: &Path, bytes: u64, out: &mut dyn Write) -> Result<()> {
    let size = HumanBytes(bytes).to_string();
    Ok(writeln!(out, "{size:>11}  {}", printable(&path.to_string_lossy()))?)
}

pub(crate) fn remark(kind: &str, text: &str) {
    // The work is done, whether or not anyone is there to be told.
    let _ = writeln!(io::stderr(), "{kind}: {}", printable(text));
}
