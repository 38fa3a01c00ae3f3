//! Changing lengths, two callers of one method, and a model at rest.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::report::{Table, repeated};
use super::timing::Comparison;
use crate::capture;

/// What the benchmark `serving` prints.
#[derive(Deserialize)]
struct Serving {
    cycling_over_sorted: f64,
    two_callers_over_one: f64,
    idle_cpu_ms: f64,
}

pub(super) fn measure(comparison: &Comparison<'_>, model: &Path) -> Result<String> {
    let mut table = Table::new([
        "Threads",
        "Time of cycling lengths over sorted ones",
        "Throughput of two callers over one",
        "CPU time in a second at rest, ms",
    ]);
    for threads in &comparison.options.threads {
        let mut serving = comparison.benchmark("serving");
        serving.args([model.join("model.pte"), model.join("model.ptd")]).arg(threads.to_string());
        let mut round = || {
            let found: Serving = serde_json::from_str(&capture(&mut serving)?)?;
            Ok([found.cycling_over_sorted, found.two_callers_over_one, found.idle_cpu_ms])
        };
        let repeats = comparison.repeat(|| comparison.medians(&mut round))?;
        table.row(threads, [0, 1, 2].map(|at| repeated(repeats.iter().map(|each| each[at]))));
    }
    Ok(table.to_string())
}
