use unladen_tensor::ScalarType::{F32, I64};

use super::*;
use crate::graph::{Arg, Builder, GraphError, Op};
use crate::lowering::{Constants, Declined, Lowered, Lowering, Partition, Partitioner, cut};
use crate::{args, sizes};

fn parameter(b: &Builder, name: &str, shape: &[usize]) -> Value {
    let values = vec![2.0_f32; shape.iter().product()];
    b.constant(Constant::from_slice(&values, shape).unwrap().named(name).unwrap())
}

fn optimized(
    rules: &Rules,
    shape: &[usize],
    body: impl FnOnce(&Builder, Value) -> Result<Value, GraphError>,
) -> Graph {
    let b = Builder::new();
    b.output("y", body(&b, b.input("x", F32, shape).unwrap()).unwrap());
    let mut graph = b.finish("forward").unwrap().graph;
    optimize(&mut graph, rules).unwrap();
    graph.validate().unwrap();
    graph
}

fn ops(graph: &Graph) -> Vec<Op> {
    graph.body.nodes.iter().map(|node| node.op.clone()).collect()
}

#[test]
fn copies_views_and_transposes_that_cancel_are_removed() {
    let graph = optimized(&Rules::default(), &[2, 3, 4], |b, x| {
        let turned = b.permute(b.unary(Op::Clone, b.permute(x, &[1, 2, 0])?)?, &[2, 0, 1])?;
        b.view(b.view(b.mul(turned, 1.0)?, sizes![24])?, sizes![6, 4])
    });
    assert_eq!(ops(&graph), [Op::View]);
    assert_eq!(graph.body.nodes[0].args[0], Arg::Value(graph.body.inputs[0]));
}

#[test]
fn equal_calls_are_merged_unless_they_are_random_or_differ_in_a_sign() {
    let graph = optimized(&Rules::default(), &[2], |b, x| {
        let noise = || b.call_as(Op::Rand, args![[2]], F32);
        let parts =
            [b.add(x, 2.0)?, b.add(x, 2.0)?, b.mul(x, 0.0)?, b.mul(x, -0.0)?, noise()?, noise()?];
        b.cat(&parts, 0)
    });
    assert_eq!(ops(&graph), [Op::Add, Op::Mul, Op::Mul, Op::Rand, Op::Rand, Op::Cat]);
}

#[test]
fn a_corner_of_a_large_constant_is_folded_and_the_whole_is_not() {
    let ones = |b: &Builder| b.full(sizes![1024, 1024], 3.0, F32);
    let corner = optimized(&Rules::default(), &[1024], |b, x| b.add(x, b.select(ones(b)?, 0, 5)?));
    assert_eq!(ops(&corner), [Op::Add]);
    let row = corner.constant(corner.body.nodes[0].operands()[1]).unwrap().to_tensor().unwrap();
    assert_eq!(row.as_slice::<f32>().unwrap(), [3.0; 1024]);
    let whole = optimized(&Rules::default(), &[1024], |b, x| b.add(x, ones(b)?));
    assert_eq!(ops(&whole), [Op::Full, Op::Add]);
}

#[test]
fn parameters_are_combined_only_within_one_file_and_never_if_swappable() {
    let apart = Rules { files: [("a".into(), 0), ("b".into(), 1)].into(), ..Rules::default() };
    let swappable = Rules { swappable: ["b".into()].into(), ..Rules::default() };
    for (rules, nodes) in [(Rules::default(), 1), (apart, 2), (swappable, 2)] {
        let graph = optimized(&rules, &[2], |b, x| {
            b.add(x, b.mul(parameter(b, "a", &[2]), parameter(b, "b", &[2]))?)
        });
        assert_eq!(graph.body.nodes.len(), nodes, "{rules:?}");
    }
}

