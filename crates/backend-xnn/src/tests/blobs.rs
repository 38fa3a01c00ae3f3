//! Named constants, options, and blobs that are damaged or lie.

use unladen_backend_api::{Error, ErrorKind, Registry, Settings};
use unladen_data_map::MemoryMap;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_tensor::{Bytes, Tensor};

use super::harness::{Build, Runner, output_layouts, tensor, window};
use crate::XnnBackend;
use crate::blob::write;
use crate::graph::Datatype::F32;
use crate::graph::{Constant, Convolution, ConvolutionKind, Dims, Graph, Node, Op, Role, ValueId};

fn settings() -> Settings {
    Settings::new(Registry::new())
}

/// A linear layer whose `[2, 3]` filter is the entry `w`.
fn linear() -> Graph {
    let mut graph = Graph::default();
    let x = graph.input(F32, &[1, 3]);
    let constant = graph.add_constant(Constant::Named { key: "w".into(), len: 24 });
    let filter = graph.plain_value(F32, &[2, 3], Role::Constant(constant));
    let y = graph.apply(Op::FullyConnected { transposed: false }, &[x, filter]);
    graph.output(y);
    graph
}

fn load_linear(data: &MemoryMap) -> Result<Runner, Error> {
    Runner::load(&write(&linear()).unwrap().into(), data, &settings())
}

fn holding(filter: Tensor) -> MemoryMap {
    let mut data = MemoryMap::default();
    data.insert("w", filter.bytes().clone(), Some(*filter.layout()));
    data
}

#[test]
fn a_named_filter_is_read_at_any_address() {
    let filter = tensor(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]);
    for shift in 0..4 {
        let file = Bytes::from([&[0; 4][..shift], filter.bytes()].concat());
        let mut data = MemoryMap::default();
        data.insert("w", file.slice(shift, 24).unwrap(), None);
        let input = tensor(&[1.0_f32, 10.0, 100.0], &[1, 3]);
        let results = load_linear(&data).unwrap().run(&[input], &output_layouts(&linear()));
        assert_eq!(results.unwrap()[0].as_slice::<f32>().unwrap(), [321.0, 654.0]);
    }
}

#[test]
fn an_entry_that_does_not_fit_is_refused_with_both_layouts() {
    let mut short = MemoryMap::default();
    short.insert("w", Bytes::from(vec![0; 20]), None);
    for (data, parts) in [
        (holding(tensor(&[0.0_f32; 6], &[3, 2])), ["f32[3, 2]", "f32[2, 3]"]),
        (holding(tensor(&[0_i32; 6], &[2, 3])), ["i32[2, 3]", "f32[2, 3]"]),
        (short, ["20", "24"]),
    ] {
        let error = load_linear(&data).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::DataMismatch);
        let message = error.to_string();
        assert!(parts.iter().chain(&["`w`"]).all(|part| message.contains(part)), "{message}");
    }
    assert!(load_linear(&holding(tensor(&[0.0_f32; 6], &[2, 1, 3]))).is_ok());
    assert_eq!(load_linear(&MemoryMap::default()).err().unwrap().kind(), ErrorKind::Missing);
}

#[test]
fn a_wrong_option_is_refused_with_the_choices() {
    let blob = write(&every_family()).unwrap().into();
    for (key, choice) in [("isa", "portable"), ("fusion", "true or false")] {
        let mut settings = settings();
        settings.set_option(XnnBackend::ID, key, "other");
        let error = Runner::load(&blob, &MemoryMap::default(), &settings).err().unwrap();
        assert!(error.to_string().contains(choice), "{error}");
    }
}

