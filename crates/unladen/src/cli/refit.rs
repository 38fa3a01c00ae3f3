//! `unladen refit`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use unladen::data::MergedMap;
use unladen::data::internal::{Routes, Shards};
use unladen::export::{self, Provenance, Route, pt2};
use unladen::llm::{Adapter, Checkpoint};
use unladen::weights::DataFile;
use unladen::{Module, Program, Source};

use crate::adapters::{self, Weighted};
use crate::checkpoint::is_adapter;
use crate::files::with_advice;
use crate::limits;
use crate::paths;
use crate::progress::Progress;
use crate::text::printable;
use crate::weights::{self, Checking};

/// Write retrained weights as files that fit a program which has already shipped
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen refit model.pte --from retrained.safetensors --weights retrained.ptd\n  \
    unladen refit model.pte --from head.safetensors --weights 'head.*=overlay.ptd'\n  \
    unladen refit smol.pte --from adapters/pirate --weights pirate.ptd\n  \
    unladen refit shipped.pte --from new.pte --data new.ptd --weights update.ptd")]
pub(crate) struct Refit {
    /// The program (.pte), which is not changed
    program: PathBuf,
    /// The new weights: a .pt2 archive, a state_dict as safetensors (a file, an index of shards or
    /// their folder), a PEFT adapter's folder, or a newer export (.pte) of the same model. Repeat
    /// to mix several adapters, each as PEFT_DIR[:WEIGHT]
    #[arg(long, required = true, value_name = "SOURCE", value_parser = adapters::parser(), value_hint = ValueHint::AnyPath)]
    from: Vec<Weighted>,
    /// A data file that supplies whatever the source lacks: the newer export's own, or else a
    /// present one; repeat for several
    #[arg(long, value_name = "FILE")]
    data: Vec<PathBuf>,
    /// A data file (.ptd) to write the parameters that match GLOB to, or all the rest; repeat for
    /// several
    #[arg(long, required = true, value_name = "[GLOB=]FILE", value_parser = paths::parser(paths::route), value_hint = ValueHint::FilePath)]
    weights: Vec<Route>,
    #[command(flatten)]
    checking: Checking,
}

impl Refit {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let from = match &self.from[..] {
            [Weighted { path, weight: None }] if !is_adapter(path) => path.clone(),
            _ => return self.write_adapter(out),
        };
        ensure!(
            !from.ends_with("adapter_model.safetensors"),
            "{} needs the config beside it; give --from its folder",
            from.display()
        );
        if !from.is_dir() && weights::is_program(&from)? {
            let shipped = weights::open_package(&self.program, &[])?;
            let newer = weights::open_package(&from, &self.data)?;
            let report = self.checking.run(|options| shipped.refit(&newer, self.weights, options));
            let report = report.map_err(|error| with_advice(error, &[&from], "--data "))?;
            return weights::print_report(&report, out);
        }
        let program = Program::open(limits::source(&self.program))?;
        let data = self.data.iter().map(|path| DataFile::open(limits::source(path)));
        let data = data.collect::<Result<Vec<_>, _>>()?;
        let refit = open_source(&program, &from)?.unchecked(self.checking.unchecked);
        let refit = refit.data_map(Arc::new(MergedMap::new(data.iter().map(DataFile::map))?));
        let refit = self.data.iter().chain([&self.program]).fold(refit, export::Refit::protect);
        let refit = self.weights.into_iter().fold(refit, export::Refit::weights);
        let provenance = refit.provenance()?;
        let progress = Progress::new("Writing weights");
        let files = refit.on_progress(progress.reporter()).write()?;
        drop(progress);
        print_notes(provenance);
        Ok(files.iter().try_for_each(|file| writeln!(out, "{}", printable(&file.to_string())))?)
    }

    /// Writes a PEFT adapter as files that fill the program's slots.
    fn write_adapter(self, out: &mut impl Write) -> Result<()> {
        let builder = Module::builder(&self.program).limits(limits::chosen()).threads(1);
        let builder = builder.unchecked(self.checking.unchecked);
        let module = self.data.iter().fold(builder, |builder, file| builder.data(file)).open()?;
        let adapter = adapters::mix(&self.from, Adapter::open_with_limits)?;
        let adapter = adapter.context("there is no adapter to write")?;
        adapter.write(&module, self.weights.clone())?;
        for file in Routes::new(self.weights)?.files() {
            writeln!(out, "Wrote the adapter to {}", printable(&file.display().to_string()))?;
        }
        Ok(())
    }
}

fn open_source(program: &Program, source: &Path) -> Result<export::Refit> {
    if !source.is_dir() && pt2::is_archive(&Source::map(source).open()?.bytes) {
        return Ok(export::Refit::from_file(program, limits::source(source))?);
    }
    let has_config = program.description().is_some_and(|it| !it.computation.config.is_empty());
    let config = config_of(source).filter(|config| has_config && config.exists());
    let Some(config) = config else { return open_tensors(program, source) };
    let named = Checkpoint::named_weights(&config, &limits::chosen())?.filter(|_| source.is_dir());
    let refit = open_tensors(program, named.as_deref().unwrap_or(source))?;
    Ok(refit.config(Checkpoint::computation(&config, &limits::chosen())?))
}

/// Where the config would be, if `source` is a checkpoint's folder or its weights.
fn config_of(source: &Path) -> Option<PathBuf> {
    if source.is_dir() {
        return Some(source.join("config.json"));
    }
    let is_checkpoint =
        [Shards::SINGLE_FILE, Shards::INDEX_FILE].iter().any(|it| source.ends_with(it));
    is_checkpoint.then(|| source.with_file_name("config.json"))
}

fn open_tensors(program: &Program, source: &Path) -> Result<export::Refit> {
    let (path, files) = DataFile::open_checkpoint(source, limits::chosen())?;
    let tensors = MergedMap::new(files.iter().map(DataFile::map))?;
    Ok(export::Refit::from_map(program, &tensors)?.protect(path))
}

/// A misnamed tensor shows in both lists, and nowhere else.
fn print_notes(Provenance { from_data, mut ignored, .. }: Provenance) {
    const SHOWN: usize = 12;
    // Every batch norm has this counter, which only training reads.
    ignored.retain(|name| !name.ends_with("num_batches_tracked"));
    for (what, names) in [("taken from --data", from_data), ("ignored in the checkpoint", ignored)]
    {
        let shown = names[..names.len().min(SHOWN)].join(", ");
        match names.len() {
            0 => {}
            1..=SHOWN => weights::remark("note", &format!("{what}: {shown}")),
            all => weights::remark("note", &format!("{what}: {shown} and {} more", all - SHOWN)),
        }
    }
}
