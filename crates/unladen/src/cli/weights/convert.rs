//! `unladen convert`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use unladen::weights;

use super::{Checking, open_package, print_report};

/// Convert weights between .ptd and safetensors
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen convert model.ptd model.safetensors --program model.pte\n  \
    unladen convert checkpoint/model.safetensors.index.json model.ptd")]
pub(crate) struct Convert {
    /// A .ptd, a safetensors file, a sharded checkpoint's index, or a folder with a checkpoint
    input: PathBuf,
    /// A name that ends in .ptd, in .safetensors or, for shards, in .safetensors.index.json
    output: PathBuf,
    /// The program (.pte) that gives entries the layouts that they lack
    #[arg(long)]
    program: Option<PathBuf>,
    /// The most MiB that one shard of a sharded output holds
    #[arg(long, value_name = "N", default_value_t = weights::Convert::SHARD_BYTES >> 20)]
    shard_mib: u64,
    #[command(flatten)]
    checking: Checking,
}

impl Convert {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let program = self.program.map(|program| open_package(&program, &[])).transpose()?;
        let convert = weights::Convert::new(self.input)
            .limits(crate::cli::limits::chosen())
            .shard_bytes(self.shard_mib.saturating_mul(1 << 20));
        let convert = program.iter().fold(convert, weights::Convert::program);
        print_report(&self.checking.run(|options| convert.write(&self.output, options))?, out)
    }
}
