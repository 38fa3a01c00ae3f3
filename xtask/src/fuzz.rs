//! Seeds the targets in `fuzz/` from the test cases, and runs them with cargo-fuzz.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::{cargo, root, run};

/// Larger cases are slow to run, and have nothing that the small ones lack.
const MAX_INPUT_BYTES: u64 = 96 << 10;

/// Fuzzes the parsers and the runtime under AddressSanitizer.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz")]
pub(crate) struct Options {
    /// By default, each in turn.
    target: Option<Target>,
    /// How long each target runs.
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Goes on after a finding, to collect more.
    #[arg(long)]
    keep_going: bool,
    /// Runs these inputs once each, instead of making new ones.
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "target")]
    replay: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    /// Opens, prepares and runs programs and XNNPACK blobs.
    Pte,
    /// Reads `.ptd` and safetensors files.
    Ptd,
    /// Imports and exports PyTorch's archives.
    Pt2,
    /// Applies patches.
    Patch,
    /// Compares XNNPACK and portable results on valid graphs.
    Lowering,
}

impl Target {
    /// Its name, the extensions of its seeds, and the most bytes in an input.
    fn row(self) -> (&'static str, &'static [&'static str], u64) {
        match self {
            Self::Pte => ("pte", &["pte"], MAX_INPUT_BYTES),
            Self::Ptd => ("ptd", &["ptd", "safetensors"], 8 << 10),
            Self::Pt2 => ("pt2", &["pt2"], MAX_INPUT_BYTES),
            Self::Patch => ("patch", &["patch"], 8 << 10),
            Self::Lowering => ("lowering", &[], 96),
        }
    }
}

pub(crate) fn fuzz(options: &Options) -> Result<()> {
    let targets = options.target.as_ref().map_or(Target::value_variants(), std::slice::from_ref);
    run(&mut cargo_fuzz("build")).context("this needs `cargo install cargo-fuzz`")?;
    targets.iter().try_for_each(|target| fuzz_one(*target, options))
}

fn fuzz_one(target: Target, options: &Options) -> Result<()> {
    let (name, extensions, max_len) = target.row();
    let mut command = cargo_fuzz("run");
    command.arg(name);
    for input in &options.replay {
        command.arg(std::path::absolute(input)?);
    }
    command.args(["--", "-timeout=30", "-malloc_limit_mb=512"]);
    if !options.replay.is_empty() {
        return run(&mut command);
    }

    let corpus = root().join("fuzz/corpus").join(name);
    fs::create_dir_all(&corpus)?;
    for (index, file) in files_under(&root().join("tests"))?.iter().enumerate() {
        let is_seed = extensions.iter().any(|&it| file.extension() == Some(it.as_ref()));
        if is_seed && file.metadata()?.len() <= max_len {
            fs::copy(file, corpus.join(format!("seed-{index}")))?;
        }
    }

    command.arg(format!("-max_len={max_len}")).arg(format!("-max_total_time={}", options.seconds));
    command.args(["-len_control=0", "-entropic_scale_per_exec_time=1", "-print_final_stats=1"]);
    if options.keep_going {
        command.args(["-fork=1", "-ignore_crashes=1"]);
    }
    let artifacts = root().join("fuzz/artifacts").join(name);
    fs::create_dir_all(&artifacts)?;
    let before = files_under(&artifacts)?.len();
    run(&mut command)?;
    // With `-fork`, the exit status is only that of the last child.
    let new = files_under(&artifacts)?.len() - before;
    ensure!(new == 0, "{new} new findings are in {}", artifacts.display());
    Ok(())
}

/// The build is tuned to be quick to repeat after a fix. It keeps overflow checks.
fn cargo_fuzz(verb: &str) -> Command {
    let flags = "--features libfuzzer --no-trace-compares --codegen-units 64";
    let mut command = cargo(&format!("fuzz {verb} {flags}"));
    command.envs([
        // Lets a stable compiler take the sanitizer's flag.
        ("RUSTC_BOOTSTRAP", "1"),
        ("RUSTFLAGS", "-Cdebuginfo=0"),
        ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1"),
        ("CARGO_PROFILE_RELEASE_LTO", "off"),
        ("CARGO_PROFILE_RELEASE_INCREMENTAL", "true"),
    ]);
    command
}

/// Every file at any depth, sorted.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => files.extend(files_under(&path)?),
            path => files.push(path),
        }
    }
    files.sort();
    Ok(files)
}
