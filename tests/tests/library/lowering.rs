//! Exports graphs for XNNPACK and for portable operators, and compares the two.

use unladen::ScalarType;
use unladen::export::graph::{Arg, Builder, GraphError, Op, Value};
use unladen::export::{args, sizes};
use unladen_tests::{compare_exports, random_graph, weight};

type Built = Result<Value, GraphError>;

/// Compares the exports of a function of images, and gives why nodes stayed portable.
fn on_images(build: impl FnOnce(&Builder, Value) -> Built) -> Vec<String> {
    let b = Builder::new();
    let x = b.input("x", ScalarType::F32, sizes![b.dynamic(1..=3), 4, 6, 7]).unwrap();
    b.output("y", build(&b, x).unwrap());
    let report =
        compare_exports(&b.finish("forward").unwrap(), &[vec![3, 4, 6, 7], vec![1, 4, 6, 7]], None);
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
        let (method, shapes) = random_graph(seed << 32..);
        compare_exports(&method, &shapes, None);
    }
}
