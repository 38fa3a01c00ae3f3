use std::collections::HashMap;

use unladen_tensor::ScalarType::{self, BF16, Bool, F16, F32, I8, I16, I32, I64, U8};

use super::*;
use crate::{args, sizes};

type Result<T = ()> = std::result::Result<T, GraphError>;

/// Runs the size nodes of a graph whose one input has `shape`, and gives each integer argument of
/// its last node.
fn run_sizes(graph: &Graph, shape: &[i64]) -> Vec<i64> {
    let mut held = HashMap::new();
    let mut ints = Vec::new();
    for node in &graph.body.nodes {
        let sizes = node.args.iter().flat_map(Arg::sizes);
        ints = sizes
            .map(|size| size.fixed().unwrap_or_else(|| held[&size.value().unwrap()]))
            .collect();
        let result = match node.op {
            Op::SymSize => shape[ints[0] as usize],
            Op::ScalarAdd => ints[0] + ints[1],
            Op::ScalarSub => ints[0] - ints[1],
            Op::ScalarMul => ints[0] * ints[1],
            Op::ScalarFloorDiv => (ints[0] as f64 / ints[1] as f64).floor() as i64,
            Op::ScalarMin => ints[0].min(ints[1]),
            Op::ScalarMax => ints[0].max(ints[1]),
            _ => continue,
        };
        held.insert(node.results[0], result);
    }
    ints
}

#[test]
fn symbolic_arithmetic_agrees_with_integers_and_stays_within_its_bounds() -> Result {
    let formulas: [fn(&Size, &Size) -> Size; 9] = [
        |a, b| (a + 1) * (b - 2) * 3 - a,
        |a, _| (((a - 1).floor_div(2) + 1 - 3).floor_div(2) + 1).ceil_div(3),
        |a, b| (a * 6 + b * 4 - 7).floor_div(4),
        |a, b| (a - b * 2).floor_div(-3),
        |a, b| ((a + 1) * (b + 2)).floor_div(b + 2),
        |a, b| (a - 5).floor_div(b) + (a - 9).modulo(b),
        |a, _| (Size::from(4) - a.modulo(4)).modulo(4),
        |a, b| a.at_most(b) * (a - 4).at_least(0),
        |a, b| (a - 6).wrapped(b),
    ];
    for formula in formulas {
        let b = Builder::new();
        let (rows, columns) = (b.dynamic(1..=12), b.dynamic(1..=5));
        b.input("x", F32, sizes![&rows * 2 + 1, &columns])?;
        let size = formula(&rows, &columns);
        b.output("y", b.full(sizes![], &size, I64)?);
        let mut graph = b.finish("forward")?.graph;
        graph.compute_sizes()?;
        graph.validate()?;
        for (rows, columns) in (1..=12).flat_map(|rows| (1..=5).map(move |columns| (rows, columns)))
        {
            let expected = formula(&rows.into(), &columns.into()).fixed().unwrap();
            assert_eq!(run_sizes(&graph, &[rows * 2 + 1, columns]), [expected], "{size}");
            assert!((size.lower()..=size.upper()).contains(&expected), "{size}");
        }
    }
    Ok(())
}

#[test]
fn sizes_simplify() {
    let b = Builder::new();
    let (n, m) = (b.dynamic(2..=48), b.dynamic(1..=4));
    assert_eq!((&n + 1) * 2 - &n, &n + 2);
    assert_eq!((&n * &m * 64).floor_div(&m * 4), &n * 16);
    assert_eq!(n.ceil_div(2).ceil_div(2), n.ceil_div(4));
    assert_eq!(n.at_most(512), n);
    assert_eq!((&n * 8).modulo(4), 0);
}

#[test]
fn runaway_sizes_are_refused() {
    let b = Builder::new();
    let squared = (0..40).fold(b.dynamic(1..=2) + 1, |size, _| &size * &size);
    for size in [squared, Size::from(i64::MAX) + 1, Size::from(3).floor_div(0), (-1).into()] {
        assert!(matches!(b.input("x", F32, [size]), Err(GraphError::Unrepresentable { .. })));
    }
}

