//! Wrong and damaged files are refused for what they are, and never cause a panic.

use std::fs;

use unladen::{Error, ErrorKind, Layout, Limits, Module, ModuleBuilder, PortKind, Source, Tensor};
use unladen_tests::{Case, assert_each, cases};

fn first_call(case: &Case, builder: ModuleBuilder) -> unladen::Result<()> {
    builder.open()?.session().run(&case.runs[0].method, &case.first_inputs()).map(drop)
}

fn refusal(name: &str) -> Error {
    let case = Case::load(name);
    first_call(&case, case.builder()).unwrap_err()
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &[&str]) {
    let message = error.to_string();
    assert!(error.kind() == kind && words.iter().all(|word| message.contains(word)), "{error:?}");
}

#[test]
fn one_error_lists_every_missing_key_and_the_files_searched() {
    let mut case = Case::load("separation/two_files");
    case.data.pop();
    let error = first_call(&case, case.builder()).unwrap_err();
    assert_says(&error, ErrorKind::Missing, &["first.ptd", "second.weight", "second.bias"]);
    assert_eq!(error.missing().unwrap().keys, ["second.bias", "second.weight"]);
}

#[test]
fn missing_operators_and_backends_are_listed() {
    let error = refusal("separation/refuse_unknown_backend");
    assert_eq!(error.missing().unwrap().backends, ["AcmeNpuBackend"]);
    let error = refusal("separation/refuse_unknown_operator");
    assert_eq!(error.missing().unwrap().operators, ["acme::frobnicate.out"]);
}

#[test]
fn a_wrong_shape_or_dtype_names_the_key_and_both_layouts() {
    for name in ["separation/refuse_wrong_shape", "separation/refuse_wrong_dtype"] {
        let module = Case::load(name).builder().open().unwrap();
        let found = module.data().require("proj.weight").unwrap().layout().unwrap().to_string();
        let needed = module.requirements("forward").unwrap().keys["proj.weight"].layout.unwrap();
        let words = ["proj.weight", "model.ptd", &found, &needed.to_string()];
        assert_says(&refusal(name), ErrorKind::DataMismatch, &words);
    }
}

#[test]
fn a_cut_file_is_refused_at_open_with_its_name_and_both_sizes() {
    let case = Case::load("separation/xnnpack_linear");
    for is_program in [true, false] {
        let whole = fs::read(if is_program { &case.program } else { &case.data[0] }).unwrap();
        let cut = Source::memory(whole[..whole.len() - 3].to_vec()).named("cut.bin");
        let builder = match is_program {
            true => Module::builder(cut),
            false => Module::builder(&case.program).data(cut),
        };
        let words = ["cut.bin", &whole.len().to_string(), &(whole.len() - 3).to_string()];
        assert_says(&builder.open().unwrap_err(), ErrorKind::Malformed, &words);
    }
}

#[test]
fn other_kinds_of_file_are_recognised() {
    let case = Case::load("separation/xnnpack_linear");
    let pointer =
        || Source::memory(b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n");
    let with_data = |data: Source| Module::builder(&case.program).data(data);
    for (builder, kind, words) in [
        (Module::builder(&case.data[0]), ErrorKind::Malformed, "this is a data file"),
        (with_data((&case.program).into()), ErrorKind::Malformed, "this is a program"),
        (Module::builder(pointer()), ErrorKind::Malformed, "git lfs pull"),
        (with_data(pointer()), ErrorKind::Malformed, "git lfs pull"),
        (with_data(case.program.parent().unwrap().into()), ErrorKind::Io, "it is a folder"),
        (with_data("absent.ptd".into()), ErrorKind::Io, "absent.ptd"),
    ] {
        assert_says(&builder.open().unwrap_err(), kind, &[words]);
    }
}

#[test]
fn files_that_disagree_on_a_key_are_both_named() {
    let [before, after] =
        ["before", "after"].map(|at| Case::load(&format!("separation/retrained_{at}")));
    let error = before.builder().data(&after.data[0]).open().unwrap_err();
    assert_says(&error, ErrorKind::DataMismatch, &["retrained_before", "retrained_after"]);
}

#[test]
fn an_input_past_a_dynamic_bound_names_the_input_and_the_bound() {
    let module = Case::load("xnn/dynamic_batch").builder().open().unwrap();
    let method = module.method("forward").unwrap();
    let PortKind::Bounded(bound) = method.signature().inputs()[0].kind else {
        panic!("the input is not a tensor")
    };
    let mut shape = *bound.shape();
    shape[0] += 1;
    let layout = Layout::new(bound.dtype(), shape).unwrap();
    let input = Tensor::from_bytes(layout, vec![0; layout.byte_len()].into()).unwrap();
    let error = method.run([&input]).unwrap_err();
    assert_says(&error, ErrorKind::InvalidInput, &["input 0", &bound.shape().to_string()]);
}

/// Tests are built with overflow checks, so this finds more than `scripts/damage.py` can.
#[test]
fn damaged_files_never_cause_a_panic() {
    let mut limits = Limits::default();
    (limits.arena_bytes, limits.instructions) = (16 << 20, 10_000);
    assert_each(cases("").into_iter().filter(|case| case.refuse.is_none()), |case| {
        for (program, data) in case.damaged_copies() {
            let builder = data.into_iter().fold(Module::builder(program), ModuleBuilder::data);
            // Damage to a weight goes unnoticed, so the call may succeed.
            match first_call(case, builder.threads(1).limits(limits)) {
                Err(error) if error.kind() == ErrorKind::Panic => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    });
}

#[test]
fn a_dimension_past_its_bound_is_refused_though_the_elements_would_fit() {
    let case = Case::load("flow/dynamic_shapes");
    let method = case.builder().open().unwrap().method("forward").unwrap();
    let error =
        method.run([unladen::TensorView::new(&[0.0_f32; 84], [6, 2, 7]).unwrap()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("input 0: dimension 0 must be at most 5"), "{error}");
}

#[test]
fn an_option_that_nothing_reads_is_refused() {
    let case = Case::load("separation/portable_linear");
    for (backend, key, words) in [
        ("XnnpackBackend", "fusoin", "only [\"isa\", \"fusion\", \"bf16_activations\"]"),
        ("Interpreter", "isa", "only [\"fusion\"]"),
        ("Xnnpack", "fusion", "XnnpackBackend"),
    ] {
        let error = first_call(&case, case.builder().option(backend, key, false)).unwrap_err();
        assert_says(&error, ErrorKind::Unsupported, &[backend, words]);
    }
}
