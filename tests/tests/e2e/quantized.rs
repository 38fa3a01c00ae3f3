//! Archives that torchao has quantized, against the results that PyTorch gave.

use unladen::Program;
use unladen::export::{Constant, Export, Refit, WeightFormat, pt2};
use unladen_tests::{Case, assert_each, cases};

use crate::support::*;

fn archives() -> Vec<Case> {
    let mut all = cases("../sources");
    all.retain(|case| case.program.parent().unwrap().to_string_lossy().contains("quantized_"));
    assert_eq!(all.len(), 10);
    all
}

fn load(name: &str) -> Case {
    Case::load(&format!("../sources/quantized_{name}"))
}

fn export(case: &Case, backend: Backend) -> Export {
    let method = pt2::import(case.source.as_ref().unwrap(), "forward", &pt2::Options::default());
    backend.add_to(Export::new(method.unwrap()))
}

#[test]
fn every_archive_runs_on_every_backend() {
    for backend in Backend::ALL {
        assert_each(archives(), |case| {
            let module = Folder::new().export(export(case, backend)).0;
            case.check(&module).map_err(|fault| format!("{backend:?}: {fault}").into())
        });
    }
}

#[test]
fn layers_with_rounded_inputs_are_delegated_whole() {
    for name in [
        "static_per_channel",
        "static_per_tensor",
        "in_training",
        "dynamic",
        "dynamic_convolution",
        "8da4w",
        "8da8w_decomposed",
    ] {
        let report = Folder::new().export(export(&load(name), Backend::Xnn)).1;
        assert!(report.portable.is_empty(), "{name}: {report}");
        assert_eq!(report.delegated[0].partitions, 1, "{name}");
    }
}

#[test]
fn no_weight_is_stored_wider_than_it_came() {
    const WEIGHTS: u64 = 64 * 64 + 24 * 64;
    const BIAS_BYTES: u64 = 4 * 64;
    const TABLE: u64 = 40 * 64;
    let int8 = WEIGHTS + 4 * (64 + 24) + BIAS_BYTES;
    for (name, most) in [
        ("dynamic", int8),
        ("8da8w_decomposed", int8),
        ("weights_int8", int8),
        ("8da4w", WEIGHTS / 2 + 2 * WEIGHTS / 32 + BIAS_BYTES),
        // The last layer has twice as many scales, and a zero point for each.
        ("weights_int4", (WEIGHTS + TABLE) * 5 / 8 + 24 * (2 * 4 + 4) + BIAS_BYTES),
    ] {
        for backend in Backend::ALL {
            let report = Folder::new().export(export(&load(name), backend)).1;
            assert_eq!(report.data[0].constant_bytes, most, "{name} {backend:?}");
        }
    }
}

#[test]
fn a_layer_with_integer_weights_alone_is_delegated_once_its_input_may_be_rounded() {
    let mut case = load("weights_int8");
    let exact = Folder::new().export(export(&case, Backend::Xnn)).1;
    assert_eq!(exact.portable[0].operator, "weight_only_linear");
    let rounding = export(&case, Backend::Xnn).compress_with(|_| Some(WeightFormat::Int8));
    let (module, report) = Folder::new().export(rounding);
    assert!(report.portable.is_empty(), "{report}");
    assert!(case.check(&module).is_err());
    case.atol = load("dynamic").atol;
    case.check(&module).unwrap();
}

#[test]
fn a_swappable_export_of_subclasses_is_refitted_unless_the_form_of_its_integers_changes() {
    let case = load("8da4w");
    let folder = Folder::new();
    folder.export(export(&case, Backend::Xnn).swappable(true));
    let program = Program::open(folder.path("model.pte")).unwrap();
    let archive = case.source.clone().unwrap();
    Refit::from_file(&program, &archive).unwrap().weights(folder.rest("new.ptd")).write().unwrap();
    case.check(&folder.open("model.pte", &["new.ptd"])).unwrap();

    for (name, shape, problem) in [
        ("0.weight.zero_point", [64, 2], "has changed"),
        ("0.weight.qdata", [64, 64], "more than four bits"),
    ] {
        let mut parameters = pt2::parameters(&archive).unwrap();
        parameters.retain(|it| it.as_parameter().unwrap().name() != name);
        let nines = Constant::from_slice(&vec![9_i8; shape[0] * shape[1]], &shape).unwrap();
        parameters.push(nines.named(name).unwrap());
        let refit = Refit::new(&program, parameters).unwrap().weights(folder.rest("bad.ptd"));
        let message = refit.write().unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(problem), "{message}");
    }
}
