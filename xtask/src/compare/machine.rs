//! The limits of arithmetic and of memory, from `limits.c`.

use std::process::Command;

use anyhow::{Result, ensure};

use super::peers::Peers;
use super::report::Table;
use crate::{capture, root, run};

pub(super) fn measure(peers: &Peers) -> Result<String> {
    let limits = |flags: &[&str]| {
        let binary = peers.path("limits");
        let mut compile = Command::new("cc");
        compile.args(["-O2", "-march=native", "-fopenmp"]).args(flags);
        run(compile.arg(root().join("benches/scripts/limits.c")).arg("-o").arg(&binary))?;
        parse(&capture(Command::new(binary).arg(peers.path("models/smollm2/model.ptd")))?)
    };
    let mut table =
        Table::new(["Threads", "FMA, GFLOP/s", "FMA with AVX2 only", "Reading weights, GB/s"]);
    for ((widest, narrow), threads) in limits(&[])?.iter().zip(limits(&["-mno-avx512f"])?).zip(1..)
    {
        let figures = [widest.gflops, narrow.gflops, widest.bandwidth.max(narrow.bandwidth)];
        table.row(threads, figures.map(|figure| format!("{figure:.0}")));
    }
    Ok(table.to_string())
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
