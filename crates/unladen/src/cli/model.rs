//! The arguments that name a program and its weights, for every command that runs one.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use unladen::backend::OptionValue;
use unladen::{Error, Limits, Method, Module};

#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    /// The program (.pte)
    pub(crate) program: PathBuf,
    /// A file of weights (.ptd or .safetensors); repeat for several
    #[arg(long, value_name = "FILE")]
    pub(crate) data: Vec<PathBuf>,
    /// A file whose weights replace those under the same keys; of several, the last wins
    #[arg(long, value_name = "FILE")]
    pub(crate) overlay: Vec<PathBuf>,
    /// How many threads to run on [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Memory that a method may spend on faster forms of its weights
    #[arg(long, value_name = "N", default_value_t = Limits::default().derived_bytes >> 20)]
    derived_mib: usize,
    /// A backend's option, such as XnnpackBackend.fusion=false
    #[arg(long, value_name = "BACKEND.KEY=VALUE", value_parser = parse_option)]
    option: Vec<(String, String, OptionValue)>,
}

impl ModelArgs {
    pub(crate) fn open(&self) -> Result<Module> {
        let mut limits = Limits::default();
        limits.derived_bytes = self.derived_mib.saturating_mul(1 << 20);
        let mut builder = Module::builder(&self.program).limits(limits);
        for file in &self.data {
            builder = builder.data(file);
        }
        for (backend, key, value) in &self.option {
            builder = builder.option(backend, key, value.clone());
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.get());
        }
        let module = builder.open()?;
        Ok(self.overlay.iter().try_fold(module, |module, file| module.with_overlay(file))?)
    }

    pub(crate) fn prepare(&self, module: &Module, method: &str) -> Result<Method> {
        module.method(method).map_err(|error| self.with_advice(error))
    }

    /// Every file that is read.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.program].into_iter().chain(&self.data).chain(&self.overlay)
    }

    /// Points out the files beside the program that have missing keys.
    pub(crate) fn with_advice(&self, error: Error) -> anyhow::Error {
        let keys = error.missing().map_or(&[][..], |missing| &missing.keys);
        let advice = |file: PathBuf| {
            let map = unladen::data::open(&file).ok()?;
            let found = keys.iter().filter(|key| map.get(key).is_some()).count();
            let file = file.display();
            (found > 0).then(|| format!("\n  {file} has {found} of these keys: add --data {file}"))
        };
        if keys.is_empty() {
            return error.into();
        }
        let advice: String =
            weight_files_beside(&self.program).into_iter().filter_map(advice).collect();
        anyhow!("{error}{advice}")
    }
}

fn weight_files_beside(program: &Path) -> Vec<PathBuf> {
    let folder = program.parent().unwrap_or(program);
    let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| folder.join(entry.file_name())).collect();
    files.retain(|file| file.extension().is_some_and(|end| end == "ptd" || end == "safetensors"));
    files.sort();
    files
}

fn parse_option(text: &str) -> Result<(String, String, OptionValue), &'static str> {
    let parts =
        text.split_once('=').and_then(|(name, value)| Some((name.rsplit_once('.')?, value)));
    let ((backend, key), value) = parts.ok_or("expected BACKEND.KEY=VALUE")?;
    let typed =
        value.parse().map(OptionValue::Bool).or_else(|_| value.parse().map(OptionValue::Int));
    Ok((backend.into(), key.into(), typed.unwrap_or_else(|_| value.into())))
}
