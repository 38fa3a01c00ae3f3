//! What each further adapter of one foundation costs: time to open, memory, and time to switch to.
//!
//! It reads `/proc`, and so runs only on Linux.

use std::path::{Path, PathBuf};
use std::{fs, iter};

use anyhow::{Context, Result};
use clap::Parser;
use unladen::Module;
use unladen::llm::{Adapter, LanguageModel};
use unladen_benches::timed;

const ADAPTERS: usize = 32;
const FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];
const PROMPT: [u32; 4] = [1, 2, 3, 4];

#[derive(Parser)]
struct Arguments {
    /// A program that was exported with --lora-rank
    program: PathBuf,
    /// Its weights
    data: PathBuf,
    /// A PEFT folder, which is copied so that no two adapters share a page
    adapter: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { program, data, adapter } = Arguments::parse();
    let copies: Vec<_> =
        iter::repeat_with(|| copy(&adapter)).take(ADAPTERS).collect::<Result<_>>()?;
    let foundation = LanguageModel::new(&*Module::builder(program).data(data).open()?)?;
    let mut session = foundation.session();
    session.logits(&PROMPT)?;

    let (before, mut opening, mut switching) = (resident_mib()?, Vec::new(), Vec::new());
    let open = |folder: &tempfile::TempDir| {
        record(&mut opening, || Ok(foundation.with_adapter(&Adapter::open(folder)?)?))
    };
    let models: Vec<_> = copies.iter().map(open).collect::<Result<_>>()?;
    let (mut first_call, mut second_call) = (Vec::new(), Vec::new());
    for model in &models {
        record(&mut switching, || Ok(session.switch(model)?))?;
        for times in [&mut first_call, &mut second_call] {
            session.clear();
            record(times, || Ok(session.logits(&PROMPT).map(drop)?))?;
        }
    }
    let each = (resident_mib()? - before) / ADAPTERS as f64;
    let own = fs::metadata(adapter.join(FILES[1]))?.len() as f64 / f64::from(1 << 20);
    println!("{ADAPTERS} adapters of {own:.2} MiB; each adds {each:.2} MiB of resident memory");
    let steps = [
        ("open", opening),
        ("switch", switching),
        ("first call", first_call),
        ("second call", second_call),
    ];
    for (step, mut times) in steps {
        times.sort_by(f64::total_cmp);
        println!(
            "{step:>12}: median {:.3} ms, longest {:.3} ms",
            times[ADAPTERS / 2],
            times[ADAPTERS - 1]
        );
    }
    Ok(())
}

fn copy(adapter: &Path) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    for file in FILES {
        fs::copy(adapter.join(file), folder.path().join(file)).context(file)?;
    }
    Ok(folder)
}

/// Runs `work`, and adds its milliseconds to `times`.
fn record<T>(times: &mut Vec<f64>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (milliseconds, result) = timed(work);
    times.push(milliseconds);
    result
}

/// Mapped pages count as well as private ones.
fn resident_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