#[test]
fn types_promote_as_in_pytorch() -> Result {
    let b = Builder::new();
    let vector = |dtype: ScalarType| Arg::from(b.full(sizes![2], 1, dtype).unwrap());
    let scalar = |dtype: ScalarType| Arg::from(b.full(sizes![], 1, dtype).unwrap());
    for (x, y, expected) in [
        (vector(U8), vector(I8), I16),
        (vector(F16), vector(BF16), F32),
        (vector(I64), vector(F16), F16),
        (vector(I32), scalar(I64), I32),
        (vector(I32), scalar(F16), F16),
        (vector(F16), scalar(F32), F16),
        (vector(Bool), 2.into(), I64),
        (vector(I32), 0.5.into(), F32),
        (vector(BF16), 0.1.into(), BF16),
    ] {
        assert_eq!(b.dtype(b.mul(x, y)?)?, expected);
    }
    Ok(())
}

#[test]
fn a_refusal_names_the_operator_and_the_types() -> Result {
    let b = Builder::new();
    let (x, weight) = (b.input("x", F32, [2, 3])?, b.input("weight", F32, [4, 5])?);
    assert_eq!(
        b.linear(x, weight, None).unwrap_err().to_string(),
        "linear cannot take (f32[2, 3], f32[4, 5], none): the inner sizes differ"
    );
    assert!(matches!(b.select(x, 1, 3), Err(GraphError::Index { .. })));
    assert!(matches!(b.transpose(x, 0, 2), Err(GraphError::Dimension { dim: 2, rank: 2 })));
    Ok(())
}

#[test]
fn composites_expand_into_kernels_of_the_same_type() -> Result {
    let b = Builder::new();
    let x = b.input("x", F32, sizes![b.dynamic(1..=4), 3, 8, 8])?;
    let (slopes, weight) = (b.input("slopes", F32, [3])?, b.input("weight", F32, [5, 4])?);
    let x = b.call(Op::BatchNorm, args![x, Arg::None, Arg::None, slopes, slopes, 1e-5])?;
    let x = b.call(Op::Prelu, args![b.unary(Op::HardSwish, b.matmul(x, x)?)?, slopes])?;
    let x = b.call(Op::MaxPool2d, args![x, [2, 2], [2, 2], [0, 0], [1, 1], false])?;
    let y = b.linear(x, weight, None)?;
    b.output("y", y);
    let mut graph = b.finish("forward")?.graph;
    graph.expand_composites()?;
    graph.validate()?;
    assert!(graph.body.nodes.iter().all(|node| node.op.kernel().is_some()));
    assert_eq!(graph.ty(graph.body.outputs[0]), graph.ty(y));
    Ok(())
}

#[test]
fn a_size_that_depends_on_data_keeps_its_source_alive() -> Result {
    let b = Builder::new();
    let x = b.input("x", F32, [6])?;
    b.unary(Op::Exp, x)?;
    let count = b.size(b.call(Op::Nonzero, args![x])?, 0)?;
    assert_eq!((count.lower(), count.upper()), (0, 6));
    b.output("y", b.arange(count, I64)?);
    let mut graph = b.finish("forward")?.graph;
    graph.remove_dead_nodes();
    graph.compute_sizes()?;
    let ops: Vec<_> = graph.body.nodes.iter().map(|node| node.op.clone()).collect();
    assert_eq!(ops, [Op::Nonzero, Op::SymSize, Op::Arange]);
    Ok(())
}

#[test]
fn a_value_cannot_be_read_outside_its_branch_or_after_it_is_overwritten() -> Result {
    let b = Builder::new();
    let (x, flag) = (b.input("x", F32, [2])?, b.input("flag", Bool, [1])?);
    let mut inner = x;
    b.cond(flag, |_| b.add(x, 1.0).inspect(|&sum| inner = sum).map(|sum| vec![sum]))?;
    b.output("y", inner);
    assert!(matches!(b.finish("forward"), Err(GraphError::Undefined { .. })));

    let b = Builder::new();
    let cache = b.zeroed_state("cache", F32, &[4])?;
    let bump = CustomOp { name: "test::bump".into(), overload: "out".into(), writes: vec![0] };
    b.update(cache, b.custom(bump, args![cache], Vec::new())?[0])?;
    b.output("stale", cache);
    assert!(matches!(b.finish("forward"), Err(GraphError::Overwritten { .. })));
    Ok(())
}
