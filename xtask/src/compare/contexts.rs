//! `generate` on SmolLM2 in four bits, after a short prompt and after a long one.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::llm::{Llama, export};
use super::machine::Bandwidth;
use super::median;
use super::report::{Table, number, repeated};
use super::timing::{Comparison, UNLADEN};

/// The tokens of the prompts and of each reply.
const PROMPTS: [usize; 2] = [64, 2048];
const REPLY: usize = 64;
/// What SmolLM2 keeps of a token: keys and values of three heads of 64 floats, in 30 layers.
const CACHE_BYTES_PER_TOKEN: usize = 2 * 3 * 64 * 4 * 30;

/// Tokens per second.
#[derive(Clone, Copy)]
struct Speeds {
    prefill: f64,
    step: f64,
}

pub(super) fn measure(comparison: &Comparison<'_>, llama: &Llama) -> Result<String> {
    let exports = tempfile::tempdir_in(comparison.peers.path(""))?;
    let [plain, with_slots] = ["plain", "slots"].map(|name| exports.path().join(name));
    for (folder, slots) in [(&plain, &[][..]), (&with_slots, &["--lora-rank=16"])] {
        fs::create_dir(folder)?;
        let flags = [&["--quantize=8da4w"], slots].concat();
        export(comparison, &llama.checkpoint, &flags, PROMPTS[1] + 2 * REPLY, folder)?;
    }
    let lengths = lengths_table(comparison, llama, &plain)?;
    Ok(format!("{lengths}\n{}", extras_table(comparison, &plain, &with_slots)?))
}

fn lengths_table(comparison: &Comparison<'_>, llama: &Llama, folder: &Path) -> Result<Table> {
    let weights = folder.join("model.ptd");
    let bandwidth = Bandwidth::new(comparison.peers)?;
    let mut table = Table::new([
        "Tokens in the prompt",
        "Threads",
        "Speed of the prefill",
        "Speed of a step",
        "A step, % of the bandwidth",
        "Prefill, tokens/s: unladen / llama.cpp",
        "Steps/s: unladen / llama.cpp",
    ]);
    for &threads in &comparison.options.threads {
        for prompt in PROMPTS {
            let cache = CACHE_BYTES_PER_TOKEN * (prompt + REPLY / 2);
            let gigabytes = (fs::metadata(&weights)?.len() as f64 + cache as f64) / 1e9;
            let round = || {
                let ours = generate(comparison, folder, prompt, threads, &[])?;
                let share = 100.0 * gigabytes * ours.step / bandwidth.of(&weights, threads)?;
                let time = |flags: String| llama.time("Q4_0", &flags, threads);
                let prefill = 1e3 * prompt as f64 / time(format!("-p {prompt} -n 0 -r 1"))?;
                let step = 1e3 / time(format!("-p 0 -n {REPLY} -d {prompt} -r 1"))?;
                Ok([ours.prefill, prefill, ours.step, step, share])
            };
            let repeats = comparison.repeat(|| comparison.medians(round))?;
            let speed = |at: usize| repeated(repeats.iter().map(|it| it[at] / it[at + 1]));
            let rate = |at: usize| number(median(repeats.iter().map(|it| it[at])));
            let cells = [
                threads.to_string(),
                speed(0),
                speed(2),
                repeated(repeats.iter().map(|it| it[4])),
                format!("{} / {}", rate(0), rate(1)),
                format!("{} / {}", rate(2), rate(3)),
            ];
            table.row(prompt, cells);
        }
    }
    Ok(table)
}

fn extras_table(comparison: &Comparison<'_>, plain: &Path, with_slots: &Path) -> Result<Table> {
    let mut table = Table::new([
        "Threads",
        "Speed of a step with empty slots of rank 16, over a plain one",
        "With `--temperature 1 --top-p 0.9`, likewise",
    ]);
    for &threads in &comparison.options.threads {
        let step = |folder, flags: &[&str]| -> Result<f64> {
            Ok(generate(comparison, folder, PROMPTS[0], threads, flags)?.step)
        };
        let round = || {
            let slots = step(with_slots, &[])?;
            let greedy = step(plain, &[])?;
            let sampled = step(plain, &["--temperature=1", "--top-p=0.9", "--seed=1"])?;
            Ok([slots / greedy, sampled / greedy])
        };
        let repeats = comparison.repeat(|| comparison.medians(round))?;
        table.row(threads, [0, 1].map(|at| repeated(repeats.iter().map(|it| it[at]))));
    }
    Ok(table)
}

fn generate(
    comparison: &Comparison<'_>,
    folder: &Path,
    prompt: usize,
    threads: usize,
    flags: &[&str],
) -> Result<Speeds> {
    let mut command = comparison.benchmark(UNLADEN);
    command
        .arg("generate")
        .arg(folder.join("model.pte"))
        .arg("--data")
        .arg(folder.join("model.ptd"));
    // Each word is a token, and the bias rules out those that end a reply.
    command.args(["--raw", "--prompt", &" one two three four".repeat(prompt / 4)]);
    command.args(["--logit-bias=0=-inf", "--logit-bias=2=-inf"]).args(flags);
    command.args([format!("--max-tokens={REPLY}"), format!("--threads={threads}")]);
    let output = command.output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    let figures = statistics(&messages).with_context(|| format!("generate printed {messages}"))?;
    let [read, prefill, written, step] = figures;
    ensure!([read, written] == [prompt as f64, REPLY as f64], "generate printed {messages}");
    Ok(Speeds { prefill, step })
}

/// The numbers of `Read N tokens at R tokens/s, wrote N at R tokens/s`.
fn statistics(messages: &str) -> Option<[f64; 4]> {
    let line = messages.lines().find(|line| line.starts_with("Read "))?;
    let numbers: Vec<f64> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
    numbers.try_into().ok()
}

#[test]
fn the_line_of_statistics_is_read() {
    let messages = "note\nRead 64 tokens at 1200.5 tokens/s, wrote 8 at 300.0 tokens/s\n";
    assert_eq!(statistics(messages), Some([64.0, 1200.5, 8.0, 300.0]));
    assert_eq!(statistics("error: no such file"), None);
}
