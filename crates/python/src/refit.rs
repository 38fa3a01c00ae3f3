//! What `unladen.refit` calls.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use pyo3::prelude::*;
use unladen::data::write::{WriteError, write_safetensors};
use unladen::refit::{Refit, Refitted};

use crate::detached::detached;
use crate::error::Result;
use crate::files::{Adapters, Routes};
use crate::input::Input;
use crate::weights::written;

#[derive(FromPyObject)]
pub(crate) enum NewWeights {
    Path(PathBuf),
    Mix(Adapters),
}

/// Gives the files that were written.
#[pyfunction]
pub(crate) fn refit(
    py: Python<'_>,
    program: PathBuf,
    source: NewWeights,
    data: Vec<PathBuf>,
    weights: Routes,
) -> Result<Vec<PathBuf>> {
    detached(py, || {
        let mut refit = match source {
            NewWeights::Path(path) => Refit::new(program, path),
            NewWeights::Mix(adapters) => Refit::from_adapter(program, adapters.open()?),
        };
        refit = data.into_iter().fold(refit, Refit::data);
        refit = weights.parse()?.into_iter().fold(refit, Refit::weights);
        Ok(match refit.write()? {
            Refitted::Checkpoint { files, provenance, .. } => {
                warn_of_ignored(provenance.ignored);
                files.into_iter().map(|file| file.path).collect()
            }
            Refitted::Export(report) => written(report),
            Refitted::Adapter(files) => files,
            _ => Vec::new(),
        })
    })
}

/// A misnamed tensor would show nowhere else, since the data files supply the old one.
fn warn_of_ignored(mut names: Vec<String>) {
    // Every batch norm has this counter, which only training reads.
    names.retain(|name| !name.ends_with("num_batches_tracked"));
    if !names.is_empty() {
        tracing::warn!("the program has no use for {}", names.join(", "));
    }
}

/// Writes a state dict as safetensors, for [`refit`] to read.
#[pyfunction]
pub(crate) fn save_arrays(
    py: Python<'_>,
    arrays: Vec<(String, Bound<'_, PyAny>)>,
    path: PathBuf,
) -> Result<()> {
    let mut inputs = Vec::new();
    for (name, array) in &arrays {
        inputs
            .push((name.as_str(), Input::new(array, None, || format!("the parameter {name:?}"))?));
    }
    let mut views = Vec::new();
    for (name, input) in &inputs {
        views.push((*name, input.view()?));
    }
    detached(py, || {
        let mut file = BufWriter::new(File::create(path).map_err(WriteError::from)?);
        write_safetensors(&mut file, views, &BTreeMap::new())?;
        Ok(file.flush().map_err(WriteError::from)?)
    })
}
