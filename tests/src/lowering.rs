//! Exports a graph for XNNPACK and for portable operators, and compares both with the plain interpreter.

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

/// Checks that both exports, fused, give what the plain interpreter makes of the portable one, in a
/// session of two rounds of calls with each shape. Reports on the delegated export.
///
/// All run on the instruction set `isa`, or on the fastest.
pub fn compare_exports(method: &Method, shapes: &[Vec<usize>], isa: Option<&str>) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let [portable, lowered] = ["portable.pte", "lowered.pte"].map(|name| folder.path().join(name));
    let write = |export: Export, path| {
        export.write(path).unwrap_or_else(|error| panic!("{error}\n{}", method.graph))
    };
    write(Export::new(method.clone()), &portable);
    let export = Export::new(method.clone()).partitioner(XnnPartitioner::default());
    let report = write(export, &lowered);

    let results = |path, fusion: bool| {
        let mut builder = Module::builder(path).threads(1).option("Interpreter", "fusion", fusion);
        if let Some(isa) = isa {
            builder = builder.option("XnnpackBackend", "isa", isa);
        }
        let mut session = builder.open().unwrap().session();
        let mut results = Vec::new();
        for shape in shapes.iter().chain(shapes) {
            let input = Tensor::new(numbers(shape, 1.0), shape).unwrap();
            let outputs = session.run("forward", [&input]).and_then(|it| it.to_tensors());
            results.extend(outputs.unwrap_or_else(|error| panic!("{error}\n{}", method.graph)));
        }
        results
    };
    let expected = results(&portable, false);
    for path in [&portable, &lowered] {
        for (index, (expected, found)) in expected.iter().zip(results(path, true)).enumerate() {
            if let Some(difference) = difference(expected, &found) {
                panic!("{path:?}, result {index} of {shapes:?}: {difference}\n{}", method.graph);
            }
        }
    }
    report
}

fn difference(expected: &Tensor, found: &Tensor) -> Option<String> {
    if found.shape() != expected.shape() {
        return Some(format!("it is {found:?}, not {expected:?}"));
    }
    let [expected, found] = [expected, found].map(|it| it.as_slice::<f32>().unwrap());
    let tolerance = 1e-4 * expected.iter().fold(1_f32, |most, it| most.max(it.abs()));
    let is_close = |at: &usize| (expected[*at] - found[*at]).abs() <= tolerance;
    let at = (0..found.len()).find(|at| !is_close(at))?;
    Some(format!("element {at} is {}, not {}", found[at], expected[at]))
}
