//! Runs `compare.py`, and keeps what each repeat measured.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::Deserialize;

use super::peers::Peers;
use super::{Options, median};
use crate::capture;

pub(super) const EXECUTORCH: &str = "executorch";
pub(super) const CACHED: &str = "executorch+cache";
pub(super) const ONNX_RUNTIME: &str = "onnxruntime";
pub(super) const OPENVINO: &str = "openvino";
pub(super) const UNLADEN: &str = "unladen";
pub(super) const NO_COPIES: &str = "unladen --derived-mib 0";

/// What `bench --json` prints.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Figures {
    pub(super) load_ms: f64,
    pub(super) first_ms: f64,
    pub(super) median_ms: f64,
    pub(super) private_mib: f64,
}

type ByRuntime = BTreeMap<String, Figures>;

/// The repeats of one workload.
#[derive(Default)]
pub(super) struct Workload(pub(super) Vec<ByRuntime>);

impl Workload {
    /// The median over the repeats, if `runtime` runs this workload.
    pub(super) fn figure(&self, runtime: &str, pick: fn(&Figures) -> f64) -> Option<f64> {
        let figures = self.0.iter().map(|repeat| repeat.get(runtime).map(pick));
        figures.collect::<Option<Vec<_>>>().map(median)
    }

    /// How many times as fast as ExecuTorch `runtime` was in each repeat.
    pub(super) fn speeds(&self, runtime: &str) -> Vec<f64> {
        let speed = |repeat: &ByRuntime| {
            Some(repeat.get(EXECUTORCH)?.median_ms / repeat.get(runtime)?.median_ms)
        };
        self.0.iter().filter_map(speed).collect()
    }

    /// How many times as fast as that repeat's fastest peer we were, in each repeat.
    pub(super) fn leads(&self) -> Vec<f64> {
        let lead = |repeat: &ByRuntime| {
            let peers = [EXECUTORCH, CACHED, ONNX_RUNTIME, OPENVINO].map(|peer| repeat.get(peer));
            let best = peers.into_iter().flatten().map(|it| it.median_ms).min_by(f64::total_cmp);
            Some(best? / repeat.get(UNLADEN)?.median_ms)
        };
        self.0.iter().filter_map(lead).collect()
    }

    pub(super) fn speed(&self, runtime: &str) -> f64 {
        median(self.speeds(runtime))
    }
}

/// All workloads on one thread count.
pub(super) struct Results {
    pub(super) threads: usize,
    pub(super) workloads: BTreeMap<String, Workload>,
}

impl Results {
    /// The geometric mean of the workloads' speeds.
    pub(super) fn mean_speed(&self, runtime: &str) -> f64 {
        self.mean(|workload| workload.speed(runtime))
    }

    /// The same for their leads over the fastest peer.
    pub(super) fn mean_lead(&self) -> f64 {
        self.mean(|workload| median(workload.leads()))
    }

    fn mean(&self, ratio: impl Fn(&Workload) -> f64) -> f64 {
        let logarithms = self.workloads.values().map(|workload| ratio(workload).ln());
        (logarithms.sum::<f64>() / self.workloads.len() as f64).exp()
    }

    pub(super) fn label(&self) -> String {
        format!("{} thread{}", self.threads, if self.threads == 1 { "" } else { "s" })
    }
}

pub(super) struct Comparison<'a> {
    pub(super) peers: &'a Peers,
    /// Holds the command and the benchmarks.
    pub(super) binaries: &'a Path,
    pub(super) options: &'a Options,
}

impl Comparison<'_> {
    /// One result of `measure` for each repeat.
    pub(super) fn repeat<T>(&self, mut measure: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        (0..self.options.repeats).map(|_| measure()).collect()
    }

    /// One result of `measure` for each round of a repeat.
    pub(super) fn rounds<T>(&self, mut measure: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        (0..self.options.rounds).map(|_| measure()).collect()
    }

    /// The median of each figure over the rounds, in each of which `measure` gives them all.
    pub(super) fn medians<const N: usize>(
        &self,
        measure: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[f64; N]> {
        let rounds = self.rounds(measure)?;
        Ok(std::array::from_fn(|at| median(rounds.iter().map(|round| round[at]))))
    }

    /// One of the programs in `benches/src/bin`.
    pub(super) fn benchmark(&self, name: &str) -> Command {
        Command::new(self.binaries.join(name))
    }

    /// The milliseconds of our call on `input`, for the `model.pte` and `model.ptd` in `folder`.
    pub(super) fn time(&self, folder: &Path, input: &Path, flags: &[&str]) -> Result<f64> {
        Ok(self.bench(folder, input, flags)?.median_ms)
    }

    /// All figures of the same.
    pub(super) fn bench(&self, folder: &Path, input: &Path, flags: &[&str]) -> Result<Figures> {
        let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.join(name));
        let mut bench = self.benchmark(UNLADEN);
        bench.args(["bench", "--json", "--runs=15"]).args(flags);
        bench.arg(program).arg("--data").arg(data).arg("--input").arg(input);
        Ok(serde_json::from_str(&capture(&mut bench)?)?)
    }

    pub(super) fn run(&self, cases: &[PathBuf], flags: &[&str]) -> Result<Vec<Results>> {
        let Options { threads, repeats, rounds, .. } = self.options;
        let on = |&threads: &usize| {
            let mut workloads = BTreeMap::<String, Workload>::new();
            for repeat in 1..=*repeats {
                eprintln!(
                    "{} cases, --threads {threads}, repeat {repeat} of {repeats}",
                    cases.len()
                );
                let mut command = self.peers.python("benches/scripts/compare.py")?;
                command.arg("--json").arg("--unladen").arg(self.binaries.join(UNLADEN));
                command.args(flags).args(cases);
                command.args([format!("--threads={threads}"), format!("--rounds={rounds}")]);
                let measured: BTreeMap<String, ByRuntime> =
                    serde_json::from_str(&capture(&mut command)?)?;
                for (name, figures) in measured {
                    workloads.entry(name).or_default().0.push(figures);
                }
            }
            Ok(Results { threads, workloads })
        };
        threads.iter().map(on).collect()
    }
}
