//! The parts of transformers and mobile networks, which take one step each and give what their nodes do.

use fastrand::Rng;
use proptest::prelude::*;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_threads::Threads;

use super::harness::{Build, Runner, dims, output_layouts, run_once, tensor, window};
use crate::graph::Datatype::F32;
use crate::graph::{Convolution, ConvolutionKind, Dims, Graph, Op, Role, ValueId, Window};

const ADD: Op = Op::Binary(Binary::Add);
const MULTIPLY: Op = Op::Binary(Binary::Multiply);

/// Checks on random inputs that fusion and threads change nothing, and returns the fused steps.
fn fused_steps(mut graph: Graph, output: ValueId) -> Vec<String> {
    graph.output(output);
    let mut rng = Rng::with_seed(1);
    let inputs = graph.values.iter().filter(|value| matches!(value.role, Role::Input(_)));
    let mut noise = |dims: &Dims| (0..dims.numel()).map(|_| rng.f32() - 0.5).collect::<Vec<_>>();
    let inputs: Vec<_> = inputs.map(|value| tensor(&noise(&value.dims), &value.dims)).collect();
    let run = |fusion, threads| {
        let mut runner = Runner::new(&graph, fusion);
        runner.threads = Threads::new(threads);
        let results = runner.run(&inputs, &output_layouts(&graph)).unwrap();
        (results[0].as_slice::<f32>().unwrap().to_vec(), runner.steps)
    };
    let [(expected, _), (serial, steps), (shared, _)] = [run(false, 1), run(true, 1), run(true, 3)];
    for actual in [serial, shared] {
        assert_eq!(actual.len(), expected.len());
        for (at, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            assert!((actual - expected).abs() < 1e-5, "{actual} at {at} is not {expected}");
        }
    }
    steps
}

fn transpose(graph: &mut Graph, x: ValueId, permutation: [usize; 4]) -> ValueId {
    graph.apply(Op::Transpose { permutation: permutation.into() }, &[x])
}

/// Masked attention between inputs and a result of `[batch, position, head, dim]`.
fn attention(
    [batch, heads, rows, keys, dim]: [usize; 5],
    key_heads: usize,
    mask: &[usize],
) -> Vec<String> {
    let mut graph = Graph::default();
    let [queries, keys, values] = [
        ([batch, rows, heads, dim], [0, 2, 1, 3]),
        ([batch, keys, key_heads, dim], [0, 2, 3, 1]),
        ([batch, keys, key_heads, dim + 1], [0, 2, 1, 3]),
    ]
    .map(|(sizes, permutation)| {
        let input = graph.input(F32, &sizes);
        transpose(&mut graph, input, permutation)
    });
    let (mask, scale) = (graph.input(F32, mask), graph.input(F32, &[1]));
    let product = Op::BatchMatMul { transposed: false };
    let mut x = graph.apply(product, &[queries, keys]);
    x = graph.apply(ADD, &[mask, x]);
    x = graph.apply(MULTIPLY, &[x, scale]);
    x = graph.apply(Op::Softmax, &[x]);
    // A step between the two products, which could reuse the memory of the first one's operands.
    let values = graph.apply(Op::Unary(Unary::Abs), &[values]);
    x = graph.apply(product, &[x, values]);
    x = transpose(&mut graph, x, [0, 2, 1, 3]);
    fused_steps(graph, x)
}

const ATTENTION: &str = "BatchMatMul+Add+Multiply+Softmax+BatchMatMul";

#[test]
fn attention_is_one_step_with_no_copy() {
    assert_eq!(attention([2, 3, 5, 7, 4], 3, &[2, 1, 5, 7]), ["Abs", ATTENTION]);
}

#[test]
fn attention_takes_over_the_scales_of_queries_and_keys_that_nothing_else_reads() {
    for keys_are_values in [false, true] {
        let mut graph = Graph::default();
        let [queries, keys, values] = [(); 3].map(|()| graph.input(F32, &[2, 5, 5]));
        let (mask, factor) = (graph.input(F32, &[2, 5, 5]), graph.input(F32, &[1]));
        let [queries, keys] = [queries, keys].map(|input| {
            let computed = graph.apply(Op::Unary(Unary::Tanh), &[input]);
            graph.apply(MULTIPLY, &[computed, factor])
        });
        let mut x = graph.apply(Op::BatchMatMul { transposed: true }, &[queries, keys]);
        x = graph.apply(ADD, &[x, mask]);
        x = graph.apply(Op::Softmax, &[x]);
        let values = if keys_are_values { keys } else { values };
        x = graph.apply(Op::BatchMatMul { transposed: false }, &[x, values]);
        let key_step = if keys_are_values { "Tanh+Multiply" } else { "Tanh" };
        let expected = ["Tanh", key_step, "BatchMatMul+Add+Softmax+BatchMatMul"];
        assert_eq!(fused_steps(graph, x), expected);
    }
}