#[test]
fn a_graph_that_contradicts_itself_is_refused_by_name() {
    type Fault = fn(&mut Graph);
    let faults: [(Fault, &str); 6] = [
        (|graph| graph.nodes.clear(), "no node computes the output"),
        (|graph| graph.nodes[0].inputs[0] = ValueId(2), "before any node computes it"),
        (|graph| graph.nodes[0].output = ValueId(1), "already defined"),
        (|graph| graph.nodes[0].clamp.min = f32::NAN, "a bound is NaN"),
        (|graph| graph.values[1].dims[0] = 3, "needs 36 bytes, but has 24"),
        (|graph| graph.values[2].role = Role::Output(0), "has two values"),
    ];
    for (fault, message) in faults {
        let mut graph = linear();
        fault(&mut graph);
        let error = graph.check().unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn weights_with_the_right_number_of_elements_in_another_shape_are_refused() {
    let convolution = |kind, kernel, [groups, group_inputs, group_outputs]: [usize; 3]| {
        let window = window(kernel, 1);
        Op::Convolution(Convolution { kind, window, groups, group_inputs, group_outputs })
    };
    let dense = convolution(ConvolutionKind::Conv2d, 2, [1, 4, 3]);
    let pointwise = convolution(ConvolutionKind::Conv2d, 1, [1, 4, 3]);
    let depthwise = convolution(ConvolutionKind::DepthwiseConv2d, 2, [4, 1, 1]);
    let transposed = convolution(ConvolutionKind::ConvTranspose2d { extra: [0, 0] }, 2, [1, 4, 3]);
    let linear = Op::FullyConnected { transposed: false };
    let image = Dims::from([1, 4, 4, 4]);
    let rows: [(_, &[&[usize]], _); 11] = [
        (dense, &[&[3, 2, 2, 4], &[3]], None),
        (dense, &[&[3, 4, 2, 2]], Some("the filter does not match")),
        (dense, &[&[3, 2, 2, 4], &[3, 1, 1]], Some("the bias needs")),
        (pointwise, &[&[3, 4, 1, 1]], None),
        (pointwise, &[&[4, 1, 1, 3]], Some("the filter does not match")),
        (depthwise, &[&[4, 1, 2, 2]], Some("the filter does not match")),
        (transposed, &[&[4, 2, 2, 3]], Some("the filter does not match")),
        (linear, &[&[4, 4], &[1, 4]], None),
        (linear, &[&[4, 4], &[4, 1]], Some("the bias needs")),
        (Op::Binary(Binary::Prelu), &[&[4]], None),
        (Op::Binary(Binary::Prelu), &[&[4, 1, 1]], Some("the slopes do not run")),
    ];
    for (op, weights, refusal) in rows {
        let mut graph = Graph::default();
        let mut inputs = vec![graph.input(F32, &image)];
        for &dims in weights {
            inputs.push(graph.inline(F32, &vec![0.5_f32; dims.iter().product()], dims));
        }
        let shapes: Vec<_> = inputs.iter().map(|&id| graph[id].dims).collect();
        let output = graph.plain_value(F32, &[1, 5, 5, 4], Role::Output(1));
        graph.nodes.push(Node { op, inputs, output, clamp: Clamp::NONE, debug_handle: 0 });

        let at_load = graph.check().map_err(|error| error.to_string());
        let at_a_call = op.infer(&shapes).map(drop).map_err(String::from);
        for outcome in [at_load, at_a_call] {
            match refusal {
                Some(words) => assert!(outcome.unwrap_err().contains(words), "{weights:?}"),
                None => outcome.unwrap(),
            }
        }
    }
}

/// A node of each family that has parameters, on an input of `[1, 4, 4, 2]`.
fn every_family() -> Graph {
    let mut graph = Graph::default();
    let mut x = graph.input(F32, &[1, 4, 4, 2]);
    for (kind, groups) in [
        (ConvolutionKind::ConvTranspose2d { extra: [0, 0] }, 1),
        (ConvolutionKind::Conv2d, 1),
        (ConvolutionKind::DepthwiseConv2d, 2),
    ] {
        let (window, group_inputs, group_outputs) = (window(2, 1), 2 / groups, 2 / groups);
        let convolution = Convolution { kind, window, groups, group_inputs, group_outputs };
        let dims = convolution.filter_dims();
        let filter = graph.inline(F32, &vec![0.5_f32; dims.numel()], &dims);
        x = graph.apply(Op::Convolution(convolution), &[x, filter]);
    }
    for op in [
        Op::ResizeBilinear { size: [4, 5], align_corners: false },
        Op::Pad { before: [0, 1, 0, 0].into(), after: [0, 0, 1, 0].into(), value: 1.0 },
        Op::MaxPool(window(2, 1)),
        Op::AveragePool(window(2, 2)),
        Op::Transpose { permutation: [0, 3, 1, 2].into() },
        Op::Slice { offsets: [0, 1, 0, 0].into(), sizes: [1, 1, 2, 2].into() },
        Op::Reshape { shape: [0, 2].into() },
        Op::Unary(Unary::Sigmoid),
    ] {
        x = graph.apply(op, &[x]);
    }
    let scores = graph.apply(Op::BatchMatMul { transposed: false }, &[x, x]);
    x = graph.apply(Op::Softmax, &[scores]);
    for op in
        [Op::FullyConnected { transposed: true }, Op::Binary(Binary::Add), Op::Concat { axis: 1 }]
    {
        x = graph.apply(op, &[x, scores]);
    }
    graph.output(x);
    graph
}

#[test]
fn no_change_of_one_byte_panics() {
    let graph = every_family();
    let (blob, layouts) = (write(&graph).unwrap(), output_layouts(&graph));
    let (inputs, settings) = ([tensor(&[1.0_f32; 32], &[1, 4, 4, 2])], settings());
    let runs = |blob: Vec<u8>| {
        let runner = Runner::load(&blob.into(), &MemoryMap::default(), &settings);
        runner.and_then(|mut runner| runner.run(&inputs, &layouts)).is_ok()
    };
    assert!(runs(blob.clone()));
    let mut refused = 0;
    for at in 0..blob.len() {
        for byte in [0, blob[at].wrapping_add(1), 0xff].into_iter().filter(|&b| b != blob[at]) {
            let mut damaged = blob.clone();
            damaged[at] = byte;
            refused += usize::from(!runs(damaged));
        }
        assert!(!runs(blob[..at].to_vec()), "a cut at {at} went unnoticed");
    }
    assert!(refused > blob.len());
}
