//! `unladen run`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use unladen::data::internal;
use unladen::data::write::write_safetensors;
use unladen::{Element, Outputs, ScalarType, Signature, TensorView, bf16, f16};

use crate::cli::calls::{Call, Calls};
use crate::cli::model::ModelArgs;
use crate::cli::text::printable;
use crate::cli::{inputs, wrong_usage};

/// How many elements of an output the summary shows.
const SHOWN: usize = 10;

/// Call the methods of a program
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen run model.pte --data model.ptd --input x.npy\n  \
    unladen run model.pte --data model.ptd --overlay head.ptd --input x.npz --output y.safetensors\n  \
    unladen run model.pte --data model.ptd --method encode --input a.npy --method decode --input b.npy")]
pub(crate) struct Run {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    calls: Calls,
    /// Key each output file by the outputs' names, such as logits, and not by 0, 1, ...
    #[arg(long, requires = "output")]
    named_outputs: bool,
}

impl Run {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let Calls(calls) = &self.calls;
        let mut paths = calls.iter().filter_map(|call| call.output.as_ref());
        if paths.any(|path| path.extension().is_some_and(|end| end == "npy" || end == "npz")) {
            wrong_usage("outputs are written as safetensors, so end their names in .safetensors");
        }
        let module = self.model.open()?;
        // A method that cannot run is refused before any other has.
        let methods = calls.iter().map(|call| self.model.prepare(&module, &call.method));
        let methods = methods.collect::<Result<Vec<_>>>()?;

        let input_paths = calls.iter().filter_map(|call| call.input.as_ref());
        let mut files = internal::Outputs::new(self.model.files().chain(input_paths));
        let mut session = module.session();
        for (call, method) in calls.iter().zip(&methods) {
            let signature = method.signature();
            let input = call.input.as_deref();
            let outputs = session.run(&call.method, &inputs::read(input, signature)?);
            let outputs = inputs::blame(input, outputs)?;
            if let Some(path) = &call.output {
                let keys = output_keys(signature, self.named_outputs);
                save(&keys, &outputs, BufWriter::new(files.create(path)?))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                continue;
            }
            if calls.len() > 1 {
                writeln!(out, "{}:", printable(&heading(call, calls)))?;
            }
            summarise(&outputs, signature, out)?;
        }
        Ok(files.commit()?)
    }
}

/// What tells one of several calls from the others.
fn heading(call: &Call, all: &[Call]) -> String {
    match &call.input {
        Some(input) if all.iter().all(|it| it.method == call.method) => input.display().to_string(),
        Some(input) => format!("{} with {}", call.method, input.display()),
        None => call.method.clone(),
    }
}

/// An output that has no name, or the name of another, goes by its position.
fn output_keys(signature: &Signature, by_name: bool) -> Vec<String> {
    let mut keys = Vec::from_iter((0..signature.outputs().len()).map(|at| at.to_string()));
    for (position, port) in signature.outputs().iter().enumerate() {
        if let Some(name) = port.name.as_ref().filter(|name| by_name && !keys.contains(name)) {
            keys[position].clone_from(name);
        }
    }
    keys
}

fn save(keys: &[String], outputs: &Outputs<'_>, mut file: impl Write) -> Result<()> {
    write_safetensors(
        &mut file,
        keys.iter().map(String::as_str).zip(outputs.iter()),
        &BTreeMap::new(),
    )?;
    Ok(file.flush()?)
}

fn summarise(outputs: &Outputs<'_>, signature: &Signature, out: &mut dyn Write) -> Result<()> {
    for (position, (tensor, port)) in
        outputs.to_tensors()?.iter().zip(signature.outputs()).enumerate()
    {
        let name =
            port.name.as_ref().map_or(String::new(), |name| format!(" ({})", name.escape_debug()));
        writeln!(out, "output {position}{name}: {}", tensor.layout())?;
        let tensor = tensor.view();
        match tensor.dtype() {
            ScalarType::F16 => show::<f16>(tensor, out)?,
            ScalarType::BF16 => show::<bf16>(tensor, out)?,
            ScalarType::F32 => show::<f32>(tensor, out)?,
            ScalarType::F64 => show::<f64>(tensor, out)?,
            ScalarType::Bool | ScalarType::U8 => show::<u8>(tensor, out)?,
            ScalarType::I8 => show::<i8>(tensor, out)?,
            ScalarType::I16 => show::<i16>(tensor, out)?,
            ScalarType::I32 => show::<i32>(tensor, out)?,
            ScalarType::I64 => show::<i64>(tensor, out)?,
            _ => writeln!(out, "  use --output for values of this type")?,
        }
    }
    Ok(())
}

fn show<T: Element + Display + PartialOrd>(
    tensor: TensorView<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let values = tensor.as_slice::<T>()?;
    let first: Vec<_> = values.iter().take(SHOWN).map(|value| format!("{value:.4}")).collect();
    writeln!(out, "  [{}{}]", first.join(", "), if values.len() > SHOWN { ", ..." } else { "" })?;

    let numbers =
        || values.iter().enumerate().filter(|(_, value)| value.partial_cmp(value).is_some());
    let smallest = numbers().reduce(|best, next| if next.1 < best.1 { next } else { best });
    let largest = numbers().reduce(|best, next| if next.1 > best.1 { next } else { best });
    if let (Some((_, smallest)), Some((at, largest)), 2..) = (smallest, largest, values.len()) {
        writeln!(out, "  smallest {smallest:.4}, largest {largest:.4} at index {at}")?;
    }
    match values.len() - numbers().count() {
        0 => Ok(()),
        count => Ok(writeln!(out, "  {count} of {} are NaN", values.len())?),
    }
}
