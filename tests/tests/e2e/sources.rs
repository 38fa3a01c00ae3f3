//! Archives that PyTorch wrote, against the results that it gave.

use std::collections::BTreeMap;
use std::fs::File;

use unladen::Program;
use unladen::data::write::write_safetensors;
use unladen::export::graph::{Arg, Method};
use unladen::export::{Constant, Export, Refit, pt2};
use unladen_tests::{Case, assert_each, cases};

use crate::support::*;

fn import(case: &Case) -> Method {
    pt2::import(case.source.as_ref().unwrap(), "forward", &pt2::Options::default()).unwrap()
}

fn sources() -> impl Iterator<Item = Case> {
    cases("").into_iter().filter(|case| case.source.is_some())
}

#[test]
fn every_source_runs_on_every_backend() {
    assert_each(sources(), |case| {
        let check = |backend: Backend| {
            let module = Folder::new().export(backend.add_to(Export::new(import(case)))).0;
            case.check(&module).map_err(|fault| format!("{backend:?}: {fault}").into())
        };
        Backend::ALL.into_iter().try_for_each(check)
    });
}

#[test]
fn two_exports_are_the_same_bytes_and_nesting_changes_no_data_file() {
    assert_each(sources(), |case| {
        let files = |backend: Backend| {
            let folder = Folder::new();
            folder.export(backend.add_to(Export::new(import(case))));
            ["model.pte", "model.ptd"].map(|name| folder.read(name))
        };
        assert!(files(Backend::Xnn) == files(Backend::Xnn));
        assert!(files(Backend::Portable)[1] == files(Backend::Executor)[1]);
        Ok(())
    });
}

/// The method as it was before training, with every parameter at 0.5.
fn untrained(mut method: Method) -> Method {
    let nodes = method.graph.body.nodes.clone();
    for value in nodes.iter().flat_map(|node| &node.args).flat_map(Arg::values) {
        let Some(constant) = method.graph.constant(value) else { continue };
        let Some(name) = constant.as_parameter().map(|it| it.name()) else { continue };
        let halves = parameter(name, &vec![0.5; constant.layout().numel()], constant.shape());
        method.graph.set_constant(value, halves);
    }
    method
}

#[test]
fn a_delegated_program_with_a_folded_batch_norm_is_refitted_from_an_archive_and_a_state_dict() {
    let (case, folder) = (Case::load("xnn/conv_batch_norm"), Folder::new());
    let export = Backend::Xnn.add_to(Export::new(untrained(import(&case)))).swappable(true);
    assert!(case.check(&folder.export(export).0).is_err());
    assert!(folder.keys("model.ptd").iter().any(|key| key.ends_with("#bn.ohwi")));

    let (archive, state_dict) = (case.source.clone().unwrap(), folder.path("trained.safetensors"));
    let parameters = pt2::parameters(&archive).unwrap();
    let tensors: Vec<_> = parameters.iter().map(|it| it.to_tensor().unwrap()).collect();
    let names = parameters.iter().filter_map(Constant::as_parameter).map(|it| it.name());
    let named = names.zip(tensors.iter().map(|tensor| tensor.view()));
    write_safetensors(File::create(&state_dict).unwrap(), named, &BTreeMap::new()).unwrap();

    let program = Program::open(folder.path("model.pte")).unwrap();
    for (checkpoint, name) in [(archive, "first.ptd"), (state_dict, "second.ptd")] {
        Refit::from_file(&program, checkpoint).unwrap().weights(folder.rest(name)).write().unwrap();
        case.check(&folder.open("model.pte", &[name])).unwrap();
    }
    assert_eq!(folder.read("first.ptd"), folder.read("second.ptd"));
}
