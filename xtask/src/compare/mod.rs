//! Times unladen beside its peers, and writes the figures into `docs/performance.md`.

mod chart;
mod clients;
mod contexts;
mod llm;
mod machine;
mod peers;
mod report;
mod serving;
mod timing;
mod verifying;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::peers::Peers;
use self::report::Page;
use self::timing::Comparison;
use crate::{cargo, root, run};

/// Times unladen beside ExecuTorch, ONNX Runtime, OpenVINO and llama.cpp, and updates docs/performance.md.
#[derive(Parser)]
#[command(bin_name = "cargo xtask compare")]
pub(crate) struct Options {
    /// What to measure. The other parts of the page keep their figures.
    #[arg(default_values = ["machine", "apps", "models", "zoo", "llm", "contexts", "clients", "serving", "verifying"])]
    parts: Vec<Part>,
    /// Where the peers and the models are kept between runs: about 12 GB.
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir().join("unladen-peers"))]
    peers: PathBuf,
    /// The thread counts.
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    /// How many comparisons are made in a row. The page shows each one's ratio.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// The fresh processes of each runtime in one comparison. The first one fills the disk cache of
    /// ExecuTorch, so its cached load needs three or more.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Installs the peers and writes the models, but measures nothing.
    #[arg(long)]
    install_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The limits of arithmetic and of memory, and how near we come to them.
    Machine,
    /// Eight pretrained models that we export, beside every peer.
    Apps,
    /// Eleven workloads of eight real models, beside every peer that runs them.
    Models,
    /// Small versions of public architectures, beside ExecuTorch.
    Zoo,
    /// Our own exports of SmolLM2, beside llama.cpp.
    Llm,
    /// Generating after short and long prompts, beside llama.cpp and the bandwidth.
    Contexts,
    /// Clients of the server on eight adapters, beside llama.cpp once `llm` has installed that.
    Clients,
    /// Changing lengths, two callers of one method, and a model at rest.
    Serving,
    /// The cost of checksums, on our own exports of SmolLM2.
    Verifying,
}

pub(crate) fn compare(options: &Options) -> Result<()> {
    let peers = Peers::install(&options.peers)?;
    let wants = |part| options.parts.contains(&part);
    let needs_models =
        [Part::Machine, Part::Models, Part::Llm, Part::Verifying].into_iter().any(wants);
    let models = if needs_models { peers.models()? } else { Vec::new() };
    let zoo = if wants(Part::Zoo) { peers.zoo()? } else { Vec::new() };
    let needs_llama = wants(Part::Llm) || wants(Part::Contexts);
    let llama = needs_llama.then(|| llm::Llama::install(&peers)).transpose()?;
    let lengths = wants(Part::Serving).then(|| peers.varying_lengths()).transpose()?;
    if options.install_only {
        return Ok(());
    }

    let comparison = Comparison { peers: &peers, binaries: &build()?, options };
    let page = Page::new(options)?;
    if wants(Part::Machine) {
        page.replace("machine", &machine::measure(&comparison)?)?;
    }
    if wants(Part::Apps) {
        let apps = peers.apps(&comparison.binaries.join(timing::UNLADEN))?;
        page.replace("apps", &report::apps(&comparison.run(&apps, &["--onnx-peers"])?))?;
    }
    if wants(Part::Models) {
        let results = comparison
            .run(&models, &["--onnx-peers", "--packed-cache", "--variant=--derived-mib 0"])?;
        page.replace("models", &report::models(&results))?;
        page.write_chart(&chart::draw(&results))?;
    }
    if wants(Part::Zoo) {
        page.replace("zoo", &report::zoo(&comparison.run(&zoo, &["--runs", "100"])?))?;
    }
    if let Some(llama) = llama.as_ref().filter(|_| wants(Part::Llm)) {
        page.replace("llm", &llama.compare(&comparison)?)?;
    }
    if let Some(llama) = llama.as_ref().filter(|_| wants(Part::Contexts)) {
        page.replace("contexts", &contexts::measure(&comparison, llama)?)?;
    }
    if wants(Part::Clients) {
        page.replace("clients", &clients::measure(&comparison)?)?;
    }
    if let Some(model) = lengths {
        page.replace("serving", &serving::measure(&comparison, &model)?)?;
    }
    if wants(Part::Verifying) {
        page.replace("verifying", &verifying::measure(&comparison)?)?;
    }
    Ok(())
}

/// Builds the command and the benchmarks, and gives their folder.
fn build() -> Result<PathBuf> {
    let target = root().join("target");
    let build =
        "build --release -p unladen -p unladen-benches --bin unladen --bin products --bin serving";
    run(cargo(build).arg("--target-dir").arg(&target))?;
    Ok(target.join("release"))
}

/// The middle value, or the mean of the middle two.
fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        len => values[(len - 1) / 2].midpoint(values[len / 2]),
    }
}
