//! `unladen split`, `merge` and `share`.

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueHint;
use clap_lex::OsStrExt;
use indicatif::HumanBytes;
use unladen::Source;
use unladen::weights::{Route, share};

use super::{Checking, open_files, open_package, print_report};
use crate::cli::files::FileArgs;
use crate::cli::paths;

/// Move the weights out of a finished program, wherever they lie
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen split whole.pte --output model.pte --weights model.ptd\n  \
    unladen split model.pte --data model.ptd --output two.pte --weights 'head.*=head.ptd' --weights body.ptd")]
pub(crate) struct Split {
    #[command(flatten)]
    files: FileArgs,
    /// The program to write (.pte)
    #[arg(long, short, value_name = "PROGRAM")]
    output: PathBuf,
    /// A data file (.ptd) to write the weights whose names or keys match GLOB to, or all the rest;
    /// repeat for several
    #[arg(long, required = true, value_name = "[GLOB=]FILE", value_parser = paths::parser(paths::route), value_hint = ValueHint::FilePath)]
    weights: Vec<Route>,
    #[command(flatten)]
    checking: Checking,
}

impl Split {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let package = open_files(&self.files, self.checking.unchecked)?;
        let report =
            self.checking.run(|options| package.split(&self.output, self.weights, options));
        print_report(&report.map_err(|error| self.files.with_advice(error))?, out)
    }
}

/// Put a program and its weights into one file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  unladen merge model.pte --data model.ptd --output whole.pte")]
pub(crate) struct Merge {
    #[command(flatten)]
    files: FileArgs,
    /// The program to write (.pte)
    #[arg(long, short, value_name = "PROGRAM")]
    output: PathBuf,
    #[command(flatten)]
    checking: Checking,
}

impl Merge {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let package = open_files(&self.files, self.checking.unchecked)?;
        let report = self.checking.run(|options| package.merge(&self.output, options));
        print_report(&report.map_err(|error| self.files.with_advice(error))?, out)
    }
}

/// Store once the weights that several models have in common
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen share --model chat=a.pte,a.ptd --model code=b.pte,b.ptd --common out/common.ptd --output out\n  \
    unladen run out/chat.pte --data out/common.ptd --data out/chat.ptd --input input.safetensors")]
pub(crate) struct Share {
    /// A model: the name for its new files, its program, and its data files; repeat for each
    #[arg(long, required = true, value_name = "NAME=PROGRAM[,FILE]...", value_parser = paths::parser(parse_model))]
    model: Vec<NamedModel>,
    /// The data file (.ptd) for the weights that two or more models have
    #[arg(long, value_name = "FILE")]
    common: PathBuf,
    /// The folder for each model's NAME.pte and NAME.ptd
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    checking: Checking,
}

#[derive(Clone)]
struct NamedModel {
    name: String,
    program: PathBuf,
    data: Vec<PathBuf>,
}

fn parse_model(text: &OsStr) -> Result<NamedModel, &'static str> {
    let parts = paths::split_name(text).filter(|(_, files)| !files.split(",").any(OsStr::is_empty));
    let (name, files) = parts.ok_or("expected NAME=PROGRAM[,FILE]...")?;
    let mut files = files.split(",").map(PathBuf::from);
    Ok(NamedModel {
        name: name.into(),
        program: files.next().unwrap_or_default(),
        data: files.collect(),
    })
}

impl Share {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let packages = self.model.iter().map(|model| {
            open_package(Source::map(&model.program).lenient(self.checking.unchecked), &model.data)
        });
        let packages = packages.collect::<Result<Vec<_>>>()?;
        let models =
            Vec::from_iter(self.model.iter().map(|model| model.name.as_str()).zip(&packages));
        let report =
            self.checking.run(|options| share(&models, &self.common, &self.output, options));
        let programs = Vec::from_iter(self.model.iter().map(|model| model.program.as_path()));
        let flag = "it as in --model NAME=PROGRAM,";
        let report =
            report.map_err(|error| crate::cli::files::with_advice(error, &programs, flag))?;
        print_report(&report, out)?;

        let (before, after) =
            (report.input_bytes, report.files.iter().map(|file| file.bytes).sum());
        let saving = before.saturating_sub(after);
        let percent = 100.0 * saving as f64 / before as f64;
        let [before, after, saving] = [before, after, saving].map(HumanBytes);
        Ok(writeln!(out, "{before} became {after}, which saves {saving} ({percent:.0}%)")?)
    }
}
