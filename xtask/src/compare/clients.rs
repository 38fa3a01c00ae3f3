//! Clients of `unladen serve`, on one adapter and on eight.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::llm::{self, Llama, SHORT_CONTEXT};
use super::median;
use super::report::{Table, number, repeated};
use super::timing::{Comparison, UNLADEN};
use crate::capture;

const CLIENTS: usize = 8;
const PROMPT_TOKENS: usize = 16;
const REPLY_TOKENS: usize = 128;

/// What `serve_clients.py` prints. All but the first are tokens per second.
#[derive(Deserialize)]
struct Served {
    start_ms: f64,
    one_client: f64,
    eight_adapters: f64,
    one_adapter: f64,
}

pub(super) fn measure(comparison: &Comparison<'_>) -> Result<String> {
    let llama = Llama::locate(comparison.peers)?;
    let export = tempfile::tempdir_in(comparison.peers.path(""))?;
    let flags = ["--quantize", "8da4w", "--lora-rank", "8"];
    llm::export(comparison, &llama.checkpoint, &flags, SHORT_CONTEXT, export.path())?;

    let mut table = Table::new([
        "Threads",
        "Eight clients on eight adapters, over one client",
        "Over eight on one adapter",
        "Over llama.cpp's eight with none",
        "Tokens/s: eight adapters / one client / one adapter / llama.cpp",
        "Start with 1,000 adapters, ms",
    ]);
    for &threads in &comparison.options.threads {
        let round = || {
            let ours = serve(comparison, &llama.checkpoint, export.path(), threads)?;
            let theirs = llama.batched(CLIENTS, PROMPT_TOKENS, REPLY_TOKENS, threads)?;
            let theirs = theirs.unwrap_or(f64::NAN);
            Ok([ours.eight_adapters, ours.one_client, ours.one_adapter, theirs, ours.start_ms])
        };
        let repeats = comparison.repeat(|| comparison.medians(round))?;
        let middle = |at: usize| median(repeats.iter().map(|each| each[at]));
        let if_measured = |at, text| if middle(at).is_nan() { "not measured".into() } else { text };
        let ratio = |at| if_measured(at, repeated(repeats.iter().map(|each| each[0] / each[at])));
        let rates = [0, 1, 2, 3].map(|at| if_measured(at, number(middle(at)))).join(" / ");
        table.row(threads, [ratio(1), ratio(2), ratio(3), rates, number(middle(4))]);
    }
    Ok(table.to_string())
}

fn serve(
    comparison: &Comparison<'_>,
    checkpoint: &Path,
    export: &Path,
    threads: usize,
) -> Result<Served> {
    let mut script = comparison.peers.python("benches/scripts/serve_clients.py")?;
    script.arg(export).arg("--config").arg(checkpoint.join("config.json"));
    script.arg("--unladen").arg(comparison.binaries.join(UNLADEN));
    script.arg(format!("--threads={threads}"));
    script.arg(format!("--prompt-tokens={PROMPT_TOKENS}"));
    script.arg(format!("--reply-tokens={REPLY_TOKENS}"));
    Ok(serde_json::from_str(&capture(&mut script)?)?)
}