#[test]
fn queries_are_scaled_before_their_products_could_overflow() {
    let mut graph = Graph::default();
    let x = graph.input(F32, &[1, 2, 2]);
    let [large, small] = [1e19_f32, 1e-19].map(|number| graph.inline(F32, &[number], &[1]));
    let [queries, keys] = [(); 2].map(|()| {
        let raised = graph.apply(MULTIPLY, &[x, large]);
        graph.apply(MULTIPLY, &[raised, small])
    });
    let scores = graph.apply(Op::BatchMatMul { transposed: true }, &[queries, keys]);
    let weights = graph.apply(Op::Softmax, &[scores]);
    let result = graph.apply(Op::BatchMatMul { transposed: false }, &[weights, x]);
    graph.output(result);
    let inputs = [tensor(&[10.0_f32, 0.0, 0.0, 10.0], &[1, 2, 2])];
    let outputs = Runner::new(&graph, true).run(&inputs, &output_layouts(&graph)).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [10.0, 0.0, 0.0, 10.0]);
}

#[test]
fn blocks_of_scores_may_reach_across_a_batch() {
    assert_eq!(attention([2, 2, 101, 700, 2], 1, &[2, 2, 101, 700]), ["Abs", ATTENTION]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn attention_of_any_size_matches_its_nodes(
        sizes in [1..3_usize, 1..4_usize, 1..6_usize, 1..20_usize, 1..5_usize],
        shared_keys: bool,
        repeats: [bool; 4],
    ) {
        let mask: [_; 4] = std::array::from_fn(|axis| if repeats[axis] { 1 } else { sizes[axis] });
        let steps = attention(sizes, if shared_keys { 1 } else { sizes[1] }, &mask);
        // What is added to all of a query's scores alike masks nothing.
        let is_mask = mask[3] == sizes[3];
        prop_assert_eq!(steps.iter().any(|step| step == ATTENTION), is_mask, "{:?}", steps);
    }

    #[test]
    fn a_rotary_embedding_is_one_step(
        [heads, rows] in [1..4_usize, 1..5_usize],
        halves in [1..20_usize, 1..20_usize],
        narrow_cos: bool,
        swapped: bool,
        negates: bool,
    ) {
        let (mut graph, width) = (Graph::default(), halves[0] + halves[1]);
        let x = graph.input(F32, &[2, rows, heads, width]);
        let cos = graph.input(F32, &[rows, if narrow_cos { 1 } else { width }]);
        let sin = graph.input(F32, &[2, 1, rows, width]);
        let x = transpose(&mut graph, x, [0, 2, 1, 3]);
        let [first, second] = [(0, halves[0]), (halves[0], halves[1])].map(|(start, len)| {
            let (offsets, sizes) = (dims(&[0, 0, 0, start]), dims(&[2, heads, rows, len]));
            graph.apply(Op::Slice { offsets, sizes }, &[x])
        });
        let pair = |left, right| if swapped { [right, left] } else { [left, right] };
        let straight = graph.apply(MULTIPLY, &pair(x, cos));
        let second = if negates { graph.apply(Op::Unary(Unary::Negate), &[second]) } else { second };
        let turned = graph.apply(Op::Concat { axis: 3 }, &[second, first]);
        let crossed = graph.apply(MULTIPLY, &pair(turned, sin));
        let y = graph.apply(ADD, &pair(straight, crossed));
        prop_assert_eq!(fused_steps(graph, y), ["Rotary"]);
    }
}

#[test]
fn elementwise_nodes_between_opposite_transposes_need_no_copy() {
    let mut graph = Graph::default();
    let (image, scale) = (graph.input(F32, &[2, 3, 4, 5]), graph.input(F32, &[5, 1, 1]));
    let mut x = transpose(&mut graph, image, [0, 3, 1, 2]);
    x = graph.apply(MULTIPLY, &[scale, x]);
    x = graph.apply(Op::Unary(Unary::Tanh), &[x]);
    x = transpose(&mut graph, x, [0, 2, 3, 1]);
    assert_eq!(fused_steps(graph, x), ["Multiply+Tanh"]);
}

/// A weighted RMS norm of `[2, 3, 20]`, whose means are over `images` and come back as `means`.
fn rms_norm(images: [usize; 4], means: &[usize]) -> Vec<String> {
    let mut graph = Graph::default();
    let (x, weight) = (graph.input(F32, &[2, 3, 20]), graph.input(F32, &[20]));
    let epsilon = graph.inline(F32, &[0.25_f32], &[1]);
    let mut y = graph.apply(MULTIPLY, &[x, x]);
    y = graph.apply(Op::Reshape { shape: images.into() }, &[y]);
    y = graph.apply(Op::GlobalAveragePool { keep_dims: true }, &[y]);
    y = graph.apply(Op::Reshape { shape: dims(means) }, &[y]);
    y = graph.apply(ADD, &[y, epsilon]);
    y = graph.apply(Op::Unary(Unary::Rsqrt), &[y]);
    y = graph.apply(MULTIPLY, &[x, y]);
    y = graph.apply(MULTIPLY, &[weight, y]);
    fused_steps(graph, y)
}

/// What a graph with one input gives for this shape, which must not depend on fusion.
fn run_on(mut graph: Graph, output: ValueId, shape: &[usize]) -> Vec<f32> {
    graph.output(output);
    let values = Vec::from_iter((1..=shape.iter().product::<usize>()).map(|at| at as f32));
    run_once(&graph, &[tensor(&values, shape)])
}

#[test]
fn a_norm_whose_mean_spans_rows_of_another_shape_is_not_taken_for_an_rms_norm() {
    let mut graph = Graph::default();
    let (x, epsilon) = (graph.input(F32, &[2, 4]), graph.inline(F32, &[1.5_f32], &[1]));
    let mut y = graph.apply(MULTIPLY, &[x, x]);
    y = graph.apply(Op::Reshape { shape: [0, 1, 4, 1].into() }, &[y]);
    y = graph.apply(Op::GlobalAveragePool { keep_dims: true }, &[y]);
    y = graph.apply(Op::Reshape { shape: [0, 1].into() }, &[y]);
    y = graph.apply(ADD, &[y, epsilon]);
    y = graph.apply(Op::Unary(Unary::Rsqrt), &[y]);
    y = graph.apply(MULTIPLY, &[x, y]);
    // The mean square of all four is 7.5, so each is divided by three.
    let thirds = run_on(graph, y, &[2, 2]);
    assert_eq!(
        Vec::from_iter(thirds.iter().map(|it| (300.0 * it).round())),
        [100., 200., 300., 400.]
    );
}

#[test]
fn an_image_without_rows_is_padded_and_then_convolved() {
    let mut graph = Graph::default();
    let x = graph.input(F32, &[1, 3, 1, 1]);
    let filter = graph.inline(F32, &[2.0_f32], &[1, 1, 1, 1]);
    let bias = graph.inline(F32, &[0.5_f32], &[1]);
    let (before, after) = ([0, 1, 0, 0].into(), [0, 1, 0, 0].into());
    let padded = graph.apply(Op::Pad { before, after, value: 0.0 }, &[x]);
    let (kind, window) = (ConvolutionKind::Conv2d, window(1, 1));
    let convolution = Convolution { kind, window, groups: 1, group_inputs: 1, group_outputs: 1 };
    let y = graph.apply(Op::Convolution(convolution), &[padded, filter, bias]);
    assert_eq!(run_on(graph, y, &[1, 0, 1, 1]), [0.5, 0.5]);
}

#[test]
fn an_rms_norm_is_one_step_and_other_means_are_left_alone() {
    assert_eq!(rms_norm([0, 1, 20, 1], &[2, 0, 1]), ["RmsNorm+Multiply"]);
    assert_eq!(rms_norm([0, 1, 20, 2], &[2, 3, 1]).len(), 3);
    assert_eq!(rms_norm([0, 3, 20, 1], &[2, 1, 1]).len(), 3);
}

#[test]
fn a_mobile_block_is_one_step_unless_an_inner_image_has_another_reader() {
    for (shared, expected) in [(false, 1), (true, 3)] {
        let mut graph = Graph::default();
        let mut images = vec![graph.input(F32, &[2, 9, 5, 20])];
        for (kind, side, groups, width) in [
            (ConvolutionKind::Conv2d, 1, 1, 20),
            (ConvolutionKind::DepthwiseConv2d, 3, 20, 1),
            (ConvolutionKind::Conv2d, 1, 1, 20),
        ] {
            let (ones, half) = ([1; 2], [side / 2; 2]);
            let window = Window {
                kernel: [side; 2],
                stride: ones,
                dilation: ones,
                before: half,
                after: half,
            };
            let stage =
                Convolution { kind, window, groups, group_inputs: width, group_outputs: width };
            let inputs = [
                images[images.len() - 1],
                graph.input(F32, &stage.filter_dims()),
                graph.input(F32, &[20]),
            ];
            images.push(graph.apply(Op::Convolution(stage), &inputs));
            graph.nodes.last_mut().unwrap().clamp =
                Clamp { min: -0.1 * images.len() as f32, ..Clamp::NONE };
        }
        graph.nodes[2].clamp = Clamp::NONE;
        let sum = graph.apply(ADD, &[images[3], images[usize::from(shared)]]);
        assert_eq!(fused_steps(graph, sum).len(), expected);
    }
}
