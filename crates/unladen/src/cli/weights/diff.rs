//! `unladen diff`.

use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;
use unladen::weights::{Change, DataDiff, DataFile, Difference};

use super::{Checking, is_program, open_package, print_report};
use crate::cli::limits::source;
use crate::cli::text::{counted, key_with_names, printable};

/// How many differences between programs are printed, where JSON has them all.
const SHOWN: usize = 40;

/// Compare two data files, or two programs; exit with 1 if they differ
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen diff old.ptd new.ptd --output overlay.ptd\n  \
    unladen diff old.ptd new.ptd --patch new.patch\n  \
    unladen diff old.pte new.pte")]
pub(crate) struct Diff {
    /// The older data file or program
    a: PathBuf,
    /// The newer one
    b: PathBuf,
    /// Print the differences as JSON
    #[arg(long)]
    json: bool,
    /// Write the entries that changed as an overlay (.ptd) for A
    #[arg(long, short, value_name = "OVERLAY")]
    output: Option<PathBuf>,
    /// Write a compressed difference, from which `unladen apply` restores B byte for byte
    #[arg(long, value_name = "PATCH", conflicts_with = "output")]
    patch: Option<PathBuf>,
    /// The program (.pte) that says what numbers are in entries without a layout
    #[arg(long)]
    program: Option<PathBuf>,
    #[command(flatten)]
    checking: Checking,
}

/// No failure, but it has the same exit status.
#[derive(Debug)]
pub(crate) struct Different;

impl fmt::Display for Different {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the files differ")
    }
}

impl Diff {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let (are_equal, printed) = match (is_program(&self.a)?, is_program(&self.b)?) {
            (true, true) if self.output.is_some() => {
                bail!(
                    "an overlay is made from two files of weights; for programs, see `unladen refit`"
                )
            }
            (true, true) if self.patch.is_some() => {
                bail!("a patch is made from two files of weights; `unladen split` moves those out")
            }
            (true, true) => {
                let differences = open_package(&self.a, &[])?.diff(&open_package(&self.b, &[])?);
                (differences.is_empty(), self.print_programs(&differences, out))
            }
            (false, false) => {
                let (a, b) = (DataFile::open(source(&self.a))?, DataFile::open(source(&self.b))?);
                let program =
                    self.program.as_ref().map(|path| open_package(path, &[])).transpose()?;
                let diff = a.diff(&b, program.as_ref())?;
                let printed = self.print_data(&diff, out);
                if let Some(path) = &self.output {
                    let report = self.checking.run(|options| diff.write_overlay(path, options))?;
                    print_report(&report, &mut io::stderr())?;
                }
                if let Some(path) = &self.patch {
                    let report = self.checking.run(|options| a.write_patch(&b, path, options))?;
                    print_report(&report, &mut io::stderr())?;
                }
                (diff.entries().is_empty(), printed)
            }
            (a_is_program, _) => {
                let [program, other] =
                    if a_is_program { [&self.a, &self.b] } else { [&self.b, &self.a] };
                // If it is no data file either, what it is says more.
                DataFile::open(source(other))?;
                bail!(
                    "{} is a program and {} is not; compare two of a kind",
                    program.display(),
                    other.display()
                )
            }
        };
        if are_equal { printed } else { Err(anyhow::Error::msg(Different)) }
    }

    fn print_programs(&self, differences: &[Difference], out: &mut dyn Write) -> Result<()> {
        if self.json {
            let object = json!({ "equal": differences.is_empty(), "differences": differences });
            return Ok(writeln!(out, "{object:#}")?);
        }
        for difference in differences.iter().take(SHOWN) {
            writeln!(out, "{}", printable(&difference.to_string()))?;
        }
        let rest = if differences.len() > SHOWN { ", which --json lists in full" } else { "" };
        Ok(writeln!(out, "{}{rest}", counted(differences.len(), "difference"))?)
    }

    fn print_data(&self, diff: &DataDiff<'_>, out: &mut dyn Write) -> Result<()> {
        if self.json {
            let mut object = serde_json::to_value(diff)?;
            object["equal"] = diff.entries().is_empty().into();
            return Ok(writeln!(out, "{object:#}")?);
        }
        for entry in diff.entries() {
            let (verb, detail) = match &entry.change {
                Change::Added { layout, .. } => ("added", layout.clone()),
                Change::Removed { layout, .. } => ("removed", layout.clone()),
                Change::Reshaped { from, to, .. } => ("changed", format!("{from} became {to}")),
                Change::Changed { layout, count, largest_difference: None, .. } => {
                    ("changed", format!("{layout}, {count} of them differ"))
                }
                Change::Changed { layout, count, largest_difference: Some(largest), .. } => (
                    "changed",
                    format!(
                        "{layout}, {} by up to {:?}",
                        counted(*count, "element"),
                        *largest as f32
                    ),
                ),
                other => ("changed", format!("{other:?}")),
            };
            writeln!(out, "{verb:8}{}: {detail}", key_with_names(&entry.key, &entry.names))?;
        }
        Ok(writeln!(out, "{} different, {} equal", diff.entries().len(), diff.unchanged())?)
    }
}
