//! Nodes and arguments that the corpus lacks.

use half::{bf16, f16};
use unladen_backend_api::ErrorKind;
use unladen_kernels::elementwise::{Binary, Clamp};
use unladen_tensor::{DimOrder, Layout, ScalarType, Tensor};

use super::harness::{Build, Runner, output_layouts, run_once, tensor, window};
use crate::graph::Datatype::{Bf16, F16, F32, Qint8};
use crate::graph::{Graph, Op, Quantization, Role};

#[test]
fn argmax_pooling_gives_values_and_wide_indices() {
    let mut graph = Graph::default();
    let x = graph.input(F32, &[1, 2, 4, 1]);
    let indices = graph.plain_value(crate::graph::Datatype::Int32, &[1, 1, 2, 1], Role::Internal);
    let values = graph.apply(Op::ArgMaxPool { window: window(2, 2), indices }, &[x]);
    graph.output(values);
    graph.output(indices);
    let layouts =
        [ScalarType::F32, ScalarType::I64].map(|dtype| Layout::new(dtype, [1, 1, 2, 1]).unwrap());
    let image = tensor(&[1.0_f32, 9.0, 2.0, 3.0, 4.0, 5.0, 8.0, 7.0], &[1, 2, 4, 1]);
    let results = Runner::new(&graph, true).run(&[image], &layouts).unwrap();
    assert_eq!(results[0].as_slice::<f32>().unwrap(), [9.0, 8.0]);
    assert_eq!(results[1].as_slice::<i64>().unwrap(), [2, 1]);
}

#[test]
fn a_filter_and_a_bias_can_be_inputs() {
    let mut graph = Graph::default();
    let inputs = [&[1, 2][..], &[2, 3], &[3]].map(|sizes| graph.input(F32, sizes));
    let y = graph.apply(Op::FullyConnected { transposed: true }, &inputs);
    graph.output(y);
    let filter = tensor(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]);
    let inputs = [tensor(&[1.0_f32, 10.0], &[1, 2]), filter, tensor(&[0.5_f32; 3], &[3])];
    assert_eq!(run_once::<f32>(&graph, &inputs), [41.5, 52.5, 63.5]);
}

#[test]
fn half_weights_are_read_in_place_and_only_fusion_skips_rounding() {
    let mut graph = Graph::default();
    let x = graph.input(F16, &[2]);
    let filter = graph.inline(Bf16, &[2048.0, 0.5].map(bf16::from_f32), &[1, 2]);
    let product = graph.apply(Op::FullyConnected { transposed: false }, &[x, filter]);
    let offset = graph.inline(F32, &[2047.0_f32], &[1]);
    let y = graph.apply(Op::Binary(Binary::Subtract), &[product, offset]);
    graph.output(y);
    for (fusion, expected, product) in
        [(false, 1.0, "FullyConnected"), (true, 1.5, "FullyConnected+Subtract")]
    {
        let mut runner = Runner::new(&graph, fusion);
        let results = runner.run(&[tensor(&[f16::ONE; 2], &[2])], &output_layouts(&graph)).unwrap();
        assert_eq!(results[0].as_slice::<f16>().unwrap(), [f16::from_f32(expected)]);
        assert_eq!(runner.steps[..3], ["Convert", product, "Convert"]);
    }
}

#[test]
fn quantized_padding_is_in_real_units() {
    let mut graph = Graph::default();
    let x = graph.input(Qint8, &[2]);
    graph.values[x.0].quantization = Some(Quantization::PerTensor { scale: 0.5, zero_point: -7 });
    let y = graph.apply(Op::Pad { before: [1].into(), after: [2].into(), value: 1.5 }, &[x]);
    graph.output(y);
    assert_eq!(run_once::<i8>(&graph, &[tensor(&[5_i8, 6], &[2])]), [-4, 5, 6, -4, -4]);
}

#[test]
fn a_global_average_can_drop_dimensions_and_clamp() {
    let mut graph = Graph::default();
    let x = graph.input(F32, &[1, 1, 2, 2]);
    let y = graph.apply(Op::GlobalAveragePool { keep_dims: false }, &[x]);
    graph.nodes[0].clamp = Clamp { min: 0.0, max: 6.0 };
    graph.output(y);
    assert_eq!(*graph[y].dims, [1, 2]);
    assert_eq!(
        run_once::<f32>(&graph, &[tensor(&[1.0_f32, 7.0, 2.0, 9.0], &[1, 1, 2, 2])]),
        [1.5, 6.0]
    );
}

fn doubling(bound: &[usize]) -> (Runner, Vec<Layout>) {
    let mut graph = Graph::default();
    let x = graph.input(F32, bound);
    let y = graph.apply(Op::Binary(Binary::Add), &[x, x]);
    graph.output(y);
    (Runner::new(&graph, true), output_layouts(&graph))
}

#[test]
fn scalars_and_empty_tensors_pass_through() {
    let scalar = tensor(&[4.0_f32], &[]);
    let results = doubling(&[1]).0.run(std::slice::from_ref(&scalar), &[*scalar.layout()]).unwrap();
    assert_eq!(results[0].as_slice::<f32>().unwrap(), [8.0]);
    let (mut runner, layouts) = doubling(&[2, 3]);
    assert_eq!(**runner.run(&[tensor::<f32>(&[], &[0, 3])], &layouts).unwrap()[0].shape(), [0, 3]);
}

#[test]
fn channels_last_arguments_enter_and_leave_in_memory_order() {
    let layout =
        |shape| Layout::new(ScalarType::F32, shape)?.with_dim_order(DimOrder::CHANNELS_LAST);
    let stored = tensor(&[1.0_f32; 6], &[6]).bytes().clone();
    let input = Tensor::from_bytes(layout([1, 3, 2, 1]).unwrap(), stored).unwrap();
    let results =
        doubling(&[1, 4, 4, 3]).0.run(&[input], &[layout([1, 3, 4, 4]).unwrap()]).unwrap();
    assert_eq!(**results[0].shape(), [1, 3, 2, 1]);
}

#[test]
fn wrong_inputs_are_refused_and_leave_the_instance_usable() {
    let mut graph = Graph::default();
    let inputs = [(); 2].map(|()| graph.input(F32, &[3, 1]));
    let y = graph.apply(Op::Binary(Binary::Add), &inputs);
    graph.output(y);
    let (mut runner, layouts) = (Runner::new(&graph, true), output_layouts(&graph));
    let ones = |shape: [usize; 2]| tensor(&vec![1.0_f32; shape[0] * shape[1]], &shape);
    for (second, message) in [
        (ones([4, 1]), "argument 1: f32[4, 1] is past the graph's bound of [3, 1]"),
        (ones([2, 1]), "Add: the shapes do not broadcast; the inputs are [[3, 1], [2, 1]]"),
        (
            ones([1, 3]),
            "Add: inputs of [[3, 1], [1, 3]] give [3, 3], which is past the bound [3, 1]",
        ),
        (tensor(&[1_i32], &[1]), "argument 1: it is i32, but the graph has f32"),
    ] {
        for _ in 0..2 {
            let error = runner.run(&[ones([3, 1]), second.clone()], &layouts).unwrap_err();
            assert_eq!(
                (error.kind(), error.to_string().as_str()),
                (ErrorKind::InvalidArgument, message)
            );
        }
        let results = runner.run(&[ones([3, 1]), ones([3, 1])], &layouts).unwrap();
        assert_eq!(results[0].as_slice::<f32>().unwrap(), [2.0; 3]);
    }
}
