//! Repository tasks, run as `cargo xtask TASK`.

mod arm;
mod builds;
mod capi;
mod codegen;
mod compare;
mod fuzz;
mod install;
mod layering;
mod mca;
mod package;
mod sanitize;
mod web;
mod workspace;

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

const USAGE: &str = "\
usage: cargo xtask TASK

  codegen          regenerate the flatbuffer bindings from schema/
  codegen --check  fail if the committed bindings differ from what schema/ gives
  capi DIR         write the C library, its header and its build files (see --help)
  web DIR          write the npm package (see --help)
  layering         check which crates depend on which
  e2e              run the end-to-end separation tests
  arm [NAME]...    run the kernel tests and the corpus for aarch64, under QEMU
  mca [--write]    estimate the speed of the hot NEON loops with llvm-mca (see --help)
  fuzz [TARGET]    fuzz the parsers and the runtime (see --help)
  sanitize         run the tests under AddressSanitizer and ThreadSanitizer (see --help)
  compare          time unladen beside its peers, and update docs/performance.md (see --help)
  features         lint each crate alone: with no features, with each, and with all
  msrv             type-check on the minimum version of Rust (see --help)
  targets          type-check for Arm, Windows, macOS, iOS and Android (see --help)
  package          package the published crates, and build each from its package
  package --check  only check their metadata and their lists of files
  install          install from Git and from the packages, and try each binary (see --help)
  ci               rustfmt, clippy, rustdoc, cargo-deny, layering and both --check tasks";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let result = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["codegen"] => codegen::write(),
        ["codegen", "--check"] => codegen::check(),
        ["capi", ..] => capi::Capi::parse_from(&args).write(),
        ["web", ..] => web::Web::parse_from(&args).write(),
        ["layering"] => layering::check(),
        ["e2e"] => run(&mut cargo("test -p unladen-tests --test e2e"))
            .and_then(|()| run(&mut cargo("test -p unladen-tests --test library separation::"))),
        ["arm", ref filters @ ..] => arm::test(filters),
        ["mca", ..] => mca::estimate(&mca::Options::parse_from(&args)),
        ["fuzz", ..] => fuzz::fuzz(&fuzz::Options::parse_from(&args)),
        ["sanitize", ..] => sanitize::sanitize(&sanitize::Options::parse_from(&args)),
        ["compare", ..] => compare::compare(&compare::Options::parse_from(&args)),
        ["features"] => builds::features(),
        ["msrv", ..] => builds::Msrv::parse_from(&args).check(),
        ["targets", ..] => builds::Targets::parse_from(&args).check(),
        ["package"] => package::check().and_then(|()| package::verify()),
        ["package", "--check"] => package::check(),
        ["install", ..] => install::Install::parse_from(&args).check(),
        ["ci"] => ci(),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Every static check, the quickest first.
fn ci() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    codegen::check()?;
    layering::check()?;
    package::check()?;
    // `advisories` is left out: it needs a network, and its verdict changes without a commit.
    run(&mut cargo("deny --workspace check licenses bans sources"))?;
    run(&mut cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings"))?;
    // A workspace build turns every feature on, which would hide a broken run-only build.
    run(&mut cargo("clippy --locked -p unladen --no-default-features -- -D warnings"))?;
    run(cargo("doc --locked --workspace --lib --no-deps --all-features")
        .args(["--exclude", "unladen-capi", "--exclude", "unladen-python"])
        .args(["--exclude", "unladen-web"])
        .env("RUSTDOCFLAGS", "-D warnings"))
}

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// A Cargo command in the workspace's root. `args` is split at spaces.
fn cargo(args: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).args(args.split(' '));
    command
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Runs `command` with its output on ours.
fn run(command: &mut Command) -> Result<()> {
    let line = describe(command);
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

/// Runs `command` and returns what it printed.
fn capture(command: &mut Command) -> Result<String> {
    let line = describe(command);
    let output = command.output().with_context(|| format!("cannot start `{line}`"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    ensure!(output.status.success(), "`{line}` failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}
