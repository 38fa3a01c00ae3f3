//! `unladen run`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use unladen::data::internal;
use unladen::data::write::write_safetensors;
use unladen::{Element, Outputs, ScalarType, Signature, TensorView, bf16, f16};

use crate::model::ModelArgs;
use crate::{inputs, wrong_usage};

/// How many elements of an output the summary shows.
const SHOWN: usize = 10;

/// Call a method of a program
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen run model.pte --data model.ptd --input x.npy\n  \
    unladen run model.pte --data model.ptd --overlay head.ptd --input x.npz --output y.safetensors")]
pub(crate) struct Run {
    #[command(flatten)]
    model: ModelArgs,
    /// The method to call
    #[arg(long, value_name = "NAME", default_value = "forward")]
    method: String,
    /// The inputs of one call: safetensors keyed 0, 1, ... or by name, a .npz, or one .npy array.
    /// Several are successive calls in one session
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Where the outputs of one call go, as safetensors keyed 0, 1, ... [default: print a summary]
    #[arg(long, short, value_name = "FILE")]
    output: Vec<PathBuf>,
}

impl Run {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let calls = self.input.len().max(1);
        if !self.output.is_empty() && self.output.len() != calls {
            wrong_usage("give one --output for each --input, or none");
        }
        if self
            .output
            .iter()
            .any(|it| it.extension().is_some_and(|end| end == "npy" || end == "npz"))
        {
            wrong_usage("outputs are written as safetensors, so end their names in .safetensors");
        }
        let module = self.model.open()?;
        let method = self.model.prepare(&module, &self.method)?;
        let signature = method.signature();

        let mut files = internal::Outputs::new(self.model.files().chain(&self.input));
        let mut session = module.session();
        for call in 0..calls {
            let path = self.input.get(call).map(PathBuf::as_path);
            let outputs = session.run(&self.method, &inputs::read(path, signature)?);
            let outputs = inputs::blame(path, outputs)?;
            match self.output.get(call) {
                Some(path) => save(&outputs, BufWriter::new(files.create(path)?))
                    .with_context(|| format!("cannot write {}", path.display()))?,
                None if calls > 1 => {
                    writeln!(out, "{}:", self.input[call].display())?;
                    summarise(&outputs, signature, out)?;
                }
                None => summarise(&outputs, signature, out)?,
            }
        }
        Ok(files.commit()?)
    }
}

fn save(outputs: &Outputs<'_>, mut file: impl Write) -> Result<()> {
    let keys: Vec<String> = (0..outputs.len()).map(|position| position.to_string()).collect();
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
