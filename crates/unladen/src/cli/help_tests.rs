//! `--help` is complete, its examples parse, and a flag means the same in every command.

use std::collections::BTreeMap;

use clap::{CommandFactory, Parser};

use crate::cli::Cli;

#[test]
fn every_command_has_examples_that_parse() {
    let cli = Cli::command();
    cli.clone().debug_assert();
    for command in cli.get_subcommands().chain([&cli]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = Vec::from_iter(help.lines().filter(|line| line.starts_with("  unladen ")));
        assert!(examples.iter().any(|it| it.contains(command.get_name())), "{command}");
        for example in examples {
            let words = shell_words::split(example).unwrap();
            let words = words.iter().take_while(|word| !["|", ">"].contains(&word.as_str()));
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{example}\n{error}"));
        }
    }
}

#[test]
fn every_argument_is_described_and_has_one_short_form() {
    let mut shorts = BTreeMap::new();
    for command in Cli::command().get_subcommands() {
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{command} {}", argument.get_id());
            let Some(long) = argument.get_long() else { continue };
            let short = *shorts.entry(long.to_owned()).or_insert(argument.get_short());
            assert_eq!(argument.get_short(), short, "{command} --{long}");
        }
    }
}
