//! A linear layer whose weights are in a file of their own.

use unladen::data::internal::sha256;
use unladen::export::Export;

use crate::support::*;

const SHAPE: [usize; 2] = [2, 32];

fn layer() -> Export {
    Export::new(method("forward", &SHAPE, |b, x| {
        let weight = b.constant(parameter("fc.weight", &numbers(1, 64 * 32), &[64, 32]));
        let bias = b.constant(parameter("fc.bias", &numbers(2, 64), &[64]));
        Ok(vec![b.linear(x, weight, Some(bias))?])
    }))
}

fn assert_computes_layer(module: &unladen::Module) {
    let x = numbers(3, 64);
    let expected = plain_linear(&x, &numbers(1, 64 * 32), &numbers(2, 64));
    assert_close(&forward(module, tensor(&x, &SHAPE)), &expected);
}

#[test]
fn a_portable_linear_finds_its_weights_by_name() {
    let folder = Folder::new();
    let (module, report) = folder.export(layer());
    assert_computes_layer(&module);
    assert_eq!(folder.keys("model.ptd"), ["fc.bias", "fc.weight"]);
    assert!(report.program.bytes < 4096 && report.delegated.is_empty());
    let error = folder.open("model.pte", &[]).method("forward").unwrap_err();
    assert_eq!(error.missing().unwrap().keys.len(), 2);
}

#[test]
fn a_delegated_linear_finds_its_weights_by_hash() {
    let folder = Folder::new();
    let (module, report) = folder.export(Backend::Xnn.add_to(layer()));
    assert_computes_layer(&module);
    let hashes = [numbers(1, 64 * 32), numbers(2, 64)].map(|it| sha256(bytemuck::cast_slice(&it)));
    assert!(hashes.iter().all(|hash| folder.keys("model.ptd").contains(hash)));
    assert_eq!((report.delegated[0].partitions, report.program.constants), (1, 0));
    assert!(folder.open("model.pte", &[]).method("forward").is_err());
}

#[test]
fn a_nested_program_runs_with_the_data_of_a_portable_export() {
    let (nested, portable) = (Folder::new(), Folder::new());
    let (_, report) = nested.export(Backend::Executor.add_to(layer()));
    assert_eq!(report.delegated[0].backend, "ExecutorBackend");
    portable.export(layer());
    assert_eq!(nested.read("model.ptd"), portable.read("model.ptd"));

    std::fs::remove_file(nested.path("model.ptd")).unwrap();
    assert!(nested.open("model.pte", &[]).method("forward").is_err());
    std::fs::copy(nested.path("model.pte"), portable.path("nested.pte")).unwrap();
    assert_computes_layer(&portable.open("nested.pte", &["model.ptd"]));
}

#[test]
fn without_a_data_file_the_program_is_self_contained() {
    for backend in Backend::ALL {
        let folder = Folder::new();
        let report = backend.add_to(layer()).write(folder.path("model.pte")).unwrap();
        assert_computes_layer(&folder.open("model.pte", &[]));
        assert_eq!((folder.file_count(), report.program.constant_bytes), (1, 4 * 64 * 33));
    }
}
