//! Weights in fewer bits.

use unladen::export::graph::{Arg, Builder, Op};
use unladen::export::{Constant, Export, Refit, WeightFormat, args};
use unladen::{Program, ScalarType};

use crate::support::*;

const ROWS: usize = 48;
const WIDTH: usize = 64;

fn table(seed: u64) -> Constant {
    parameter("table", &numbers(seed, ROWS * WIDTH), &[ROWS, WIDTH])
}

/// An embedding, and an output layer that is tied to it.
fn tied(seed: u64, format: WeightFormat) -> Export {
    let model = method("forward", &[2], |b, x| {
        let table = b.constant(table(seed));
        let rows = b.embedding(table, x)?;
        Ok(vec![rows, b.linear(rows, table, None)?])
    });
    Export::new(model).compress_with(move |_| Some(format))
}

/// The root mean square of the error, over that of `expected`.
fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let error: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (error / expected.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

#[test]
fn a_tied_table_is_stored_once_and_loses_only_what_rounding_must() {
    let values = numbers(1, ROWS * WIDTH);
    let rows = [&values[47 * WIDTH..], &values[..WIDTH]].concat();
    let scores = plain_linear(&rows, &values, &[0.0; ROWS]);
    // Rounding uniform numbers to n levels leaves a relative error of 1 / n.
    for (format, bytes, rounding) in [
        (WeightFormat::BFloat16, 2 * ROWS * WIDTH, 1.0 / 256.0),
        (WeightFormat::Float16, 2 * ROWS * WIDTH, 1.0 / 2048.0),
        (WeightFormat::Int8, ROWS * (WIDTH + 4), 1.0 / 250.0),
        (WeightFormat::Int4, ROWS * (WIDTH / 2 + 4), 1.0 / 14.0),
    ] {
        for backend in Backend::ALL {
            let (module, report) = Folder::new().export(backend.add_to(tied(1, format)));
            assert_eq!(report.data[0].constant_bytes, bytes as u64, "{format:?} {backend:?}");
            let outputs = call(&mut module.session(), "forward", &[tensor(&[47.0, 0.0], &[2])]);
            assert!(relative_error(&outputs[0], &rows) < rounding, "{format:?} {backend:?}");
            assert!(
                relative_error(&outputs[1], &scores) < 2.0 * rounding,
                "{format:?} {backend:?}"
            );
        }
    }
}

#[test]
fn refitting_quantizes_as_exporting_does() {
    for format in [WeightFormat::BFloat16, WeightFormat::Int8, WeightFormat::Int4] {
        let export =
            |seed| Backend::Xnn.add_to(tied(seed, format)).rotate_quantized(true).swappable(true);
        let folder = Folder::new();
        folder.export(export(1));
        let program = Program::open(folder.path("model.pte")).unwrap();
        Refit::new(&program, [table(2)]).unwrap().weights(folder.rest("new.ptd")).write().unwrap();
        let modules = [folder.open("model.pte", &["new.ptd"]), Folder::new().export(export(2)).0];
        let [refitted, exported] =
            modules.map(|it| call(&mut it.session(), "forward", &[tensor(&[3.0, 4.0], &[2])]));
        assert_eq!(refitted, exported);
    }
}

#[test]
fn rotating_shrinks_what_an_outlier_costs_the_other_inputs() {
    let mut x = numbers(2, WIDTH);
    x[5] = 100.0;
    let exact = plain_linear(&x, &numbers(1, ROWS * WIDTH), &[0.0; ROWS]);
    let [plain, rotated] = [false, true].map(|rotates| {
        // The two have the same weights, and only XNNPACK rounds the input.
        let [rounded, unrounded] = [Backend::Xnn, Backend::Portable].map(|backend| {
            let layer = |b: &Builder, x| Ok(vec![b.linear(x, b.constant(table(1)), None)?]);
            let export = Export::new(method("forward", &[1, WIDTH], layer));
            let export = export.compress_with(|_| Some(WeightFormat::Int8));
            let module = Folder::new().export(backend.add_to(export.rotate_quantized(rotates))).0;
            forward(&module, tensor(&x, &[1, WIDTH]))
        });
        assert!(relative_error(&unrounded, &exact) < 0.01);
        relative_error(&rounded, &unrounded)
    });
    assert!(rotated < plain / 2.0, "{rotated} against {plain}");
}

const CHANNELS: usize = 16;
const FILTER: [usize; 4] = [CHANNELS, CHANNELS, 3, 3];

fn convolutions(seed: u64) -> Export {
    Export::new(method("forward", &[1, CHANNELS, 5, 5], |b, mut x| {
        for (name, transposed) in [("down", false), ("up", true)] {
            let values = numbers(seed + u64::from(transposed), FILTER.iter().product());
            let filter = b.constant(parameter(name, &values, &FILTER));
            let args = args![x, filter, Arg::None, [1, 1], [0, 0], [1, 1], transposed, [0, 0], 1];
            x = b.call(Op::Convolution, args)?;
        }
        Ok(vec![x])
    }))
}

fn convolve(module: &unladen::Module) -> Vec<f32> {
    forward(module, tensor(&numbers(9, CHANNELS * 25), &[1, CHANNELS, 5, 5]))
}

#[test]
fn filters_are_stored_in_fewer_bits_and_refitted_so() {
    let len: usize = FILTER.iter().product();
    let exact = convolve(&Folder::new().export(convolutions(3)).0);
    for (format, bytes, rounding) in [
        (WeightFormat::Float16, 2 * len, 1.0 / 2048.0),
        (WeightFormat::BFloat16, 2 * len, 1.0 / 256.0),
        (WeightFormat::Int8, len + 4 * CHANNELS, 1.0 / 125.0),
        (WeightFormat::Int4, len + 4 * CHANNELS, 1.0 / 125.0),
    ] {
        for backend in Backend::ALL {
            let export = backend.add_to(convolutions(1)).compress_with(move |_| Some(format));
            let folder = Folder::new();
            let report = folder.export(export.swappable(true)).1;
            assert_eq!(report.data[0].constant_bytes, 2 * bytes as u64, "{format:?} {backend:?}");

            let program = Program::open(folder.path("model.pte")).unwrap();
            let filters = [("down", 3), ("up", 4)];
            let filters = filters.map(|(name, seed)| parameter(name, &numbers(seed, len), &FILTER));
            Refit::new(&program, filters).unwrap().weights(folder.rest("new.ptd")).write().unwrap();
            let found = convolve(&folder.open("model.pte", &["new.ptd"]));
            assert!(relative_error(&found, &exact) < 2.0 * rounding, "{format:?} {backend:?}");
        }
    }
}

#[test]
fn a_portable_layer_never_has_its_whole_weight_in_floats() {
    const SIDE: usize = 1536;
    let weight = numbers(1, SIDE * SIDE);
    let x = numbers(2, SIDE);
    let exact = plain_linear(&x, &weight, &[0.0; SIDE]);
    for (format, rounding) in [(WeightFormat::Int8, 1.0 / 250.0), (WeightFormat::Int4, 1.0 / 14.0)]
    {
        let weight = parameter("weight", &weight, &[SIDE, SIDE]);
        let layer = |b: &Builder, x| Ok(vec![b.linear(x, b.constant(weight.clone()), None)?]);
        let export = Export::new(method("forward", &[1, SIDE], layer));
        let module = Folder::new().export(export.compress_with(move |_| Some(format))).0;
        let arenas = module.memory_use("forward").unwrap().arenas;
        assert!(arenas < SIDE * SIDE, "{format:?}: {arenas}");
        assert!(relative_error(&forward(&module, tensor(&x, &[1, SIDE])), &exact) < 2.0 * rounding);
    }
}

#[test]
fn a_weight_beyond_the_range_of_f16_is_refused() {
    let weight = parameter("weight", &[1.0, 7e4], &[1, 2]);
    let layer = |b: &Builder, x| Ok(vec![b.linear(x, b.constant(weight.clone()), None)?]);
    let export = Export::new(method("forward", &[1, 2], layer));
    let export = export.compress_with(|_| Some(WeightFormat::Float16));
    let message = export.write(Folder::new().path("model.pte")).unwrap_err().to_string();
    assert!(message.contains("holds 70000") && message.contains("bf16"), "{message}");
}

#[test]
fn an_f16_weight_that_the_graph_widens_is_stored_as_it_came() {
    let half = table(1).cast(ScalarType::F16).unwrap().named("table").unwrap();
    let floats = half.cast(ScalarType::F32).unwrap().to_tensor().unwrap();
    let floats: &[f32] = floats.as_slice().unwrap();
    let scores = plain_linear(&floats[..WIDTH], floats, &[0.0; ROWS]);
    for backend in Backend::ALL {
        let model = method("forward", &[1], |b, x| {
            let table = b.cast(b.constant(half.clone()), ScalarType::F32)?;
            Ok(vec![b.matmul(b.embedding(table, x)?, b.transpose(table, 0, 1)?)?])
        });
        let (module, report) = Folder::new().export(backend.add_to(Export::new(model)));
        assert_eq!(report.data[0].constant_bytes, 2 * (ROWS * WIDTH) as u64, "{backend:?}");
        assert_close(&forward(&module, tensor(&[0.0], &[1])), &scores);
    }
}
