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

#[test]
fn without_vector_instructions_fusion_or_derived_copies() {
    let mut limits = Limits::default();
    limits.derived_bytes = 0;
    assert_each(["nets", "quant", "xnn"].into_iter().flat_map(cases), |case| {
        let plain = case.builder().threads(1).limits(limits);
        let plain = plain.option("XnnpackBackend", "isa", "portable");
        let plain = plain.option("Interpreter", "fusion", false);
        case.check(&*plain.option("XnnpackBackend", "fusion", false).open()?)
    });
}
