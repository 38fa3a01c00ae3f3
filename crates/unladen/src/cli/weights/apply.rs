//! `unladen apply`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::print_file;

/// Restore a newer data file from an older one and a patch
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen diff v1.ptd v2.ptd --patch v2.patch\n  \
    unladen apply v1.ptd v2.patch --output v2.ptd")]
pub(crate) struct Apply {
    /// The data file that the patch was made from
    base: PathBuf,
    /// What `unladen diff --patch` wrote
    patch: PathBuf,
    /// The data file to write, which may be BASE itself
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

impl Apply {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let Self { base, patch, output } = &self;
        let result = unladen::patch::apply(base, patch, output)
            .with_context(|| format!("cannot apply {} to {}", patch.display(), base.display()))?;
        print_file(output, result.len, out)
    }
}
