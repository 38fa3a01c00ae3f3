//! The limits of arithmetic and of memory, from `limits.c`, and how near we come to them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::median;
use super::peers::Peers;
use super::report::{Table, number, repeated};
use super::timing::Comparison;
use crate::{capture, root, run};

/// What one round measures, close together in time.
struct Round {
    /// By thread count, with the widest vectors and with those of AVX2.
    widest: Vec<Limits>,
    narrow: Vec<Limits>,
    /// The weights of SmolLM2 over the time of a step, in GB/s, by thread count.
    decoding: Vec<f64>,
    /// GFLOP/s by instruction set and shape.
    products: BTreeMap<String, BTreeMap<String, f64>>,
}

pub(super) fn measure(comparison: &Comparison<'_>) -> Result<String> {
    let peers = comparison.peers;
    let programs =
        [compile(peers, "limits", &[])?, compile(peers, "limits-avx2", &["-mno-avx512f"])?];
    let repeats =
        comparison.repeat(|| comparison.rounds(|| Round::measure(comparison, &programs)))?;
    Ok(format!("{}\n{}", limits_table(&repeats), products_table(&repeats)))
}

/// Finds how fast a file can be read.
pub(super) struct Bandwidth(PathBuf);

impl Bandwidth {
    pub(super) fn new(peers: &Peers) -> Result<Self> {
        compile(peers, "limits", &[]).map(Self)
    }

    /// In GB/s.
    pub(super) fn of(&self, file: &Path, threads: usize) -> Result<f64> {
        let all = parse(&capture(Command::new(&self.0).arg(file))?)?;
        Ok(all[threads.clamp(1, all.len()) - 1].bandwidth)
    }
}

fn compile(peers: &Peers, name: &str, flags: &[&str]) -> Result<PathBuf> {
    let mut compile = Command::new("cc");
    compile.args(["-O2", "-march=native", "-fopenmp"]).args(flags);
    run(compile.arg(root().join("benches/scripts/limits.c")).arg("-o").arg(peers.path(name)))?;
    Ok(peers.path(name))
}

impl Round {
    fn measure(comparison: &Comparison<'_>, [widest, narrow]: &[PathBuf; 2]) -> Result<Self> {
        let model = comparison.peers.path("models/smollm2");
        let (weights, step) = (model.join("model.ptd"), model.join("in1.safetensors"));
        let limits = |program: &Path| parse(&capture(Command::new(program).arg(&weights))?);
        let (widest, megabytes) = (limits(widest)?, fs::metadata(&weights)?.len() as f64 / 1e6);
        let decode = |threads| {
            Ok(megabytes / comparison.time(&model, &step, &[&format!("--threads={threads}")])?)
        };
        Ok(Self {
            decoding: (1..=widest.len()).map(decode).collect::<Result<_>>()?,
            widest,
            narrow: limits(narrow)?,
            products: serde_json::from_str(&capture(&mut comparison.benchmark("products"))?)?,
        })
    }
}

/// A cell with each repeat's median of `figure`.
fn of_each(repeats: &[Vec<Round>], figure: impl Fn(&Round) -> f64) -> String {
    repeated(repeats.iter().map(|rounds| median(rounds.iter().map(&figure))))
}

fn limits_table(repeats: &[Vec<Round>]) -> Table {
    let mut table = Table::new([
        "Threads",
        "FMA, GFLOP/s",
        "FMA with AVX2 only",
        "Reading weights, GB/s",
        "A SmolLM2 step, % of that",
    ]);
    for at in 0..repeats[0][0].widest.len() {
        let limit =
            |pick: &dyn Fn(&Round) -> f64| number(median(repeats.iter().flatten().map(pick)));
        let share = |round: &Round| 100.0 * round.decoding[at] / round.widest[at].bandwidth;
        let cells = [
            limit(&|round| round.widest[at].gflops),
            limit(&|round| round.narrow[at].gflops),
            limit(&|round| round.widest[at].bandwidth),
            of_each(repeats, share),
        ];
        table.row(at + 1, cells);
    }
    table
}

fn products_table(repeats: &[Vec<Round>]) -> Table {
    let sets = &repeats[0][0].products;
    let shapes = sets.values().take(1).flat_map(BTreeMap::keys).cloned();
    let heading = "A product of M × K × N on one thread, % of the FMA limit".to_owned();
    let mut table = Table::new([heading].into_iter().chain(shapes));
    for (set, rates) in sets {
        let share = |round: &Round, shape: &str| {
            let limits = if set == "avx2" { &round.narrow } else { &round.widest };
            100.0 * round.products[set][shape] / limits[0].gflops
        };
        let cell = |shape: &String| of_each(repeats, |round| share(round, shape));
        table.row(format!("`{set}`"), rates.keys().map(cell));
    }
    table
}

#[derive(Debug, PartialEq)]
struct Limits {
    gflops: f64,
    /// The best of the ways in which a mapped file is read.
    bandwidth: f64,
}

/// The limits on one thread, on two, and so on.
fn parse(output: &str) -> Result<Vec<Limits>> {
    let mut all = Vec::<Limits>::new();
    for line in output.lines() {
        let mut words = line.rsplit(' ');
        match (words.next(), words.next(), all.last_mut()) {
            (Some("GFLOP/s"), Some(rate), _) => {
                all.push(Limits { gflops: rate.parse()?, bandwidth: 0.0 })
            }
            (Some("GB/s"), Some(rate), Some(last)) => {
                last.bandwidth = last.bandwidth.max(rate.parse()?)
            }
            _ => {}
        }
    }
    ensure!(!all.is_empty(), "limits.c printed no rate:\n{output}");
    Ok(all)
}

#[test]
fn the_best_bandwidth_of_each_thread_count_is_kept() {
    let output = "1 thread(s): 9.5 GFLOP/s\n  first pass: 3 ms\n  1 stream(s): 2 ms, 30.0 GB/s\n  \
                  2 stream(s): 3 ms, 20.0 GB/s\n2 thread(s): 19.0 GFLOP/s\n  1 stream(s): 1 ms, 41.0 GB/s";
    let expected =
        [(9.5, 30.0), (19.0, 41.0)].map(|(gflops, bandwidth)| Limits { gflops, bandwidth });
    assert_eq!(parse(output).unwrap(), expected);
}
