//! `unladen inspect`.

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use serde_json::Value;
use unladen::data::internal::short_hash;
use unladen::weights::{
    DataFile, DataSummary, MethodSummary, Package, ProgramSummary, Region, StateSummary,
    WeightSummary,
};

use crate::cli::limits;
use crate::cli::text::{counted, key_with_names, printable};
use crate::cli::weights::is_program;

const BAR_WIDTH: usize = 12;

/// Show what a program runs and needs, and where every byte of it and of its weights lives
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen inspect model.pte model.ptd\n  \
    unladen inspect model.pte model.ptd --dot | dot -Tsvg > model.svg")]
pub(crate) struct Inspect {
    /// Programs (.pte) and data files (.ptd or .safetensors)
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON: an array with one object for each file
    #[arg(long)]
    json: bool,
    /// Draw each program's methods for Graphviz, with the file that feeds each weight
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    /// Draw only this method
    #[arg(long, value_name = "NAME", requires = "dot")]
    method: Option<String>,
}

impl Inspect {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let open_data = |path: &PathBuf| {
            Ok((!is_program(path)?)
                .then(|| DataFile::open(limits::source(path))?.require_sound())
                .transpose()?)
        };
        let data = self.files.iter().map(open_data).collect::<Result<Vec<_>>>()?;
        ensure!(!self.dot || data.iter().any(Option::is_none), "--dot draws a program; name one");

        let mut objects = Vec::new();
        for (path, file) in self.files.iter().zip(&data) {
            match file {
                Some(_) if self.dot => {}
                Some(file) if self.json => {
                    objects.push(tagged("data", serde_json::to_value(file.summary())?))
                }
                Some(file) => print_data(&file.summary(), out)?,
                None => {
                    let package = open_program(path, data.iter().flatten())?;
                    if self.dot {
                        write!(out, "{}", package.dot(self.method.as_deref())?)?;
                    } else if self.json {
                        objects.push(tagged("program", serde_json::to_value(package.summary()?)?));
                    } else {
                        print_program(&package.summary()?, out)?;
                    }
                }
            }
        }
        if self.json {
            writeln!(out, "{:#}", Value::from(objects))?;
        }
        Ok(())
    }
}

/// The files need not belong together, so where two have a key the first is taken to feed it.
fn open_program<'a>(path: &Path, data: impl Iterator<Item = &'a DataFile>) -> Result<Package> {
    Ok(Package::survey(path, data.cloned(), limits::settings())?)
}

fn tagged(kind: &str, mut object: Value) -> Value {
    object["kind"] = kind.into();
    object
}

fn print_program(program: &ProgramSummary, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "{}: a program of {}", printable(&program.file), HumanBytes(program.bytes))?;
    print_regions(&program.regions, program.bytes, out)?;
    if let Some(identity) = &program.identity {
        writeln!(out, "  model {}", short_hash(identity))?;
    }
    for method in &program.methods {
        print_method(method, out)?;
    }
    if !program.keys.is_empty() {
        writeln!(out, "  holds {}", counted(program.keys.len(), "key"))?;
        print_weights(&program.keys, false, out)?;
    }
    Ok(())
}

fn print_method(method: &MethodSummary, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "  method {}{}", method.name.escape_debug(), printable(&method.signature))?;
    for assertion in &method.assertions {
        writeln!(out, "    asserts {}", assertion.escape_debug())?;
    }
    if method.arena_bytes > 0 {
        writeln!(out, "    plans {} of memory", HumanBytes(method.arena_bytes))?;
    }
    print_state(&method.state, out)?;
    let shown = |name: &String| {
        let remark = if method.unavailable.contains(name) { " (not available)" } else { "" };
        format!("{}{remark}", name.escape_debug())
    };
    for partition in &method.partitions {
        let runner = partition
            .backend
            .as_ref()
            .map_or("operators".into(), |id| format!("backend {}", shown(id)));
        writeln!(out, "    {runner}, in {}", counted(partition.calls, "call"))?;
        for (name, count) in &partition.operations {
            writeln!(out, "    {count:>6}  {}", shown(name))?;
        }
    }
    if !method.keys.is_empty() {
        let total = method.keys.iter().fold(0, |total: u64, key| total.saturating_add(key.bytes));
        writeln!(out, "    needs {} of {}", counted(method.keys.len(), "key"), HumanBytes(total))?;
        print_weights(&method.keys, true, out)?;
    }
    Ok(())
}

fn print_state(state: &[StateSummary], out: &mut dyn Write) -> Result<()> {
    let Some(largest) = state.iter().map(|tensor| tensor.bytes).max() else { return Ok(()) };
    let total = state.iter().fold(0, |total: u64, tensor| total.saturating_add(tensor.bytes));
    writeln!(
        out,
        "    keeps {} of state in {}",
        HumanBytes(total),
        counted(state.len(), "tensor")
    )?;
    for tensor in state {
        write!(out, "    {}", bar(tensor.bytes, largest))?;
        write!(out, "  {}  {}", tensor.name.escape_debug(), tensor.r#type)?;
        if !tensor.shared_with.is_empty() {
            write!(out, "  shared with {}", tensor.shared_with.join(", ").escape_debug())?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn print_data(data: &DataSummary, out: &mut dyn Write) -> Result<()> {
    let manifest = if data.has_manifest { ", with checksums" } else { "" };
    writeln!(out, "{}: weights, {}{manifest}", printable(&data.file), HumanBytes(data.bytes))?;
    print_regions(&data.regions, data.bytes, out)?;
    for identity in &data.identities {
        writeln!(out, "  for model {}", short_hash(identity).escape_debug())?;
    }
    if data.has_base {
        writeln!(out, "  an overlay for the weights that it was made from")?;
    }
    for (key, value) in &data.metadata {
        writeln!(out, "  metadata {}: {}", key.escape_debug(), value.escape_debug())?;
    }
    writeln!(out, "  holds {}", counted(data.keys.len(), "key"))?;
    print_weights(&data.keys, false, out)
}

fn print_regions(regions: &[Region], total: u64, out: &mut dyn Write) -> Result<()> {
    regions
        .iter()
        .try_for_each(|it| Ok(writeln!(out, "    {}  {}", bar(it.bytes, total), it.name)?))
}

/// The largest first, each with a bar that is measured against it.
fn print_weights(weights: &[WeightSummary], with_file: bool, out: &mut dyn Write) -> Result<()> {
    let mut weights = Vec::from_iter(weights);
    weights.sort_by_key(|weight| Reverse(weight.bytes));
    for weight in &weights {
        let (bar, key) =
            (bar(weight.bytes, weights[0].bytes), key_with_names(&weight.key, &weight.names));
        let layout = weight.layout.as_ref().map_or(String::new(), |layout| format!("  {layout}"));
        let file = weight.file.as_ref().filter(|_| with_file);
        let file = file.map_or(String::new(), |file| format!("  in {}", printable(file)));
        writeln!(out, "    {bar}  {key}{layout}{file}")?;
    }
    Ok(())
}

/// `bytes` as a number, and as a bar that `full` would fill.
fn bar(bytes: u64, full: u64) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths =
        (bytes.min(full) as f64 / full.max(1) as f64 * (8 * BAR_WIDTH) as f64).ceil() as usize;
    let bar = "█".repeat(eighths / 8) + PARTS[eighths % 8];
    format!("{:>11} {bar:BAR_WIDTH$}", HumanBytes(bytes).to_string())
}
