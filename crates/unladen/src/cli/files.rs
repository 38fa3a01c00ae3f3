//! The arguments that name a program and its weights.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use unladen::Error;

use crate::cli::text::one_line;

#[derive(clap::Args)]
pub(crate) struct FileArgs {
    /// The program (.pte)
    pub(crate) program: PathBuf,
    /// A data file (.ptd or .safetensors) to read weights from; repeat for several
    #[arg(long, value_name = "FILE")]
    pub(crate) data: Vec<PathBuf>,
    /// A data file whose weights replace those under the same keys, or a PEFT adapter's folder; of
    /// several, the last wins
    #[arg(long, value_name = "FILE")]
    pub(crate) overlay: Vec<PathBuf>,
}

impl FileArgs {
    /// Every file that is read.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.program].into_iter().chain(&self.data).chain(&self.overlay)
    }

    /// Points out the files beside the program that have missing keys.
    pub(crate) fn with_advice(&self, error: Error) -> anyhow::Error {
        with_advice(error, &[&self.program], "--data ")
    }

    /// A line for each file beside the program that has some of the `missing` keys.
    pub(crate) fn advice(&self, missing: &[String]) -> String {
        advice(missing, &[&self.program], "--data ")
    }
}

/// Points out the files beside `programs` that have missing keys. `flag` is how to name one.
pub(crate) fn with_advice(error: Error, programs: &[&Path], flag: &str) -> anyhow::Error {
    match advice(error.missing().map_or(&[], |missing| &missing.keys), programs, flag).as_str() {
        "" => error.into(),
        advice => anyhow!("{error}{advice}"),
    }
}

fn advice(missing: &[String], programs: &[&Path], flag: &str) -> String {
    let advice = |file: PathBuf| {
        let map = unladen::data::open(crate::cli::limits::source(&file)).ok()?;
        let found = missing.iter().filter(|key| map.get(key).is_some()).count();
        let file = one_line(&file.to_string_lossy());
        (found > 0).then(|| format!("\n  {file} has {found} of these keys: add {flag}{file}"))
    };
    if missing.is_empty() {
        return String::new();
    }
    let files = BTreeSet::from_iter(programs.iter().flat_map(|it| weight_files_beside(it)));
    files.into_iter().filter_map(advice).collect()
}

fn weight_files_beside(program: &Path) -> Vec<PathBuf> {
    let folder = program.parent().unwrap_or(program);
    let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| folder.join(entry.file_name())).collect();
    files.retain(|file| file.extension().is_some_and(|end| end == "ptd" || end == "safetensors"));
    files
}
