//! Every program that ExecuTorch wrote for the corpus gives its expected outputs.

use unladen::Limits;
use unladen_tests::{Case, assert_each, cases};

#[test]
fn control_flow_and_state() {
    assert_each(cases("flow"), Case::run);
}

#[test]
fn whole_networks() {
    assert_each(cases("nets"), Case::run);
}

#[test]
fn portable_operators() {
    assert_each(cases("ops"), Case::run);
}

#[test]
fn direct_calls_of_operators() {
    assert_each(cases("calls"), Case::run);
}

#[test]
fn language_model_operators() {
    assert_each(cases("llm"), Case::run);
}

#[test]
fn quantized_models() {
    assert_each(cases("quant"), Case::run);
}

#[test]
fn xnnpack_nodes() {
    assert_each(cases("xnn"), Case::run);
}

#[test]
fn quirks_of_other_exporters() {
    assert_each(cases("../quirks"), Case::run);
}

fn all_cases() -> impl Iterator<Item = Case> {
    ["flow", "nets", "ops", "calls", "llm", "quant", "xnn"].into_iter().flat_map(cases)
}

#[test]
fn without_fusion() {
    assert_each(all_cases(), |case| {
        case.run_with(|builder| {
            let plain = builder.option("Interpreter", "fusion", false);
            plain.option("XnnpackBackend", "fusion", false)
        })
    });
}

#[test]
fn without_vector_instructions_or_derived_copies() {
    let mut limits = Limits::default();
    limits.derived_bytes = 0;
    assert_each(all_cases(), |case| {
        case.run_with(|it| it.threads(1).limits(limits).option("XnnpackBackend", "isa", "portable"))
    });
}
