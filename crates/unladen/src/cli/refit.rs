//! `unladen refit`

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use unladen::Program;
use unladen::data::MergedMap;
use unladen::export::{self, Route};

use crate::progress::Progress;
use crate::text::printable;
use crate::weights::{self, Checking};

/// Write retrained weights as files that fit a program which has already shipped
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen refit model.pte --from retrained.safetensors --weights retrained.ptd\n  \
    unladen refit model.pte --from head.safetensors --weights 'head.*=overlay.ptd'\n  \
    unladen refit shipped.pte --from new.pte --data new.ptd --weights update.ptd")]
pub(crate) struct Refit {
    /// The program (.pte), which is not changed
    program: PathBuf,
    /// The new weights: a .pt2 archive, a state_dict as safetensors, a PEFT adapter's folder, or a
    /// newer export (.pte) of the same model
    #[arg(long, value_name = "SOURCE")]
    from: PathBuf,
    /// A data file that supplies whatever the source lacks: the newer export's own, or else a
    /// present one
    #[arg(long, value_name = "FILE")]
    data: Vec<PathBuf>,
    /// A data file (.ptd) for the parameters that match GLOB, or for all the rest
    #[arg(long, required = true, value_name = "[GLOB=]FILE")]
    weights: Vec<Route>,
    #[command(flatten)]
    checking: Checking,
}

impl Refit {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        if self.from.is_dir() {
            return crate::checkpoint::refit(
                &self.program,
                &self.data,
                &self.from,
                self.weights,
                out,
            );
        }
        if weights::is_program(&self.from)? {
            let shipped = weights::open_package(&self.program, &[])?;
            let newer = weights::open_package(&self.from, &self.data)?;
            let report = self.checking.run(|options| shipped.refit(&newer, self.weights, options));
            return weights::print_report(&report?, out);
        }
        let program = Program::open(&self.program)?;
        let data = self.data.iter().map(unladen::data::open).collect::<Result<Vec<_>, _>>()?;
        let refit = export::Refit::from_file(&program, &self.from)?;
        let refit = refit.data(Arc::new(MergedMap::new(data)?)).protect(&self.program);
        let refit = self.weights.into_iter().fold(refit, export::Refit::weights);
        let progress = Progress::new("Writing weights");
        let files = refit.on_progress(progress.reporter()).write()?;
        drop(progress);
        Ok(files.iter().try_for_each(|file| writeln!(out, "{}", printable(&file.to_string())))?)
    }
}
