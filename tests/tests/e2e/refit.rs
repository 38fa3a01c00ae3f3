//! New weights for a swappable program.

use std::sync::Arc;

use unladen::export::graph::Op;
use unladen::export::{Constant, Error, Export, Refit, args};
use unladen::{Program, ScalarType};

use crate::support::*;

const NORM: [&str; 4] = ["norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"];

/// The parameters of a 1x2 convolution from 2 channels to 3, a batch norm, and a gain.
fn checkpoint(seed: u64) -> Vec<Constant> {
    let positive = |seed| numbers(seed, 3).iter().map(|it| it + 1.5).collect::<Vec<_>>();
    let norm = NORM.iter().zip(1..).map(|(name, at)| parameter(name, &positive(seed + at), &[3]));
    let filter = parameter("conv.weight", &numbers(seed, 12), &[3, 2, 1, 2]);
    [filter]
        .into_iter()
        .chain(norm)
        .chain([parameter("gain", &numbers(seed + 9, 1), &[1])])
        .collect()
}

fn model(checkpoint: Vec<Constant>) -> Export {
    Export::new(method("forward", &[1, 2, 1, 2], |b, x| {
        let p: Vec<_> = checkpoint.into_iter().map(|constant| b.constant(constant)).collect();
        let convolution = args![x, p[0], None::<i64>, [1, 1], [0, 0], [1, 1], false, [0, 0], 1];
        let x = b.call(Op::Convolution, convolution)?;
        let x = b.call(Op::BatchNorm, args![x, p[1], p[2], p[3], p[4], 1e-5])?;
        Ok(vec![b.mul(x, b.unary(Op::Exp, p[5])?)?])
    }))
}

fn assert_computes(module: &unladen::Module, checkpoint: &[Constant]) {
    let values = |constant: &Constant| constant.to_tensor().unwrap().as_slice().unwrap().to_vec();
    let p: Vec<Vec<f32>> = checkpoint.iter().map(values).collect();
    let x = numbers(0, 4);
    let normalize =
        |(c, y): (usize, f32)| (y - p[3][c]) / (p[4][c] + 1e-5).sqrt() * p[1][c] + p[2][c];
    let expected = plain_linear(&x, &p[0], &[0.0; 3]).into_iter().enumerate().map(normalize);
    let expected: Vec<f32> = expected.map(|y| y * p[5][0].exp()).collect();
    assert_close(&forward(module, tensor(&x, &[1, 2, 1, 2])), &expected);
}

fn refit(folder: &Folder, checkpoint: Vec<Constant>) -> Result<Refit, Error> {
    Refit::new(&Program::open(folder.path("model.pte")).unwrap(), checkpoint)
}

#[test]
fn retrained_weights_fit_a_program_with_a_folded_batch_norm() {
    for backend in Backend::ALL {
        let (folder, direct) = (Folder::new(), Folder::new());
        let (module, _) = folder.export(backend.add_to(model(checkpoint(10))).swappable(true));
        assert_computes(&module, &checkpoint(10));
        assert!(folder.keys("model.ptd").iter().any(|key| key.starts_with("conv.weight#bn")));

        refit(&folder, checkpoint(20)).unwrap().weights(folder.rest("new.ptd")).write().unwrap();
        assert_computes(&folder.open("model.pte", &["new.ptd"]), &checkpoint(20));
        direct.export(backend.add_to(model(checkpoint(20))).swappable(true));
        assert_eq!(direct.read("model.pte"), folder.read("model.pte"));
        assert_eq!(direct.keys("model.ptd"), folder.keys("new.ptd"));
    }
}

