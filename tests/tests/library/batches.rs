//! Calls in several sessions that run together.

use std::sync::Arc;

use unladen::backend::Profile;
use unladen::data::MemoryMap;
use unladen::export::graph::Builder;
use unladen::export::{Constant, Export, Route, XnnPartitioner, sizes};
use unladen::{
    Batch, CallOptions, CancelToken, ErrorKind, Limits, Model, Module, ModuleBuilder, OutputBuffer,
    ScalarType, Source, Tensor,
};
use unladen_tests::{assert_each, cases, mismatch, read_tensors};

const WIDTH: usize = 48;

fn matrix(rows: usize, seed: usize) -> Tensor {
    let value = |index: usize| ((index * 37 + seed * 11) % 23) as f32 / 23.0 - 0.5;
    Tensor::new((0..rows * WIDTH).map(value).collect::<Vec<_>>(), [rows, WIDTH]).unwrap()
}

/// `x + second(first(x))` for up to eight rows.
fn two_layers(is_delegated: bool) -> ModuleBuilder {
    let b = Builder::new();
    let x = b.input("x", ScalarType::F32, sizes![b.dynamic(1..=8), WIDTH]).unwrap();
    let mut y = x;
    for (seed, name) in ["first", "second"].into_iter().enumerate() {
        let weight = Constant::from_tensor(&matrix(WIDTH, seed)).unwrap().named(name).unwrap();
        y = b.linear(y, b.constant(weight), None).unwrap();
    }
    b.output("y", b.add(x, y).unwrap());
    exported(b, is_delegated)
}

fn exported(b: Builder, is_delegated: bool) -> ModuleBuilder {
    let folder = tempfile::tempdir().unwrap();
    let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
    let mut export = Export::new(b.finish("forward").unwrap()).swappable(true);
    if is_delegated {
        export = export.partitioner(XnnPartitioner::default());
    }
    export.weights(Route::rest(&data)).write(&program).unwrap();
    let [program, data] = [program, data].map(|file| Source::memory(std::fs::read(file).unwrap()));
    Module::builder(program).data(data).threads(2)
}

fn alone(model: &Model, input: &Tensor) -> Vec<Tensor> {
    model.session().run("forward", [input]).unwrap().to_tensors().unwrap()
}

#[test]
fn every_case_gives_its_outputs_in_a_batch() {
    let all = ["flow", "nets", "llm", "quant", "xnn"].into_iter().flat_map(cases);
    assert_each(all.filter(|case| case.refuse.is_none()), |case| {
        let module = case.builder().threads(2).open()?;
        for run in &case.runs {
            let mut sessions = [module.session(), module.session()];
            for call in &run.calls {
                let inputs = read_tensors(&call.input);
                let mut batch = Batch::new();
                for session in &mut sessions {
                    batch.add(session, &run.method, &inputs, CallOptions::new());
                }
                for outputs in batch.run() {
                    case.check_outputs(call, &outputs?.to_tensors()?)?;
                }
            }
        }
        Ok(())
    });
}

#[test]
fn rows_are_stacked_wherever_the_weights_are_the_same_bytes() {
    for is_delegated in [false, true] {
        let base = two_layers(is_delegated).open().unwrap();
        let mut update = MemoryMap::new("update");
        update.insert_tensor("first", matrix(WIDTH, 9));
        let updated = base.with_overlay_map(Arc::new(update)).unwrap();
        let models: [&Model; 3] = [&base, &updated, &base];
        let inputs = [matrix(1, 3), matrix(2, 4), matrix(5, 5)];

        let profile = Profile::default();
        let mut sessions = models.map(Model::session);
        let mut batch = Batch::new();
        for (number, (session, input)) in sessions.iter_mut().zip(&inputs).enumerate() {
            let options = CallOptions::new();
            let options = if number == 0 { options.profile(&profile) } else { options };
            batch.add(session, "forward", [input], options);
        }
        for ((outputs, model), input) in batch.run().into_iter().zip(models).zip(&inputs) {
            let outputs = outputs.unwrap().to_tensors().unwrap();
            assert_eq!(mismatch(&outputs, &alone(model, input), 1e-5, 1e-5), None);
        }
        let events = profile.into_events().into_iter();
        let stacks = events.filter(|event| event.name == "Stacked product");
        let stacks: Vec<_> = stacks.map(|event| event.detail).collect();
        assert_eq!(stacks, ["6 rows of 2 calls", "8 rows of 3 calls"]);
    }
}

