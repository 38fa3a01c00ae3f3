//! Every stock operator, on the arguments that the corpus gives it and on damaged copies of those.

mod call;
mod damage;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use call::Call;
use fastrand::Rng;
use unladen_backend_api::{ErrorKind, Registry, Settings};
use unladen_program::Program;
use unladen_program::model::Instruction;

/// Damaged calls of each operator. `UNLADEN_ROUNDS` asks for another number.
const ROUNDS: usize = 200;

fn settings() -> Settings {
    let mut registry = Registry::new();
    unladen_ops::register(&mut registry);
    let mut settings = Settings::new(registry);
    // No call has a tensor of more than some kilobytes.
    settings.limits.arena_bytes = 64 << 20;
    settings
}

/// The calls of each operator in the cases that have expected outputs.
fn corpus_calls(settings: &Settings) -> BTreeMap<String, Vec<Call>> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    let groups = ["ops", "calls", "llm", "flow", "quant", "nets"];
    let cases = groups.into_iter().flat_map(unladen_tests::cases);
    for case in cases.filter(|case| case.refuse.is_none()) {
        for method in Program::open(case.program).expect("a sound program").methods() {
            for instruction in &method.instructions {
                let Instruction::Kernel { operator, args } = instruction else { continue };
                let name = method.operators[*operator].full_name();
                let call = Call::new(settings, &name, method, args);
                calls.entry(name).or_default().push(call);
            }
        }
    }
    calls
}

#[test]
fn a_case_runs_every_operator() {
    let settings = settings();
    let (calls, mut names) = (corpus_calls(&settings), settings.registry.operator_names());
    names.retain(|&name| !calls.contains_key(name));
    assert!(names.is_empty(), "no case runs {names:?}");
}

#[test]
fn a_repeated_call_allocates_nothing() {
    let (settings, mut measured) = (settings(), 0);
    for call in corpus_calls(&settings).values().flatten() {
        let mut ready = call.prepare(&settings, &mut || 0);
        // Zeros do not suit every call: some divide by them.
        if ready.run().is_ok() {
            let usage = allocation_counter::measure(|| drop(ready.run()));
            assert_eq!(usage.count_total, 0, "{call:?}");
            measured += 1;
        }
    }
    assert!(measured > 1000, "only {measured} calls ran");
}

#[test]
fn wrong_arguments_are_refused_or_computed() {
    let rounds = std::env::var("UNLADEN_ROUNDS").map_or(ROUNDS, |n| n.parse().expect("a number"));
    let (settings, mut rng, mut faults) = (settings(), Rng::with_seed(0), Vec::new());
    for (name, calls) in corpus_calls(&settings) {
        let mut computed = 0;
        faults.extend((0..rounds).find_map(|_| {
            let mut call = calls[rng.usize(..calls.len())].clone();
            damage::damage(&mut call, &mut rng);
            let mut contents = damage::contents(rng.fork());
            match catch_unwind(AssertUnwindSafe(|| call.run_resizing(&settings, &mut contents))) {
                Err(_) => Some(format!("{call:?} panics")),
                Ok(Err(error)) if error.kind() == ErrorKind::Limit => {
                    Some(format!("{call:?}: {error}"))
                }
                Ok(outcome) => {
                    computed += usize::from(outcome.is_ok());
                    None
                }
            }
        }));
        faults.extend((computed == 0).then(|| format!("no call of {name} got past its checks")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