#[test]
fn a_partial_checkpoint_makes_an_overlay_or_is_completed_from_the_present_data() {
    let folder = Folder::new();
    let (module, _) = folder.export(Backend::Xnn.add_to(model(checkpoint(10))).swappable(true));
    let mut mixed = checkpoint(10);
    mixed[5] = checkpoint(20).remove(5);
    let gain = || refit(&folder, mixed[5..].to_vec()).unwrap();

    gain().weights(folder.matching("gain", "gain.ptd")).write().unwrap();
    assert_computes(&module.with_overlay(folder.path("gain.ptd")).unwrap(), &mixed);
    assert!(gain().weights(folder.rest("all.ptd")).write().is_err());
    gain().data_map(Arc::clone(module.data())).weights(folder.rest("all.ptd")).write().unwrap();
    assert_computes(&folder.open("model.pte", &["all.ptd"]), &mixed);
}

#[test]
fn a_checkpoint_that_does_not_fit_is_refused_with_every_place_where() {
    let folder = Folder::new();
    folder.export(Backend::Xnn.add_to(model(checkpoint(10))).swappable(true));
    let mut wrong = checkpoint(20);
    wrong[0] = parameter("conv.weight", &[0.0; 12], &[2, 3, 1, 2]);
    wrong[5] = Constant::from_slice(&[1_i32], &[1]).unwrap().named("gain").unwrap();
    wrong.drain(2..4);
    let error = refit(&folder, wrong).unwrap().weights(folder.rest("new.ptd")).write().unwrap_err();
    for expected in ["`conv.weight` is f32[2, 3, 1, 2]", "`gain` is i32[1]", NORM[1], NORM[2]] {
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert_eq!(folder.file_count(), 2);
}

#[test]
fn a_checkpoint_in_another_float_type_is_converted() {
    let folder = Folder::new();
    folder.export(Backend::Xnn.add_to(model(checkpoint(10))).swappable(true));
    let widen = |it: Constant| it.cast(ScalarType::F64)?.named(it.parameters()[0].name());
    let wide = checkpoint(20).into_iter().map(widen).collect::<Result<_, _>>().unwrap();
    refit(&folder, wide).unwrap().weights(folder.rest("new.ptd")).write().unwrap();
    assert_computes(&folder.open("model.pte", &["new.ptd"]), &checkpoint(20));
}

#[test]
fn weights_that_stayed_in_the_program_must_not_change() {
    let folder = Folder::new();
    let export = model(checkpoint(10)).swappable(true).weights(folder.matching("gain", "gain.ptd"));
    export.write(folder.path("model.pte")).unwrap();
    let write =
        |seed| refit(&folder, checkpoint(seed)).unwrap().weights(folder.rest("new.ptd")).write();
    assert!(write(20).unwrap_err().to_string().contains("stored in the program"));
    assert_eq!(write(10).unwrap()[0].constants, 1);
}

#[test]
fn a_program_that_is_not_swappable_is_refused() {
    let folder = Folder::new();
    let (module, _) = folder.export(Backend::Xnn.add_to(model(checkpoint(10))));
    assert_computes(&module, &checkpoint(10));
    assert!(matches!(refit(&folder, checkpoint(20)), Err(Error::NotSwappable { .. })));
}

#[test]
fn damage_in_the_data_that_is_carried_over_is_refused() {
    let folder = Folder::new();
    folder.export(model(checkpoint(10)).swappable(true));
    let gain = unladen::data::open(folder.path("model.ptd")).unwrap().require("gain").unwrap();
    let mut file = std::fs::read(folder.path("model.ptd")).unwrap();
    let at = file.windows(4).position(|bytes| *bytes == gain.bytes()[..]).unwrap();
    file[at] ^= 1;
    let damaged = unladen::data::open(unladen::Source::memory(file).named("old.ptd")).unwrap();
    let write = |tensors: usize, unchecked| {
        let refit =
            refit(&folder, checkpoint(20)[..tensors].to_vec()).unwrap().unchecked(unchecked);
        refit.data_map(damaged.clone()).weights(folder.rest("new.ptd")).write()
    };
    let message = write(5, false).unwrap_err().to_string();
    assert!(message.contains("old.ptd is damaged: the bytes of `gain`"), "{message}");
    assert!(!folder.path("new.ptd").exists());
    assert!(write(5, true).is_ok() && write(6, false).is_ok());
}
