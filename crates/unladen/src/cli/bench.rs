//! `unladen bench`.

use std::io::Write;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use unladen::backend::Profile;
use unladen::data::internal::Outputs;

use crate::cli::model::ModelArgs;
use crate::cli::{inputs, profile};

/// Time the loading and the calls of a method
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    unladen bench model.pte --data model.ptd --input x.npy --runs 100 --json\n  \
    unladen bench model.pte --data model.ptd --input x.npy --threads 2 --profile")]
pub(crate) struct Bench {
    #[command(flatten)]
    model: ModelArgs,
    /// The method to call
    #[arg(long, value_name = "NAME", default_value = "forward")]
    method: String,
    /// The inputs of every call, as for `run`
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// How many calls to time after the first
    #[arg(long, value_name = "N", default_value = "20")]
    runs: NonZero<usize>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Make as many calls again, and list the time of each operator and delegate node
    #[arg(long)]
    profile: bool,
    /// Write the steps of the profiled calls as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Bench {
    pub(crate) fn execute(self, out: &mut dyn Write) -> Result<()> {
        let memory_before = private_mib();
        let start = Instant::now();
        let module = self.model.open()?;
        let method = self.model.prepare(&module, &self.method)?;
        let mut session = module.session();
        let load_ms = milliseconds_since(start);

        let inputs = inputs::read(self.input.as_deref(), method.signature())?;
        let mut call = || {
            let start = Instant::now();
            session.run(&self.method, &inputs).map(|_| milliseconds_since(start))
        };
        let first_ms = inputs::blame(self.input.as_deref(), call())?;
        let times = (0..self.runs.get()).map(|_| call()).collect::<Result<Vec<_>, _>>()?;
        let median_ms = profile::median(times);
        let private_mib = private_mib().zip(memory_before).map(|(after, before)| after - before);

        let recorded = Profile::default();
        if self.profile || self.trace.is_some() {
            for _ in 0..self.runs.get() {
                session.run_profiled(&self.method, &inputs, &recorded)?;
            }
        }
        let events = recorded.into_events();
        if let Some(path) = &self.trace {
            let mut files = Outputs::new(self.model.files().chain(&self.input));
            let trace = profile::trace(&events).to_string();
            let written = files.create(path)?.write_all(trace.as_bytes());
            written.with_context(|| format!("cannot write {}", path.display()))?;
            files.commit()?;
        }
        let rows = self.profile.then(|| profile::rows(&events, self.runs.get()));

        if self.json {
            let mut figures = json!({
                "load_ms": load_ms,
                "first_ms": first_ms,
                "median_ms": median_ms,
                "private_mib": private_mib,
            });
            if let Some(rows) = rows {
                figures["profile"] = rows.iter().map(profile::Row::to_json).collect();
            }
            return Ok(writeln!(out, "{figures}")?);
        }
        writeln!(out, "load            {load_ms:10.3} ms")?;
        writeln!(out, "first call      {first_ms:10.3} ms")?;
        writeln!(out, "median of {:<6}{median_ms:10.3} ms", self.runs)?;
        if let Some(private_mib) = private_mib {
            writeln!(out, "private memory  {private_mib:10.3} MiB")?;
        }
        rows.map_or(Ok(()), |rows| profile::print(&rows, out))
    }
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Anonymous resident memory, which only Linux reports.
fn private_mib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}