#[test]
fn a_call_that_fails_leaves_the_others_and_its_session_whole() {
    let module = two_layers(true).open().unwrap();
    let input = matrix(2, 3);
    let too_long = matrix(9, 3);
    let cancelled = CancelToken::new();
    cancelled.cancel();
    let mut memory = [0.0_f32; 2 * WIDTH];
    let mut buffers = [OutputBuffer::new(0, &mut memory)];
    let mut sessions: [_; 5] = std::array::from_fn(|_| module.session());
    let [a, b, c, d, e] = &mut sessions;

    let mut batch = Batch::new();
    batch.add(a, "forward", [&too_long], CallOptions::new());
    batch.add(b, "forward", [&input], CallOptions::new().cancel_token(&cancelled));
    batch.add(c, "backward", [&input], CallOptions::new());
    batch.add(d, "forward", [&input], CallOptions::new().output_buffers(&mut buffers));
    batch.add(e, "forward", [&input], CallOptions::new());
    let kinds: Vec<_> = batch.run().iter().map(|it| it.as_ref().err().map(|e| e.kind())).collect();
    let no_method = module.method("backward").unwrap_err().kind();
    let failures = [ErrorKind::InvalidInput, ErrorKind::Cancelled, no_method].map(Some);
    assert_eq!(kinds, [&failures[..], &[None, None]].concat());

    let expected = alone(&module, &input);
    let written = Tensor::new(memory.to_vec(), [2, WIDTH]).unwrap();
    assert_eq!(mismatch(&[written], &expected, 1e-5, 1e-5), None);
    for session in &mut sessions {
        assert_eq!(session.run("forward", [&input]).unwrap().to_tensors().unwrap(), expected);
    }
}

#[track_caller]
fn assert_as_alone(model: &Model, inputs: &[Tensor]) {
    let mut sessions: Vec<_> = inputs.iter().map(|_| model.session()).collect();
    let mut batch = Batch::new();
    for (session, input) in sessions.iter_mut().zip(inputs) {
        batch.add(session, "forward", [input], CallOptions::new());
    }
    for (outputs, input) in batch.run().into_iter().zip(inputs) {
        let outputs = outputs.unwrap().to_tensors().unwrap();
        assert_eq!(mismatch(&outputs, &alone(model, input), 1e-5, 1e-5), None);
    }
}

#[test]
fn slices_of_one_weight_are_stacked_only_if_they_are_equal() {
    let b = Builder::new();
    let len = b.dynamic(2..=64);
    let x = b.input("x", ScalarType::F32, sizes![1, &len]).unwrap();
    let table = Constant::from_tensor(&matrix(64, 1)).unwrap().named("table").unwrap();
    let rows = b.narrow(b.constant(table), 0, 0, &len).unwrap();
    b.output("y", b.matmul(x, rows).unwrap());
    let module = exported(b, false).open().unwrap();
    let row = |len: usize| Tensor::new((0..len).map(|at| at as f32).collect::<Vec<_>>(), [1, len]);
    for lens in [[64, 48, 48], [48, 64, 56]] {
        assert_as_alone(&module, &lens.map(|len| row(len).unwrap()));
    }
}

#[test]
fn calls_that_each_keep_to_a_limit_do_not_fail_together() {
    let mut limits = Limits::default();
    limits.arena_bytes = 16 << 10;
    let module = two_layers(true).limits(limits).open().unwrap();
    assert_as_alone(&module, &Vec::from_iter((0..12).map(|seed| matrix(8, seed))));
}
