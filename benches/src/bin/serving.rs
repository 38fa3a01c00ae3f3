//! What a server asks of a text encoder: changing lengths, concurrent callers, and rest.
//!
//! It reads `/proc`, and so runs only on Linux.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::Parser;
use unladen::{Method, Module, TensorView};
use unladen_benches::{median, timed};

const LONGEST: usize = 128;
/// How often each length is called in one pass.
const CYCLES: usize = 4;
/// The two sides of a ratio take this many turns.
const TURNS: usize = 7;

#[derive(Parser)]
struct Arguments {
    /// A program that takes token ids and a mask, of any length up to 128
    program: PathBuf,
    /// Its weights
    data: PathBuf,
    /// The threads of each call
    threads: usize,
}

fn main() -> Result<()> {
    let Arguments { program, data, threads } = Arguments::parse();
    let method = &Module::builder(program).data(data).threads(threads).open()?.method("forward")?;

    let cycling = Vec::from_iter((0..CYCLES).flat_map(|_| (16..=LONGEST).step_by(16)));
    let mut sorted = cycling.clone();
    sorted.sort_unstable();
    let cycling_over_sorted = ratio(|| encode(method, &cycling), || encode(method, &sorted))?;

    let caller = || encode(method, &[LONGEST; 8]);
    let two_callers = || {
        thread::scope(|scope| {
            let other = scope.spawn(caller);
            caller().and(other.join().ok().context("a caller panicked")?)
        })
    };
    let two_callers_over_one = 2.0 * ratio(caller, two_callers)?;

    let figures = serde_json::json!({
        "cycling_over_sorted": cycling_over_sorted,
        "two_callers_over_one": two_callers_over_one,
        "idle_cpu_ms": idle_cpu_ms()?,
    });
    println!("{figures}");
    Ok(())
}

fn encode(method: &Method, lengths: &[usize]) -> Result<()> {
    let (ids, mask) = (Vec::from_iter((1000_i64..).take(LONGEST)), [1_i64; LONGEST]);
    for &len in lengths {
        method.run([
            TensorView::new(&ids[..len], [1, len])?,
            TensorView::new(&mask[..len], [1, len])?,
        ])?;
    }
    Ok(())
}

/// The time of `first` over that of `second`, after both have run once.
fn ratio(first: impl Fn() -> Result<()>, second: impl Fn() -> Result<()>) -> Result<f64> {
    let turn = |_| {
        let ((first, one), (second, other)) = (timed(&first), timed(&second));
        one.and(other).map(|()| first / second)
    };
    let turns = (0..=TURNS).map(turn).collect::<Result<Vec<_>>>()?;
    Ok(median(turns[1..].to_vec()))
}

/// What all other threads use in a second that starts just after a call.
fn idle_cpu_ms() -> Result<f64> {
    let used = || {
        let mut nanoseconds = 0;
        for task in fs::read_dir("/proc/self/task")? {
            let task = task?;
            if task.file_name() != *std::process::id().to_string() {
                let times = fs::read_to_string(task.path().join("schedstat"))?;
                nanoseconds += times.split(' ').next().unwrap_or_default().parse::<u64>()?;
            }
        }
        anyhow::Ok(nanoseconds as f64 / 1e6)
    };
    thread::sleep(Duration::from_millis(10));
    let before = used()?;
    thread::sleep(Duration::from_secs(1));
    Ok(used()? - before)
}
