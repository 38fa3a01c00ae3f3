//! The `unladen` command. It is part of the library so that the Python package can carry it.

mod adapters;
mod advice;
mod bench;
mod calls;
mod checkpoint;
mod completions;
mod drift;
mod export;
mod files;
mod formats;
mod generate;
#[cfg(test)]
mod help_tests;
mod inputs;
mod inspect;
mod language;
mod limits;
mod logging;
mod model;
mod npy;
mod paths;
mod profile;
mod progress;
mod refit;
mod run;
mod serve;
#[cfg_attr(windows, path = "signals_windows.rs")]
mod signals;
mod text;
mod weights;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use clap::{Parser, Subcommand};

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;

/// Run, export and inspect ExecuTorch programs whose weights live in separate files.
#[derive(Parser)]
#[command(name = "unladen", version)]
#[command(after_help = "Examples:\n  \
    unladen export model.pt2 --output model.pte --weights model.ptd\n  \
    unladen run model.pte --data model.ptd --input x.npy\n\n\
    A program (.pte) says what to compute, and data files (.ptd) hold its weights.\n\
    --data names one to read, and --weights one to write.\n\n\
    Exit status: 0 done, 1 refused or failed (for diff, different), 2 wrong usage.\n\
    Set RUST_LOG=debug to see what is opened and prepared, and how long it takes.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    limits: limits::LimitArgs,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Inspect(inspect::Inspect),
    Check(weights::Check),
    Export(export::Export),
    Refit(refit::Refit),
    Split(weights::Split),
    Merge(weights::Merge),
    Share(weights::Share),
    Convert(weights::Convert),
    Diff(weights::Diff),
    Apply(weights::Apply),
    Generate(Box<generate::Generate>),
    Serve(Box<serve::Serve>),
    Completions(completions::Completions),
}

/// Runs the command, and gives its exit status. The first of the `arguments` is its own name.
///
/// This takes over the process: it handles signals, and exits on wrong usage.
pub fn main(arguments: &[OsString]) -> u8 {
    let Cli { command, limits } = parse(arguments);
    limits.choose();
    logging::start();
    if let Err(error) = signals::watch() {
        tracing::warn!("cannot watch for signals: {error}");
    }
    // Each mapped file stays open, and the usual soft limit is as low as 256.
    let _ = rlimit::increase_nofile_limit(u64::MAX);

    let out = &mut text::Inert(io::BufWriter::new(io::stdout()));
    let outcome = match command {
        Command::Run(run) => run.execute(out),
        Command::Bench(bench) => bench.execute(out),
        Command::Inspect(inspect) => inspect.execute(out),
        Command::Check(check) => check.execute(out),
        Command::Export(export) => export.execute(out),
        Command::Refit(refit) => refit.execute(out),
        Command::Split(split) => split.execute(out),
        Command::Merge(merge) => merge.execute(out),
        Command::Share(share) => share.execute(out),
        Command::Convert(convert) => convert.execute(out),
        Command::Diff(diff) => diff.execute(out),
        Command::Apply(apply) => apply.execute(out),
        Command::Generate(generate) if io::stdout().is_terminal() => generate.execute(out),
        // A program that reads the reply gets it exactly.
        Command::Generate(generate) => generate.execute(&mut out.0),
        Command::Serve(serve) => serve.execute(out),
        Command::Completions(completions) => completions.execute(out),
    };
    let flushed = out.flush();
    signals::give_way();
    match outcome.and_then(|()| Ok(flushed?)) {
        Ok(()) => SUCCESS,
        Err(error) if error.is::<weights::Different>() => FAILURE,
        Err(error) if is_closed_pipe(&error) => SUCCESS,
        Err(error) => {
            // With standard error closed too, the exit status is all that is left to say it.
            let _ = writeln!(io::stderr(), "error: {}", text::printable(&format!("{error:#}")));
            if let Some(advice) = advice::for_error(&error) {
                let _ = writeln!(io::stderr(), "  {}", text::printable(&advice));
            }
            FAILURE
        }
    }
}

/// clap quotes a wrong argument as it is, and a shell's glob may have made it of a file's name.
fn parse(arguments: &[OsString]) -> Cli {
    Cli::try_parse_from(arguments).unwrap_or_else(|error| {
        let mut arguments = arguments.iter().map(|it| it.to_string_lossy());
        if error.use_stderr() && arguments.any(|it| text::one_line(&it) != it) {
            let _ = write!(io::stderr(), "{}", text::printable(&error.to_string()));
            std::process::exit(error.exit_code());
        }
        error.exit()
    })
}

/// A reader such as `head` has had all that it wants.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Ends the process as clap does, for a mistake that clap cannot see.
fn wrong_usage(problem: impl std::fmt::Display) -> ! {
    let problem = text::printable(&problem.to_string());
    let message = format!("{problem}\n\nFor more information, try '--help'.\n");
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit()
}
