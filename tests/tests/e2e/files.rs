//! Which file each constant goes to, and what a failed export leaves.

use unladen::export::graph::{Model, Op};
use unladen::export::{Constant, Error, Export, Place};

use crate::support::*;

/// Two layers, whose biases are equal.
fn layers(head_seed: u64) -> Export {
    Export::new(method("forward", &[1, 8], |b, mut x| {
        for (name, seed) in [("body", 1), ("head", head_seed)] {
            let weight = parameter(&format!("{name}.weight"), &numbers(seed, 64), &[8, 8]);
            let bias = parameter(&format!("{name}.bias"), &[0.5; 8], &[8]);
            x = b.linear(x, b.constant(weight), Some(b.constant(bias)))?;
        }
        Ok(vec![x])
    }))
}

fn assert_computes_layers(module: &unladen::Module, head_seed: u64) {
    let hidden = plain_linear(&numbers(9, 8), &numbers(1, 64), &[0.5; 8]);
    let expected = plain_linear(&hidden, &numbers(head_seed, 64), &[0.5; 8]);
    assert_close(&forward(module, tensor(&numbers(9, 8), &[1, 8])), &expected);
}

#[test]
fn a_glob_splits_the_weights_and_no_key_is_in_two_files() {
    for backend in Backend::ALL {
        let export = |head_seed| {
            let folder = Folder::new();
            let export =
                backend.add_to(layers(head_seed)).weights(folder.matching("head.*", "head.ptd"));
            export.weights(folder.rest("body.ptd")).write(folder.path("model.pte")).unwrap();
            assert_computes_layers(&folder.open("model.pte", &["body.ptd", "head.ptd"]), head_seed);
            folder
        };
        let (first, second) = (export(2), export(3));
        let (body, head) = (first.keys("body.ptd"), first.keys("head.ptd"));
        assert!(body.len() == 2 && head.len() == 2 && body.iter().all(|key| !head.contains(key)));
        assert_eq!(first.read("body.ptd"), second.read("body.ptd"));
    }
}

#[test]
fn a_function_places_parameters_before_the_routes_do() {
    for backend in Backend::ALL {
        let folder = Folder::new();
        let biases = folder.path("biases.ptd");
        let export =
            backend.add_to(layers(2)).place_with(move |parameter| match parameter.name() {
                "head.weight" => Some(Place::Program),
                name => name.ends_with("bias").then(|| Place::File(biases.clone())),
            });
        let report =
            export.weights(folder.rest("rest.ptd")).write(folder.path("model.pte")).unwrap();
        let sizes = [&report.program, &report.data[0], &report.data[1]].map(|it| it.constant_bytes);
        assert_eq!(sizes, [256, 256, 32]);
        assert_computes_layers(&folder.open("model.pte", &["rest.ptd", "biases.ptd"]), 2);
    }
}

#[test]
fn a_weight_that_an_embedding_a_layer_and_two_methods_share_is_stored_once() {
    let tied = |name| {
        method(name, &[1], |b, x| {
            let table = b.constant(parameter("table", &numbers(1, 4096), &[512, 8]));
            Ok(vec![b.matmul(b.embedding(table, x)?, b.transpose(table, 0, 1)?)?])
        })
    };
    let expected = plain_linear(&numbers(1, 4096)[8..16], &numbers(1, 4096), &[0.0; 512]);
    for backend in Backend::ALL {
        let export =
            || backend.add_to(Export::new(Model::from_iter(["forward", "other"].map(tied))));
        let folder = Folder::new();
        let (module, report) = folder.export(export());
        assert_close(&forward(&module, tensor(&[1.0], &[1])), &expected);
        assert_eq!(report.data[0].constant_bytes, 4 * 4096);
        let alone = export().write(folder.path("alone.pte")).unwrap();
        assert!(alone.program.bytes < 6 * 4096, "{backend:?}: {alone}");
    }
}

#[test]
fn only_large_literals_leave_the_program_and_none_leaves_a_swappable_one() {
    for (swappable, in_data) in [(false, 1024), (true, 0)] {
        let model = method("forward", &[256], |b, x| {
            let large = b.constant(Constant::from_slice(&numbers(1, 256), &[256])?);
            Ok(vec![b.add(b.mul(x, large)?, 3.0)?])
        });
        let (module, report) = Folder::new().export(Export::new(model).swappable(swappable));
        assert_eq!(
            (report.data[0].constant_bytes, report.program.constant_bytes),
            (in_data, 1028 - in_data)
        );
        assert_close(&forward(&module, tensor(&[0.0; 256], &[256])), &[3.0; 256]);
    }
}

#[test]
fn parameters_of_one_name_in_two_methods_keep_their_own_values() {
    let export = || {
        let scaled = |(name, scale)| {
            method(name, &[1], |b, x| {
                Ok(vec![b.mul(x, b.constant(parameter("scale", &[scale], &[1])))?])
            })
        };
        Export::new(Model::from_iter([("double", 2.0), ("triple", 3.0)].map(scaled)))
    };
    let folder = Folder::new();
    let mut session = folder.export(export()).0.session();
    let results =
        ["double", "triple"].map(|name| call(&mut session, name, &[tensor(&[1.0], &[1])]));
    assert_eq!(results, [[[2.0]], [[3.0]]]);
    let error = export().swappable(true).write(folder.path("other.pte")).unwrap_err();
    assert!(matches!(error, Error::AmbiguousParameter { name, .. } if name == "scale"));
}

#[test]
fn a_glob_that_matches_nothing_shows_the_names_there_are() {
    let folder = Folder::new();
    let export = layers(2).weights(folder.matching("haed.*", "head.ptd"));
    let message = export.write(folder.path("model.pte")).unwrap_err().to_string();
    assert!(message.contains("haed.*") && message.contains("head.weight"), "{message}");
    assert_eq!(folder.file_count(), 0);
}

#[test]
fn a_failed_export_leaves_no_file_and_destroys_none() {
    let folder = Folder::new();
    folder.export(layers(2));
    let before = ["model.pte", "model.ptd"].map(|name| folder.read(name));
    let broken = method("forward", &[1, 2], |b, x| {
        let weight = b.constant(parameter("weight", &[1.0, f32::NAN], &[1, 2]));
        Ok(vec![b.unary(Op::Relu, b.linear(x, weight, None)?)?])
    });
    let export = Export::new(broken).compress_with(|_| Some(unladen::export::WeightFormat::Int8));
    let error =
        export.weights(folder.rest("model.ptd")).write(folder.path("model.pte")).unwrap_err();
    assert!(error.to_string().contains("NaN"), "{error}");
    assert!(layers(3).protect(folder.path("model.ptd")).write(folder.path("model.ptd")).is_err());
    assert_eq!(["model.pte", "model.ptd"].map(|name| folder.read(name)), before);
    assert_eq!(folder.file_count(), 2);
}