#[test]
fn a_decomposed_linear_layer_is_put_together_again() {
    let graph = optimized(&Rules::default(), &[2, 3, 4], |b, x| {
        let (weight, bias) = (parameter(b, "weight", &[5, 4]), parameter(b, "bias", &[5]));
        let rows =
            b.call(Op::Addmm, args![bias, b.flatten(x, 0, 1)?, b.transpose(weight, 0, 1)?])?;
        b.view(rows, sizes![2, 3, 5])
    });
    assert_eq!(ops(&graph), [Op::Linear]);
}

#[test]
fn a_batch_norm_is_folded_unless_its_parameters_go_elsewhere() {
    let apart = Rules { files: [("filter".into(), 0)].into(), ..Rules::default() };
    for (rules, nodes) in [(Rules::default(), 1), (apart, 2)] {
        let graph = optimized(&rules, &[1, 4, 5], |b, x| {
            let filter = parameter(b, "filter", &[4, 3, 2]);
            let x =
                b.call(Op::Convolution, args![x, filter, Arg::None, [1], [0], [1], true, [0], 2])?;
            let [mean, variance] = ["mean", "variance"].map(|name| parameter(b, name, &[6]));
            b.call(Op::BatchNorm, args![x, Arg::None, Arg::None, mean, variance, 1e-5])
        });
        assert_eq!(graph.body.nodes.len(), nodes);
    }
}

/// A convolution of `x`, and the weight, the bias, the mean and the variance of a norm for it.
fn convolution_and_vectors(
    b: &Builder,
    x: Value,
    shape: &[i64],
) -> Result<(Value, [Value; 4]), GraphError> {
    let filter = parameter(b, "filter", &[4, 3, 1]);
    let x = b.call(Op::Convolution, args![x, filter, Arg::None, [1], [0], [1], false, [0], 1])?;
    let vectors = [("weight", 3.0), ("bias", 5.0), ("mean", 7.0), ("variance", 3.75_f32)];
    let vectors = vectors.map(|(name, number)| {
        let vector = Constant::from_slice(&[number; 4], &[4]).unwrap().named(name).unwrap();
        b.view(b.constant(vector), shape.iter().map(|&size| size.into()).collect()).unwrap()
    });
    Ok((x, vectors))
}

#[test]
fn a_batch_norm_that_is_written_out_is_folded_so_that_a_refit_can_repeat_it() {
    let names = ["filter", "weight", "bias", "mean", "variance"];
    let swappable = Rules { swappable: names.map(Into::into).into(), ..Rules::default() };
    let spellings = [(true, &[1, 4, 1][..]), (true, &[4, 1]), (false, &[1, 4, 1])];
    let fixed = Rules::default();
    let cases = [&swappable, &fixed].map(|rules| spellings.map(|it| (rules, it)));
    for (rules, (is_joined, shape)) in cases.into_iter().flatten() {
        let graph = optimized(rules, &[1, 3, 4], |b, x| {
            let (x, [weight, bias, mean, variance]) = convolution_and_vectors(b, x, shape)?;
            let sum = b.add(variance, 0.25)?;
            if is_joined {
                let scale = b.mul(weight, b.unary(Op::Rsqrt, sum)?)?;
                return b.add(b.mul(x, scale)?, b.sub(bias, b.mul(mean, scale)?)?);
            }
            let normal = b.div(b.sub(x, mean)?, b.unary(Op::Sqrt, sum)?)?;
            b.add(b.mul(weight, normal)?, bias)
        });
        assert_eq!(ops(&graph), [Op::Convolution]);
        for (position, expected) in [(1, &[3.0; 12][..]), (2, &[-5.5; 4])] {
            let folded = graph.constant(graph.body.nodes[0].operands()[position]).unwrap();
            assert_eq!(folded.to_tensor().unwrap().as_slice::<f32>().unwrap(), expected);
        }
    }
}

