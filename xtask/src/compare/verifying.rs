//! What verifying checksums costs on our own exports of SmolLM2.

use std::fs;

use anyhow::Result;

use super::llm::{FORMATS, PHASES, SHORT_CONTEXT, download, export};
use super::median;
use super::report::{Table, number, repeated};
use super::timing::Comparison;

pub(super) fn measure(comparison: &Comparison<'_>) -> Result<String> {
    let checkpoint = download(comparison.peers)?;
    let exports = tempfile::tempdir_in(comparison.peers.path(""))?;
    let mut table = Table::new([
        "Export, and its first call",
        "Threads",
        "Time to the first result, over that with `--unchecked`",
        "Time of later calls, likewise",
        "First result, ms: verified / unchecked",
    ]);
    for (flags, format) in FORMATS {
        let folder = exports.path().join(format);
        fs::create_dir(&folder)?;
        export(comparison, &checkpoint, &flags, SHORT_CONTEXT, &folder)?;
        for ((input, _), phase) in PHASES.into_iter().zip(["a prefill", "a step"]) {
            let input = comparison.peers.path("models/smollm2").join(input);
            for threads in &comparison.options.threads {
                let thread_flag = format!("--threads={threads}");
                let round = || {
                    let verified = comparison.bench(&folder, &input, &[&thread_flag])?;
                    let unchecked =
                        comparison.bench(&folder, &input, &[&thread_flag, "--unchecked"])?;
                    Ok([
                        verified.load_ms + verified.first_ms,
                        unchecked.load_ms + unchecked.first_ms,
                        verified.median_ms / unchecked.median_ms,
                    ])
                };
                let repeats = comparison.repeat(|| comparison.medians(round))?;
                let first = |side: usize| number(median(repeats.iter().map(|each| each[side])));
                let cells = [
                    threads.to_string(),
                    repeated(repeats.iter().map(|[verified, unchecked, _]| verified / unchecked)),
                    repeated(repeats.iter().map(|&[_, _, later]| later)),
                    format!("{} / {}", first(0), first(1)),
                ];
                table.row(format!("`{}`, {phase}", flags.join(" ")), cells);
            }
        }
    }
    Ok(table.to_string())
}
