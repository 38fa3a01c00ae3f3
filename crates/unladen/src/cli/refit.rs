//! `unladen refit`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueHint;
use unladen::export::{Provenance, Route};
use unladen::llm::Adapter;
use unladen::refit::{self, Refitted};

use crate::cli::adapters::{self, Weighted};
use crate::cli::files::with_advice;
use crate::cli::limits;
use crate::cli::paths;
use crate::cli::progress::Progress;
use crate::cli::text::printable;
use crate::cli::weights::{self, Checking};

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
        let mut refit = match &self.from[..] {
            [Weighted { path, weight: None }] => refit::Refit::new(&self.program, path),
            several => {
                let mix = adapters::mix(several, Adapter::open_with_limits)?;
                refit::Refit::from_adapter(&self.program, mix.context("there is no adapter")?)
            }
        };
        refit = refit.limits(limits::chosen()).unchecked(self.checking.unchecked);
        refit = self.data.iter().fold(refit, refit::Refit::data);
        refit = self.weights.into_iter().fold(refit, refit::Refit::weights);
        let progress = Progress::new("");
        let outcome = refit.on_progress(progress.stage_reporter()).write();
        drop(progress);
        // Advice is found by the type of the cause.
        let refitted = outcome.map_err(|error| match error {
            refit::Error::Files(cause) => with_advice(cause, &[&self.from[0].path], "--data "),
            refit::Error::Checkpoint(cause) => cause.into(),
            refit::Error::Adapter(cause) => cause.into(),
        })?;
        print(refitted, out)
    }
}

fn print(refitted: Refitted, out: &mut impl Write) -> Result<()> {
    match refitted {
        Refitted::Checkpoint { files, provenance, .. } => {
            print_notes(provenance);
            for file in files {
                writeln!(out, "{}", printable(&file.to_string()))?;
            }
        }
        Refitted::Export(report) => weights::print_report(&report, out)?,
        Refitted::Adapter(files) => {
            for file in files {
                writeln!(out, "Wrote the adapter to {}", printable(&file.display().to_string()))?;
            }
        }
    }
    Ok(())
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