#[test]
fn a_scale_and_a_shift_are_folded_only_if_they_run_along_the_channels() {
    for (shape, nodes) in [(&[1, 4, 1][..], 1), (&[4], 3), (&[1, 1, 4], 3), (&[1, 1, 4, 1], 3)] {
        let graph = optimized(&Rules::default(), &[1, 3, 4], |b, x| {
            let (x, [scale, shift, ..]) = convolution_and_vectors(b, x, shape)?;
            b.add(b.mul(x, scale)?, shift)
        });
        assert_eq!(graph.body.nodes.len(), nodes, "{shape:?}");
    }
}

#[test]
fn products_of_constants_are_folded_unless_they_are_of_low_rank() {
    for (inner, expected) in [(16, &[Op::Add][..]), (1, &[Op::MatMul, Op::Add])] {
        let graph = optimized(&Rules::default(), &[16], |b, x| {
            let left = b.linear(
                parameter(b, "a", &[2, 1, 16, 16]),
                parameter(b, "w", &[inner, 16]),
                None,
            )?;
            b.add(x, b.matmul(left, parameter(b, "b", &[2, 1, inner, 16]))?)
        });
        assert_eq!(ops(&graph), expected);
        if let Some(product) =
            graph.constant(graph.body.nodes[0].operands()[1]).filter(|_| inner > 1)
        {
            assert_eq!(product.to_tensor().unwrap().as_slice::<f32>().unwrap(), [2048.0; 512]);
        }
    }
}

#[test]
fn integer_remainders_and_empty_products_reach_no_kernel() {
    let b = Builder::new();
    let (x, empty) = (b.input("x", I64, [3]).unwrap(), b.input("empty", F32, [2, 0]).unwrap());
    b.output("remainder", b.binary(Op::Remainder, x, 3).unwrap());
    b.output("product", b.linear(empty, empty, None).unwrap());
    let mut graph = b.finish("forward").unwrap().graph;
    finish(&mut graph, &Rules::default()).unwrap();
    assert_eq!(ops(&graph), [Op::DivRounded, Op::Mul, Op::Sub]);
}

#[test]
fn the_key_of_a_folded_constant_depends_only_on_how_it_is_made() {
    let keys = |order: [i64; 2]| {
        let graph = optimized(&Rules::default(), &[2], |b, x| {
            let table = parameter(b, "table", &[2, 2]);
            order.into_iter().try_fold(x, |x, row| {
                b.add(b.add(x, b.select(table, 0, row)?)?, b.sum(table, &[row], false)?)
            })
        });
        let constants = graph.body.captures().into_iter().filter_map(|it| graph.constant(it));
        constants.filter_map(Constant::label).collect::<Vec<_>>()
    };
    let (forward, mut backward) = (keys([0, 1]), keys([1, 0]));
    backward.rotate_left(2);
    assert_eq!(forward, backward);
    assert_eq!(HashSet::<&String>::from_iter(&forward).len(), 4);
}

struct Adder;

impl Partitioner for Adder {
    fn lowering(&self) -> &dyn Lowering {
        self
    }

    fn check(&self, _: &Graph, node: &Node) -> Result<(), Declined> {
        if node.op == Op::Add { Ok(()) } else { Err("it only adds".into()) }
    }
}

impl Lowering for Adder {
    fn id(&self) -> &str {
        "Adder"
    }

    fn lower(&self, all: &[Partition<'_>], _: &mut Constants) -> Result<Vec<Lowered>> {
        Ok(all.iter().map(|_| Lowered::new(|_| Ok(Vec::new()))).collect())
    }
}

#[test]
fn twenty_thousand_nodes_with_residuals_get_the_fewest_partitions() {
    let mut graph = optimized(&Rules::default(), &[2], |b, x| {
        (0..5000).try_fold(x, |x, _| {
            let inner = b.unary(Op::Sin, b.add(b.add(x, x)?, x)?)?;
            b.add(inner, x)
        })
    });
    let cut = cut("forward", &mut graph, &Adder, 0);
    assert_eq!((cut.bodies.len(), cut.declined.len()), (5001, 5000));
    graph.validate().unwrap();
}
