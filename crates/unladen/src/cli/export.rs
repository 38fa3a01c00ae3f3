//! `unladen export`

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueHint;
use unladen::export::graph::Model;
use unladen::export::{
    self, ExecutorPartitioner, Formats, Route, WeightFormat, XnnPartitioner, pt2,
};

use crate::cli::checkpoint::CheckpointArgs;
use crate::cli::drift::Reference;
use crate::cli::formats::{self, Quantize};
use crate::cli::paths;
use crate::cli::progress::Progress;
use crate::cli::text::one_line;

const WEIGHT_CACHE_NOTE: &str = "note: ExecuTorch's XNNPACK weight cache, which is on by default \
    on phones, takes equal keys for equal bytes; turn it off wherever these weights are swapped";

/// Turn a .pt2 archive or a Hugging Face checkpoint into a program and weight files
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen export model.pt2 --output model.pte --weights model.ptd\n  \
    unladen export encode=a.pt2 decode=b.pt2 --output model.pte --weights model.ptd\n  \
    unladen export model.pt2 --output model.pte --weights 'head.*=head.ptd' --weights body.ptd\n  \
    unladen export HuggingFaceTB/SmolLM2-135M-Instruct --output smol.pte --weights smol.ptd")]
pub(crate) struct Export {
    /// A .pt2 archive, and the method that it becomes [default method: forward]; or a checkpoint's
    /// folder or name
    #[arg(required = true, value_name = "[METHOD=]SOURCE", value_parser = paths::parser(parse_source))]
    #[arg(value_hint = ValueHint::AnyPath)]
    sources: Vec<Source>,
    /// The program to write (.pte)
    #[arg(long, short, value_name = "PROGRAM")]
    output: PathBuf,
    /// A data file (.ptd) to write the parameters that match GLOB to, or all the rest; repeat for
    /// several. With none, the program is self-contained
    #[arg(long, value_name = "[GLOB=]FILE", value_parser = paths::parser(paths::route), value_hint = ValueHint::FilePath)]
    weights: Vec<Route>,
    /// What runs the graph
    #[arg(long, value_enum, default_value_t = Backend::Xnn)]
    backend: Backend,
    /// Find weights by name, so that `unladen refit` can write others that fit
    #[arg(long)]
    swappable: bool,
    /// The largest size of a dynamic dimension that has no bound of its own
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    max_dim: Option<u32>,
    /// Quantize the weights of linear layers, convolutions and embeddings, or those that match
    /// GLOB; repeat for several. FORMAT is 8da4w (four bits), 8da8w (eight) or none. A language
    /// model's head and v_proj keep eight bits unless a GLOB names them
    #[arg(long, value_name = "[GLOB=]FORMAT", value_parser = formats::parse)]
    quantize: Vec<Quantize>,
    /// How to store the weights of linear layers, convolutions and embeddings, if they are not
    /// quantized
    #[arg(long, value_enum)]
    dtype: Option<Dtype>,
    /// Sample inputs for the first method, on which to report how far --quantize or --dtype moves
    /// its outputs; repeat for several calls
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Take a .pt2's weights even if they do not match their checksums
    #[arg(long)]
    unchecked: bool,
    #[command(flatten)]
    checkpoint: CheckpointArgs,
}

#[derive(Clone)]
struct Source {
    method: String,
    path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Backend {
    /// XNNPACK graphs, and portable operators for what they cannot express
    Xnn,
    /// Portable operators only
    Portable,
    /// Portable operators in a nested program
    Executor,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dtype {
    /// No narrower than the graph has them (the default)
    F32,
    /// Half the size, with three to four digits; layers still compute in f32
    F16,
    /// Half the size, with the range of f32 and two to three digits
    Bf16,
}

impl Export {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let formats = formats::chosen(&self.quantize, self.unquantized_format())?;
        if formats.is_none() && !self.input.is_empty() {
            crate::cli::wrong_usage(
                "--input measures what --quantize or --dtype changes; give one",
            );
        }
        let mut export = self.read_sources(formats)?;
        // This comes first, so that a wrong sample leaves no file behind.
        let reference = match &self.input[..] {
            [] => None,
            samples => Some(Reference::of(&export, &self.sources[0].method, samples)?),
        };
        export = self.input.iter().fold(export, export::Export::protect);
        export = match self.backend {
            Backend::Xnn => export.partitioner(XnnPartitioner::default()),
            Backend::Executor => export.partitioner(ExecutorPartitioner::default()),
            Backend::Portable => export,
        };
        export = self.sources.iter().fold(export, |export, source| export.protect(&source.path));
        export = self.weights.into_iter().fold(export, export::Export::weights);
        let progress = Progress::new("Writing weights");
        let report = export
            .swappable(self.swappable)
            .on_progress(progress.reporter())
            .write(&self.output)?;
        drop(progress);

        if (self.swappable || self.checkpoint.has_slots()) && self.backend == Backend::Xnn {
            writeln!(std::io::stderr(), "{WEIGHT_CACHE_NOTE}")?;
        }
        for line in report.to_string().lines() {
            writeln!(out, "{}", one_line(line))?;
        }
        reference.map_or(Ok(()), |reference| reference.compare(&report, out))
    }

    fn read_sources(&self, formats: Option<Formats>) -> Result<export::Export> {
        let sources = self.distinct_sources();
        if let Some(Source { method, path }) =
            sources.iter().find(|it| self.checkpoint.covers(&it.path))
        {
            if sources.len() > 1 || method != "forward" {
                crate::cli::wrong_usage(
                    "a checkpoint must be the only source, and takes no METHOD=",
                );
            }
            return self.checkpoint.to_export(path, formats, &self.weights);
        }
        let options = pt2::Options::default().max_dim(self.max_dim).unchecked(self.unchecked);
        let import = |source: &Source| {
            pt2::import(crate::cli::limits::source(&source.path), &source.method, &options)
        };
        let model: Model = sources.iter().map(import).collect::<Result<_, _>>()?;
        if self.checkpoint.are_given() {
            crate::cli::wrong_usage(
                "--context, --half-cache and --adapter are for checkpoints, not .pt2",
            );
        }
        let export = formats.into_iter().fold(export::Export::new(model), export::Export::compress);
        Ok(self.checkpoint.add_slots(export))
    }

    fn unquantized_format(&self) -> Option<WeightFormat> {
        match self.dtype? {
            Dtype::F32 => None,
            Dtype::F16 => Some(WeightFormat::Float16),
            Dtype::Bf16 => Some(WeightFormat::BFloat16),
        }
    }

    fn distinct_sources(&self) -> &[Source] {
        for (position, Source { method, .. }) in self.sources.iter().enumerate() {
            if self.sources[..position].iter().any(|earlier| earlier.method == *method) {
                crate::cli::wrong_usage(format!(
                    "two sources are both the method `{method}`; name each, as in encode=a.pt2 decode=b.pt2"
                ));
            }
        }
        &self.sources
    }
}

/// A path may hold a `=` too, as `runs/lr=0.1/model.pt2` does.
fn parse_source(text: &OsStr) -> Result<Source, &'static str> {
    let is_method =
        |name: &str| !name.contains(std::path::is_separator) && !Path::new(text).exists();
    match paths::split_name(text).filter(|(name, _)| is_method(name)).unwrap_or(("forward", text)) {
        ("", _) => Err("the method's name before `=` is empty"),
        (_, path) if path.is_empty() => Err("the source is missing"),
        (method, path) => Ok(Source { method: method.into(), path: path.into() }),
    }
}
