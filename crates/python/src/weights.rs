//! Checks of finished files, and updates from one to another.

use std::path::PathBuf;

use pyo3::prelude::*;
use unladen::weights::{DataFile, Options, Package, Report};
use unladen::{Settings, stock_registry};

use crate::detached::detached;
use crate::error::Result;
use crate::files::{File, Files};

/// The fields of `unladen.Check`.
#[derive(IntoPyObject)]
pub(crate) struct Findings {
    problems: Vec<String>,
    warnings: Vec<String>,
    verified: usize,
    unhashed: Vec<(String, String)>,
}

#[pyfunction]
pub(crate) fn check(
    py: Python<'_>,
    program: File,
    data: Files,
    overlays: Files,
) -> Result<Findings> {
    let source = |file: File| file.into_source(true);
    detached(py, || {
        let data = data.0.into_iter().map(source).map(DataFile::open);
        let data = data.collect::<unladen::Result<Vec<_>>>()?;
        let mut package = Package::open(source(program), data, Settings::new(stock_registry()))?;
        for overlay in overlays.0 {
            package = package.with_overlay(DataFile::open(source(overlay))?)?;
        }
        let check = package.check(&Options::default());
        Ok(Findings {
            problems: check.problems.iter().map(ToString::to_string).collect(),
            warnings: check.warnings,
            verified: check.verified,
            unhashed: check.unhashed.into_iter().map(|entry| (entry.file, entry.key)).collect(),
        })
    })
}

/// Writes the entries of the data file `newer` that differ from those of `base`, as an overlay.
#[pyfunction]
pub(crate) fn write_overlay(
    py: Python<'_>,
    base: PathBuf,
    newer: PathBuf,
    overlay: PathBuf,
) -> Result<()> {
    detached(py, || {
        let base = DataFile::open(base)?;
        let newer = DataFile::open(newer)?;
        written(base.diff(&newer, None)?.write_overlay(overlay, &Options::default())?);
        Ok(())
    })
}

/// Writes a compressed difference, which turns the data file `base` into `newer` byte for byte.
#[pyfunction]
pub(crate) fn write_patch(
    py: Python<'_>,
    base: PathBuf,
    newer: PathBuf,
    patch: PathBuf,
) -> Result<()> {
    detached(py, || {
        let base = DataFile::open(base)?;
        written(base.write_patch(&DataFile::open(newer)?, patch, &Options::default())?);
        Ok(())
    })
}

/// Writes what `patch` makes of `base`, once it is verified. `output` may be `base` itself.
#[pyfunction]
pub(crate) fn apply_patch(
    py: Python<'_>,
    base: PathBuf,
    patch: PathBuf,
    output: PathBuf,
) -> Result<()> {
    detached(py, || {
        unladen::patch::apply(base, patch, output)?;
        Ok(())
    })
}

/// Gives the report's files, and makes a warning of each of its notes.
pub(crate) fn written(report: Report) -> Vec<PathBuf> {
    for note in &report.notes {
        tracing::warn!("{note}");
    }
    report.files.into_iter().map(|file| file.path).collect()
}
