//! `unladen check`.

use std::io::Write;

use anyhow::{Result, bail};
use serde_json::json;
use unladen::weights::{self, Problem};

use super::{open_files, with_progress};
use crate::cli::files::FileArgs;
use crate::cli::text::{counted, printable};

/// How many keys without a hash are named for each file, where JSON has them all.
const SHOWN: usize = 20;

/// Find what is missing, mismatched or damaged in a program and its weights, without running it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen check model.pte --data model.ptd\n  \
    unladen check model.pte --data model.ptd --overlay update.ptd --json")]
pub(crate) struct Check {
    #[command(flatten)]
    files: FileArgs,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let package =
            open_files(&self.files, false).inspect_err(|error| self.print_refusal(error, out))?;
        let check = with_progress(|options| package.check(&options));
        let printed = self.print(&check, out);
        let Some(first) = check.problems.first() else { return printed };

        let missing = check.problems.iter().filter_map(|problem| match problem {
            Problem::MissingKey { key, .. } => Some(key.clone()),
            _ => None,
        });
        let advice = self.files.advice(&Vec::from_iter(missing));
        let others = match check.problems.len() - 1 {
            0 => String::new(),
            others => format!(", and {}", counted(others, "more problem")),
        };
        bail!("{} failed the check: {first}{others}{advice}", self.files.program.display())
    }

    fn print(&self, check: &weights::Check, out: &mut dyn Write) -> Result<()> {
        if self.json {
            let mut object = serde_json::to_value(check)?;
            object["ok"] = check.problems.is_empty().into();
            return Ok(writeln!(out, "{object:#}")?);
        }
        for problem in &check.problems {
            writeln!(out, "{}", printable(&problem.to_string()))?;
        }
        for entries in check.unhashed.chunk_by(|a, b| a.file == b.file) {
            let (file, count) = (printable(&entries[0].file), counted(entries.len(), "key"));
            writeln!(out, "{file} has no hash for {count}, so damage there goes unnoticed:")?;
            for entry in entries.iter().take(SHOWN) {
                writeln!(out, "  {}", entry.key.escape_debug())?;
            }
            if entries.len() > SHOWN {
                writeln!(out, "  and {} more, which --json lists", entries.len() - SHOWN)?;
            }
        }
        let verdict = if check.problems.is_empty() { "ok" } else { "failed" };
        let (problems, verified) =
            (counted(check.problems.len(), "problem"), counted(check.verified, "checksum"));
        Ok(writeln!(out, "{verdict}: {problems}, {verified} verified")?)
    }

    /// A script gets its object even for a file that cannot be opened.
    fn print_refusal(&self, error: &anyhow::Error, out: &mut dyn Write) {
        if self.json {
            let problems = [json!({ "kind": "unopened", "message": format!("{error:#}") })];
            let object = json!({ "ok": false, "problems": problems, "warnings": [], "verified": 0, "unhashed": [] });
            // The error that is on its way out matters more than one in printing it.
            let _ = writeln!(out, "{object:#}");
        }
    }
}
