//! What `unladen.export` calls.

use std::path::PathBuf;

use pyo3::prelude::*;
use unladen::export::graph::Model;
use unladen::export::{
    self, ExecutorPartitioner, Export, Formats, WeightFormat, XnnPartitioner, pt2,
};
use unladen::llm::{Checkpoint, Lora};

use crate::detached::detached;
use crate::error::{Failure, Result};
use crate::files::{Adapters, REST, Routes};

/// The choices that go with any source.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Target {
    program: PathBuf,
    weights: Routes,
    backend: String,
    swappable: bool,
    /// Globs, each with the format of the layers that match it.
    quantize: Vec<(String, Option<String>)>,
    dtype: String,
    /// A rank, and the layers that get a slot.
    slots: Option<(usize, Vec<String>)>,
}

/// Each archive becomes the method of that name. Gives the files that were written.
#[pyfunction]
pub(crate) fn export_archives(
    py: Python<'_>,
    archives: Vec<(String, PathBuf)>,
    target: Target,
    max_dim: Option<u32>,
) -> Result<Vec<PathBuf>> {
    detached(py, || {
        let formats = target.formats()?;
        let options = pt2::Options::default().max_dim(max_dim);
        let methods = archives.iter().map(|(method, path)| pt2::import(path, method, &options));
        let model: Model = methods.collect::<std::result::Result<_, _>>()?;
        let mut export = Export::new(model);
        if let Some(formats) = formats {
            export = export.compress(formats);
        }
        if let Some((rank, targets)) = &target.slots {
            export = export.lora_slots(*rank, targets);
        }
        for (_, path) in archives {
            export = export.protect(path);
        }
        target.write(export)
    })
}

/// Gives the files that were written.
#[pyfunction]
pub(crate) fn export_checkpoint(
    py: Python<'_>,
    folder: PathBuf,
    target: Target,
    context: Option<usize>,
    adapter: Option<Adapters>,
) -> Result<Vec<PathBuf>> {
    detached(py, || {
        let mut checkpoint = Checkpoint::open(&folder)?;
        if let Some(context) = context {
            checkpoint = checkpoint.context(context);
        }
        if let Some(formats) = target.formats()? {
            checkpoint = checkpoint.format(formats);
        }
        if let Some(adapter) = adapter {
            checkpoint = checkpoint.lora(Lora::Fixed(adapter.open()?));
        }
        if let Some((rank, targets)) = &target.slots {
            checkpoint = checkpoint.lora(Lora::slots_in(*rank, targets));
        }
        target.write(checkpoint.to_export()?.protect(folder))
    })
}

impl Target {
    /// There are none if all weights stay as they are.
    fn formats(&self) -> Result<Option<Formats>> {
        let unquantized = match self.dtype.as_str() {
            "f32" => None,
            "f16" => Some(WeightFormat::Float16),
            "bf16" => Some(WeightFormat::BFloat16),
            other => return Err(unknown("dtype", other, &["f32", "f16", "bf16"])),
        };
        if self.quantize.is_empty() {
            return Ok(unquantized.map(Formats::from));
        }
        let format_of = |name: Option<&str>| match name {
            Some("8da4w") => Ok(Some(WeightFormat::Int4)),
            Some("8da8w") => Ok(Some(WeightFormat::Int8)),
            None | Some("none") => Ok(unquantized),
            Some(other) => Err(unknown("quantize", other, &["8da4w", "8da8w", "none"])),
        };
        let rest = self.quantize.iter().find(|(glob, _)| glob == REST);
        let usual = format_of(rest.and_then(|(_, name)| name.as_deref()))?;
        let mut formats = usual.map_or_else(Formats::default, Formats::from);
        for (glob, name) in self.quantize.iter().filter(|(glob, _)| glob != REST) {
            formats = formats.layers(glob, format_of(name.as_deref())?)?;
        }
        let is_dtype_used =
            usual == unquantized || formats.rules().any(|(_, it)| it == unquantized);
        if unquantized.is_some() && !is_dtype_used {
            return Err(Failure::usage("quantize leaves no weights for dtype; give only one"));
        }
        Ok(Some(formats))
    }

    fn write(self, export: Export) -> Result<Vec<PathBuf>> {
        let mut export = match self.backend.as_str() {
            "xnn" => export.partitioner(XnnPartitioner::default()),
            "executor" => export.partitioner(ExecutorPartitioner::default()),
            "portable" => export,
            other => return Err(unknown("backend", other, &["xnn", "portable", "executor"])),
        };
        for route in self.weights.parse()? {
            export = export.weights(route);
        }
        let export::Report { program, data, .. } =
            export.swappable(self.swappable).write(&self.program)?;
        Ok([program].into_iter().chain(data).map(|file| file.path).collect())
    }
}

fn unknown(argument: &str, value: &str, known: &[&str]) -> Failure {
    Failure::usage(format!("{argument} must be one of {known:?}, not {value:?}"))
}
