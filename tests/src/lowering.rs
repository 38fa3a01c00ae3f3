//! Exports a graph for XNNPACK and for portable operators, and compares the two.

use unladen::export::graph::{Builder, Method, Value};
use unladen::export::{Constant, Export, Report, XnnPartitioner};
use unladen::{Module, Tensor};

/// Numbers of at most `scale` that depend only on how many they are.
pub(crate) fn numbers(shape: &[usize], scale: f32) -> Vec<f32> {
    let count = shape.iter().product();
    let mut rng = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| (rng.f32() * 2.0 - 1.0) * scale).collect()
}

/// A constant of numbers between -1 and 1.
pub fn weight(b: &Builder, shape: &[usize]) -> Value {
    b.constant(Constant::from_slice(&numbers(shape, 1.0), shape).unwrap())
}

/// Checks that both exports agree on inputs of each shape, and reports on the delegated one. That
/// runs on the instruction set `isa`, or on the fastest.
pub fn compare_exports(method: &Method, shapes: &[Vec<usize>], isa: Option<&str>) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let [plain, lowered] = ["plain.pte", "lowered.pte"].map(|name| folder.path().join(name));
    let write = |export: Export, path| {
        export.write(path).unwrap_or_else(|error| panic!("{error}\n{}", method.graph))
    };
    write(Export::new(method.clone()), &plain);
    let export = Export::new(method.clone()).partitioner(XnnPartitioner::default());
    let report = write(export, &lowered);
    let modules = [plain, lowered].map(|path| {
        let builder = Module::builder(path).threads(1);
        let builder =
            isa.into_iter().fold(builder, |it, isa| it.option("XnnpackBackend", "isa", isa));
        builder.open().unwrap()
    });
    for shape in shapes {
        let input = Tensor::new(numbers(shape, 1.0), shape).unwrap();
        let run = |module: &Module| module.method("forward").and_then(|it| it.run([&input]));
        let outputs = modules.each_ref().map(run);
        let [expected, found] =
            outputs.map(|it| it.unwrap_or_else(|error| panic!("{error}\n{}", method.graph)));
        for (output, (expected, found)) in expected.iter().zip(&found).enumerate() {
            assert_eq!(found.shape(), expected.shape(), "{}", method.graph);
            let [expected, found] = [expected, found].map(|it| it.as_slice::<f32>().unwrap());
            let tolerance = 1e-4 * expected.iter().fold(1_f32, |most, it| most.max(it.abs()));
            for (at, (expected, found)) in expected.iter().zip(found).enumerate() {
                assert!(
                    (expected - found).abs() <= tolerance,
                    "for {shape:?}, output {output}[{at}] is {found}, not {expected}\n{}",
                    method.graph
                );
            }
        }
    }
    report
}
