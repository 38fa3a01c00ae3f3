//! The arguments of every command that runs a program.

use std::num::NonZero;
use std::ops::Deref;

use anyhow::{Result, ensure};
use unladen::backend::OptionValue;
use unladen::llm::Adapter;
use unladen::{Method, Module, Source};

use crate::cli::files::FileArgs;

#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    #[command(flatten)]
    files: FileArgs,
    /// How many threads to run on [default: one for each fast core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// MiB of memory that a method may spend on faster forms of its weights [default: 32]
    #[arg(long, value_name = "N")]
    derived_mib: Option<usize>,
    /// Read the files into private memory, so that changes to them cannot harm the process
    #[arg(long)]
    pub(crate) no_mmap: bool,
    /// Skip verifying the files' checksums, as suits files inside a signed app
    #[arg(long)]
    unchecked: bool,
    /// A backend's option, such as XnnpackBackend.fusion=false; repeat for several
    #[arg(long, value_name = "BACKEND.KEY=VALUE", value_parser = parse_option)]
    option: Vec<(String, String, OptionValue)>,
}

impl ModelArgs {
    pub(crate) fn open(&self) -> Result<Module> {
        ensure!(
            !self.program.join("config.json").exists(),
            "{} is a checkpoint's folder; `unladen export` turns it into a program and its weights",
            self.program.display()
        );
        let mut limits = crate::cli::limits::chosen();
        if let Some(mib) = self.derived_mib {
            limits.derived_bytes = mib.saturating_mul(1 << 20);
        }
        let source = |path| if self.no_mmap { Source::read(path) } else { Source::map(path) };
        let mut builder =
            Module::builder(source(&self.program)).limits(limits).unchecked(self.unchecked);
        for file in &self.data {
            builder = builder.data(source(file));
        }
        for (backend, key, value) in &self.option {
            builder = builder.option(backend, key, value.clone());
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.get());
        }
        let mut module = builder.open()?;
        let open_adapter = if self.no_mmap { Adapter::read } else { Adapter::open_with_limits };
        for overlay in &self.overlay {
            module = match overlay.is_dir() {
                true => module.with_adapter(&open_adapter(overlay, limits)?)?,
                false => module.with_overlay(source(overlay))?,
            };
        }
        Ok(module)
    }

    pub(crate) fn prepare(&self, module: &Module, method: &str) -> Result<Method> {
        module.method(method).map_err(|error| self.with_advice(error))
    }
}

impl Deref for ModelArgs {
    type Target = FileArgs;

    fn deref(&self) -> &FileArgs {
        &self.files
    }
}

fn parse_option(text: &str) -> Result<(String, String, OptionValue), String> {
    let parts =
        text.split_once('=').and_then(|(name, value)| Some((name.rsplit_once('.')?, value)));
    let ((backend, key), value) = parts.ok_or("expected BACKEND.KEY=VALUE")?;
    let registry = unladen::stock_registry();
    let known = [registry.backend_ids(), vec![unladen_runtime::internal::INTERPRETER]].concat();
    if !known.contains(&backend) {
        return Err(format!("BACKEND must be one of {}", known.join(", ")));
    }
    let typed =
        value.parse().map(OptionValue::Bool).or_else(|_| value.parse().map(OptionValue::Int));
    Ok((backend.into(), key.into(), typed.unwrap_or_else(|_| value.into())))
}
