//! How far smaller weights move a model's outputs, on sample inputs.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use unladen::export::{Export, Report, Route, XnnPartitioner};
use unladen::{Module, ScalarType, Tensor, bf16, f16};

use crate::cli::text::one_line;
use crate::cli::{inputs, limits};

/// What a method gives for each sample while its weights are as they came.
pub(crate) struct Reference<'a> {
    method: &'a str,
    samples: &'a [PathBuf],
    outputs: Vec<Vec<Tensor>>,
}

impl<'a> Reference<'a> {
    /// Exports the model of `export` to a temporary folder, and runs it.
    pub(crate) fn of(export: &Export, method: &'a str, samples: &'a [PathBuf]) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
        let plain = Export::new(export.model().clone()).partitioner(XnnPartitioner::default());
        let plain = plain.weights(Route::rest(folder.path().join("reference.ptd")));
        let report = plain.write(folder.path().join("reference.pte"))?;
        Ok(Self { method, samples, outputs: run(&report, method, samples)? })
    }

    /// Prints a line for each output of the program that `report` tells of.
    pub(crate) fn compare(&self, report: &Report, out: &mut impl Write) -> Result<()> {
        let found = run(report, self.method, self.samples)?;
        writeln!(out, "Moved from the outputs of the original weights:")?;
        for ((sample, expected), found) in self.samples.iter().zip(&self.outputs).zip(found) {
            let sample = one_line(&sample.to_string_lossy());
            for (position, (expected, found)) in expected.iter().zip(found).enumerate() {
                writeln!(out, "  {sample}, output {position}: {}", drift(expected, &found)?)?;
            }
        }
        Ok(())
    }
}

/// The samples are successive calls in one session.
fn run(report: &Report, method: &str, samples: &[PathBuf]) -> Result<Vec<Vec<Tensor>>> {
    let mut builder = Module::builder(&report.program.path).limits(limits::chosen());
    for file in report.data.iter().filter(|file| file.constants > 0) {
        builder = builder.data(&file.path);
    }
    let module = builder.open()?;
    let signature = module.signature(method)?;
    let mut session = module.session();
    let mut all = Vec::new();
    for sample in samples {
        let outputs = session.run(method, &inputs::read(Some(sample), &signature)?);
        all.push(inputs::blame(Some(sample), outputs)?.to_tensors()?);
    }
    Ok(all)
}

fn drift(expected: &Tensor, found: &Tensor) -> Result<String> {
    if expected.shape() != found.shape() {
        return Ok(format!("{} in place of {}", found.layout(), expected.layout()));
    }
    let (Some(expected), Some(found)) = (floats(expected)?, floats(found)?) else {
        let size = expected.dtype().size();
        let pairs = expected.bytes().chunks(size).zip(found.bytes().chunks(size));
        let changed = pairs.filter(|(old, new)| old != new).count();
        return Ok(format!("{changed} of {} values differ", expected.numel()));
    };
    let mut squared_error = 0.0;
    let mut squared_length = 0.0;
    let mut largest = 0.0_f64;
    for (old, new) in expected.into_iter().zip(found) {
        // An infinity that stays, as in masked scores, has not moved.
        if old.is_infinite() && old == new {
            continue;
        }
        squared_error += (new - old).powi(2);
        squared_length += old.powi(2);
        largest = largest.max((new - old).abs());
    }
    if squared_error == 0.0 {
        return Ok("not at all".to_owned());
    }
    let percent = 100.0 * (squared_error / squared_length).sqrt();
    Ok(format!("{percent:.2}% of its length, and at most {largest:.3e} in one value"))
}

fn floats(tensor: &Tensor) -> Result<Option<Vec<f64>>> {
    Ok(Some(match tensor.dtype() {
        ScalarType::F16 => tensor.as_slice::<f16>()?.iter().map(|it| it.to_f64()).collect(),
        ScalarType::BF16 => tensor.as_slice::<bf16>()?.iter().map(|it| it.to_f64()).collect(),
        ScalarType::F32 => tensor.as_slice::<f32>()?.iter().map(|&it| it.into()).collect(),
        ScalarType::F64 => tensor.as_slice::<f64>()?.to_vec(),
        _ => return Ok(None),
    }))
}
