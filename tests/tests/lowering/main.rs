//! Exports graphs for XNNPACK and for portable operators, and compares the two.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod random;

use unladen::export::graph::{Arg, Builder, GraphError, Method, Op, Size, Value};
use unladen::export::{Constant, Export, Report, XnnPartitioner, args, sizes};
use unladen::{Module, ScalarType, Tensor};

type Built = Result<Value, GraphError>;

fn numbers(shape: &[usize]) -> Vec<f32> {
    let count = shape.iter().product();
    let mut rng = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

fn weight(b: &Builder, shape: &[usize]) -> Value {
    b.constant(Constant::from_slice(&numbers(shape), shape).unwrap())
}

/// Checks that both exports agree on inputs of each shape, and reports on the delegated one.
fn compare(method: &Method, shapes: &[Vec<usize>]) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let [plain, lowered] = ["plain.pte", "lowered.pte"].map(|name| folder.path().join(name));
    Export::new(method.clone()).write(&plain).unwrap();
    let export = Export::new(method.clone()).partitioner(XnnPartitioner::default());
    let report = export.write(&lowered).unwrap();
    let modules = [plain, lowered].map(|path| Module::builder(path).threads(1).open().unwrap());
    for shape in shapes {
        let input = Tensor::new(numbers(shape), shape).unwrap();
        let run = |module: &Module| module.method("forward").and_then(|it| it.run([&input]));
        let outputs = modules.each_ref().map(run);
        let [expected, found] =
            outputs.map(|it| it.unwrap_or_else(|error| panic!("{error}\n{}", method.graph)));
        for (expected, found) in expected.iter().zip(&found) {
            assert_eq!(found.shape(), expected.shape(), "{}", method.graph);
            let [expected, found] = [expected, found].map(|it| it.as_slice::<f32>().unwrap());
            let tolerance = 1e-4 * expected.iter().fold(1_f32, |most, it| most.max(it.abs()));
            let close = expected.iter().zip(found).all(|(a, b)| (a - b).abs() <= tolerance);
            assert!(close, "{found:?} is not {expected:?}\n{}", method.graph);
        }
    }
    report
}

/// Compares the exports of a function of images, and gives why nodes stayed portable.
fn on_images(build: impl FnOnce(&Builder, Value) -> Built) -> Vec<String> {
    let b = Builder::new();
    let x = b.input("x", ScalarType::F32, sizes![b.dynamic(1..=3), 4, 6, 7]).unwrap();
    b.output("y", build(&b, x).unwrap());
    let report = compare(&b.finish("forward").unwrap(), &[vec![3, 4, 6, 7], vec![1, 4, 6, 7]]);
    assert!(report.delegated.iter().all(|share| share.partitions <= 1), "{report}");
    report.portable.into_iter().map(|nodes| nodes.reason).collect()
}

#[test]
fn what_xnnpack_lacks_is_rewritten_and_delegated_whole() {
    let cases: [fn(&Builder, Value) -> Built; 8] = [
        |b, x| b.call(Op::Sub, args![x, b.unary(Op::Tanh, x)?, 3]),
        |b, x| b.call(Op::AvgPool2d, args![x, [3, 3], [2, 2], [1, 1], true, true, Arg::None]),
        |b, x| b.call(Op::AdaptiveAvgPool2d, args![x, [3, 1]]),
        |b, x| b.call(Op::UpsampleNearest2d, args![b.unary(Op::Relu, x)?, [12, 21]]),
        |b, x| b.call(Op::PowScalar, args![x, 3]),
        |b, x| b.cat(&[x; 12], 2),
        |b, x| {
            let variance = b.unary(Op::Exp, weight(b, &[4]))?;
            b.call(
                Op::BatchNorm,
                args![x, weight(b, &[4]), Arg::None, weight(b, &[4]), variance, 1e-3],
            )
        },
        |b, x| {
            let (x, filter) = (b.flatten(x, 2, 3)?, weight(b, &[4, 3, 5]));
            b.call(Op::Convolution, args![x, filter, weight(b, &[6]), [2], [1], [2], true, [1], 2])
        },
    ];
    for (index, case) in cases.into_iter().enumerate() {
        assert_eq!(on_images(case), [""; 0], "case {index}");
    }
}

#[test]
fn what_xnnpack_would_get_wrong_stays_portable_with_its_reason() {
    let divisor =
        |b: &Builder, x| b.call(Op::AvgPool2d, args![x, [2, 2], [2, 2], [0, 0], false, true, 3]);
    assert_eq!(on_images(divisor), ["it has its own divisor"]);
    assert_eq!(on_images(|b, x| b.slice(x, 3, 0, 7, 2)), ["it has a step"]);
    assert_eq!(on_images(|b, x| b.pad(x, 3, -1, 2, 0.5)), ["its pad is negative"]);
    assert_eq!(on_images(|b, x| b.clamp(x, 0.5, -0.5)), ["its bounds leave no range"]);
    assert_eq!(on_images(|b, x| b.call(Op::Elu, args![x, 1.6, 1.05])), ["it is scaled"]);
}

#[test]
fn random_graphs_agree_whichever_sizes_vary() {
    for seed in 0..300 {
        let b = Builder::new();
        // Each bit of the seed lets one of the batch, the height and the width vary.
        let (largest, smallest) = ([2, 4, 8, 6], [1, 4, 5, 4]);
        let varies = |dim: usize| [seed & 1, 0, seed & 2, seed & 4][dim] != 0;
        let other: Vec<usize> =
            (0..4).map(|dim| if varies(dim) { smallest[dim] } else { largest[dim] }).collect();
        let sizes: Vec<Size> =
            (0..4).map(|dim| b.dynamic(other[dim] as i64..=largest[dim] as i64)).collect();
        random::grow(&b, b.input("x", ScalarType::F32, sizes).unwrap(), seed);
        compare(&b.finish("forward").unwrap(), &[largest.into(), other]);
    }
}
