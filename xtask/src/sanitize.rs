//! The tests under AddressSanitizer, and those that use threads under ThreadSanitizer.

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::{cargo, root, run};

/// Runs the tests under the sanitizers, on Linux or macOS.
#[derive(Parser)]
#[command(bin_name = "cargo xtask sanitize")]
pub(crate) struct Options {
    /// By default, each in turn.
    sanitizer: Option<Sanitizer>,
    /// Arguments for `cargo test` that choose other tests.
    #[arg(last = true)]
    tests: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sanitizer {
    /// Finds accesses out of bounds, uses after free and leaks.
    Address,
    /// Finds data races. Needs `rustup component add rust-src`.
    Thread,
}

/// The Python package has no tests in Rust, and would need an interpreter to link.
const ALL: &str = "--workspace --exclude unladen-python --lib --tests";
/// The crates that share memory between threads by hand, and calls on several threads at once.
const THREADED: &str = "-p unladen-threads -p unladen-kernels -p unladen-runtime --lib --tests";

pub(crate) fn sanitize(options: &Options) -> Result<()> {
    let chosen = options.sanitizer.as_ref();
    for sanitizer in chosen.map_or(Sanitizer::value_variants(), std::slice::from_ref) {
        let (name, flags, tests) = match sanitizer {
            Sanitizer::Address => ("address", "", ALL),
            // Locks in a standard library that is not instrumented would look like races.
            Sanitizer::Thread => ("thread", " -Zbuild-std", THREADED),
        };
        // Naming the target keeps the sanitizer out of build scripts and macros.
        let mut test = cargo(&format!("test --locked --no-fail-fast --target host-tuple{flags}"));
        match options.tests.as_slice() {
            [] => test.args(tests.split(' ')),
            chosen => test.args(chosen),
        };
        // A sanitizer reserves terabytes of address space, which a cap on memory would refuse.
        test.args(["--", "--skip", "under_a_cap"]);
        test.env("CARGO_TARGET_DIR", root().join("target/sanitize").join(name));
        // Lets a stable compiler take these flags.
        test.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", format!("-Zsanitizer={name}"));
        run(&mut test).with_context(|| format!("the tests failed under the {name} sanitizer"))?;
    }
    Ok(())
}
