//! What the engine makes one step of, as a profile shows it.

use unladen::backend::{Args, FnOperator, Parameters, Profile, RunContext};
use unladen::{CallOptions, ErrorKind, Limit, Limits, ModuleBuilder, Result};
use unladen_tests::Case;

fn steps(case: &Case, builder: ModuleBuilder) -> Result<Vec<String>> {
    let profile = Profile::default();
    let options = CallOptions::new().profile(&profile);
    builder.open()?.session().run_with(&case.runs[0].method, &case.first_inputs(), options)?;
    Ok(profile.into_events().into_iter().map(|event| event.name).collect())
}

fn count(steps: &[String], part: &str) -> usize {
    steps.iter().filter(|step| step.contains(part)).count()
}

#[test]
fn a_fragmented_encoder_is_one_region_with_its_attention_fused() {
    let case = Case::load("nets/bert");
    let fused = steps(&case, case.builder()).unwrap();
    assert_eq!(count(&fused, "Region"), 1, "{fused:?}");
    assert_eq!(count(&fused, "native_layer_norm"), 0, "{fused:?}");
    assert!(count(&fused, "GuardedSoftmax+BatchMatMul") > 0, "{fused:?}");

    let plain = steps(&case, case.builder().option("Interpreter", "fusion", false)).unwrap();
    assert_eq!(count(&plain, "Region"), 0);
    assert!(count(&plain, "XnnpackBackend") > 2 && count(&plain, "native_layer_norm") > 0);
}

#[test]
fn a_replaced_operator_is_not_fused_away() {
    fn refuse(_: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
        Err(unladen::Error::unsupported("the replacement ran"))
    }
    let case = Case::load("nets/bert");
    let replacement = FnOperator::new(Parameters::new().read(5).write(3), refuse);
    let builder = case.builder().operator("aten::native_layer_norm.out", replacement);
    assert!(steps(&case, builder).unwrap_err().to_string().ends_with("the replacement ran"));
}

#[test]
fn each_instruction_of_a_region_counts_against_the_limit() {
    let case = Case::load("nets/bert");
    let outside = steps(&case, case.builder())
        .unwrap()
        .iter()
        .filter(|it| !it.starts_with("engine::"))
        .count();
    let mut limits = Limits::default();
    limits.instructions = outside as u64 + 1;
    let error = steps(&case, case.builder().limits(limits)).unwrap_err();
    assert_eq!((error.kind(), error.limit()), (ErrorKind::Limit, Some(Limit::Instructions)));
}
