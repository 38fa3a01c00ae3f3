//! The `unladen` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    unladen::cli::main(&Vec::from_iter(std::env::args_os())).into()
}
