//! The calls that `unladen run` makes. Which flags belong together follows from their order.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};

/// One call of a method.
pub(crate) struct Call {
    pub(crate) method: String,
    pub(crate) input: Option<PathBuf>,
    pub(crate) output: Option<PathBuf>,
}

/// At least one call.
pub(crate) struct Calls(pub(crate) Vec<Call>);

#[derive(Args)]
struct Flags {
    /// The method to call. Several are calls in one session, each for the inputs that follow it
    /// [default: forward]
    #[arg(long, value_name = "NAME")]
    method: Vec<String>,
    /// The inputs of one call: safetensors keyed 0, 1, ... or by name, a .npz, or one .npy array.
    /// Several are successive calls in one session
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Where the outputs of one call go, as safetensors keyed 0, 1, ... [default: print a summary]
    #[arg(long, short, value_name = "FILE")]
    output: Vec<PathBuf>,
}

/// A flag's value, with its place on the command line.
type Placed<T> = (usize, T);

fn placed<T>(matches: &ArgMatches, flag: &str, values: Vec<T>) -> Vec<Placed<T>> {
    matches.indices_of(flag).into_iter().flatten().zip(values).collect()
}

/// One call for each input, and one for each method that no input follows.
fn without_outputs(
    mut methods: Vec<Placed<String>>,
    inputs: Vec<Placed<PathBuf>>,
) -> Vec<Placed<Call>> {
    match &mut methods[..] {
        [(place, _)] => *place = 0,
        [(first, _), ..] if inputs.first().is_none_or(|(input, _)| input > first) => {}
        _ => methods.insert(0, (0, "forward".into())),
    }
    let mut inputs = inputs.into_iter().peekable();
    let mut calls = Vec::new();
    for (number, (place, method)) in methods.iter().enumerate() {
        let end = methods.get(number + 1).map_or(usize::MAX, |(next, _)| *next);
        let call = |input| Call { method: method.clone(), input, output: None };
        let earlier = calls.len();
        while let Some((place, input)) = inputs.next_if(|(place, _)| *place < end) {
            calls.push((place, call(Some(input))));
        }
        if calls.len() == earlier {
            calls.push((*place, call(None)));
        }
    }
    calls
}

impl Calls {
    fn read(matches: &ArgMatches, flags: Flags) -> Result<Self, &'static str> {
        let has_several_methods = flags.method.len() > 1;
        let methods = placed(matches, "method", flags.method);
        let mut calls = without_outputs(methods, placed(matches, "input", flags.input));
        let outputs = placed(matches, "output", flags.output);

        if outputs.len() == calls.len() {
            for ((_, call), (_, output)) in calls.iter_mut().zip(outputs) {
                call.output = Some(output);
            }
        } else if has_several_methods {
            for (place, output) in outputs {
                match calls.iter_mut().rfind(|(start, _)| *start < place) {
                    Some((_, call)) if call.output.is_none() => call.output = Some(output),
                    _ => return Err("give at most one --output after each call"),
                }
            }
        } else if !outputs.is_empty() {
            return Err("give one --output for each --input, or none");
        }
        Ok(Self(calls.into_iter().map(|(_, call)| call).collect()))
    }
}

impl FromArgMatches for Calls {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Self::read(matches, Flags::from_arg_matches(matches)?)
            .map_err(|problem| clap::Error::raw(ErrorKind::ArgumentConflict, problem))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for Calls {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}
