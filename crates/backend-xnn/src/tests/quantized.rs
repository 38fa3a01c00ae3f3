//! What the corpus cannot show: forms that only old exporters wrote, bad graphs, and its own gaps.

use std::path::Path;

use proptest::prelude::*;
use unladen_backend_api::{Limits, Registry, Settings};
use unladen_data_map::MemoryMap;
use unladen_engine::signature::{SUPPORTED, Signature};
use unladen_kernels::elementwise::Clamp;
use unladen_program::Program;

use crate::blob;
use crate::graph::{
    Convolution, ConvolutionKind, Datatype, Graph, Op, Quantization, Role, Scales, ValueId, Window,
};
use crate::tests::harness::{Build, Runner, output_layouts, run_once, tensor, window};

trait BuildQuantized {
    fn declare(&mut self, id: ValueId, datatype: Datatype, quantization: Option<Quantization>);
    fn apply_as(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        datatype: Datatype,
        quantization: Option<Quantization>,
    ) -> ValueId;
    fn filter(
        &mut self,
        bytes: &[u8],
        sizes: &[usize],
        datatype: Datatype,
        quantization: Quantization,
    ) -> ValueId;
}

impl BuildQuantized for Graph {
    fn declare(&mut self, id: ValueId, datatype: Datatype, quantization: Option<Quantization>) {
        (self.values[id.0].datatype, self.values[id.0].quantization) = (datatype, quantization);
    }

    /// Adds a node whose result is declared as `datatype`.
    fn apply_as(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        datatype: Datatype,
        quantization: Option<Quantization>,
    ) -> ValueId {
        let output = self.apply(op, inputs);
        self.declare(output, datatype, quantization);
        output
    }

    /// A constant of these stored bytes.
    fn filter(
        &mut self,
        bytes: &[u8],
        sizes: &[usize],
        datatype: Datatype,
        quantization: Quantization,
    ) -> ValueId {
        let filter = self.inline(datatype, bytes, sizes);
        self.declare(filter, datatype, Some(quantization));
        filter
    }
}

fn per_tensor(scale: f32, zero_point: i32) -> Quantization {
    Quantization::PerTensor { scale, zero_point }
}

fn per_channel(axis: usize, scales: &[f32]) -> Quantization {
    Quantization::PerChannel { axis, scales: Scales::Inline(scales.to_vec()) }
}

fn per_group(group_size: usize, scales: &[f32]) -> Quantization {
    Quantization::PerGroup { axis: 0, group_size, scales: Scales::Inline(scales.to_vec()) }
}

/// A product of an input of `sizes`, quantized as `input`, and the filter that `filter` adds.
fn layer(
    op: Op,
    sizes: &[usize],
    input: Quantization,
    filter: impl FnOnce(&mut Graph) -> ValueId,
) -> Graph {
    let mut graph = Graph::default();
    let reals = graph.input(Datatype::F32, sizes);
    let is_static = matches!(input, Quantization::PerTensor { .. });
    let datatype = if is_static { Datatype::Qint8 } else { Datatype::Qdint8 };
    let operands =
        [graph.apply_as(Op::Convert, &[reals], datatype, Some(input)), filter(&mut graph)];
    let output = match is_static {
        true => graph.apply_as(op, &operands, Datatype::Qint8, Some(per_tensor(1.0, 0))),
        false => graph.apply_as(op, &operands, Datatype::F32, None),
    };
    graph.output(output);
    graph
}

const LINEAR: Op = Op::FullyConnected { transposed: false };
const PER_ROW: Quantization = Quantization::PerToken { token_dims: 1 };

fn load(graph: &Graph) -> unladen_backend_api::Result<Runner> {
    let settings = Settings::new(Registry::new());
    Runner::load(&blob::write(graph)?.into(), &MemoryMap::default(), &settings)
}

#[test]
fn the_corpus_runs_every_node_with_every_datatype() {
    let (mut signatures, mut moves) = (Vec::new(), Vec::new());
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/corpus/quant");
    for case in corpus.read_dir().unwrap() {
        let program = Program::open(case.unwrap().path().join("model.pte")).unwrap();
        for delegate in program.methods().iter().flat_map(|method| &method.delegates) {
            let graph = blob::read(&delegate.blob, &Limits::default()).unwrap();
            for node in graph.nodes.iter().filter(|node| graph.is_quantized(node)) {
                match node.op.moves() {
                    true => moves.push(node.op.name()),
                    false => signatures.push(Signature::of(node, &graph)),
                }
            }
        }
    }
    let unseen: Vec<_> =
        SUPPORTED.iter().filter(|row| !signatures.iter().any(|seen| seen.matches(row))).collect();
    assert!(unseen.is_empty(), "no case runs {unseen:?}");
    for name in ["Transpose", "Reshape", "Slice", "Pad", "Concat"] {
        assert!(moves.contains(&name), "no case runs {name} on int8");
    }
}

#[test]
fn a_transposed_filter_has_its_scales_along_its_columns() {
    let graph =
        layer(Op::FullyConnected { transposed: true }, &[1, 2], per_tensor(1.0, 5), |graph| {
            graph.filter(
                &[1, 2, 3, 4, 5, 6],
                &[2, 3],
                Datatype::Qcint8,
                per_channel(1, &[1.0, 2.0, -1.0]),
            )
        });
    assert_eq!(run_once::<i8>(&graph, &[tensor(&[1.0_f32, 10.0], &[1, 2])]), [41, 104, -63]);
}

#[test]
fn inline_scales_of_groups_are_rounded_as_executorch_does() {
    // The nearest bf16 to 1.5 + 2^-8 - 2^-10 is 1.5, but ExecuTorch gives the one above it.
    let graph = layer(LINEAR, &[1, 32], PER_ROW, |graph| {
        graph.filter(&[0x99; 16], &[1, 32], Datatype::Qbint4, per_group(32, &[1.502_929_7]))
    });
    let result = run_once::<f32>(&graph, &[tensor(&[255.0_f32; 32], &[1, 32])]);
    assert_eq!(result, [255.0 * 32.0 * (1.5 + 1.0 / 128.0)]);
}

#[test]
fn rows_may_share_the_scale_of_their_token() {
    let tokens = Quantization::PerToken { token_dims: 2 };
    let graph = layer(LINEAR, &[2, 2, 1], tokens, |graph| {
        graph.filter(&[1], &[1, 1], Datatype::Qcint8, per_channel(0, &[1.0]))
    });
    let input = tensor(&[255.0_f32, 0.75, 510.0, 3.25], &[2, 2, 1]);
    assert_eq!(run_once::<f32>(&graph, &[input]), [255.0, 1.0, 510.0, 4.0]);
}

#[test]
fn a_clamp_joins_its_producer_if_it_keeps_the_scale() {
    for (scale, steps, expected) in [(1.0, 2, [0, 3, 6]), (2.0, 3, [0, 2, 3])] {
        let mut graph = layer(LINEAR, &[3, 1], per_tensor(1.0, 0), |graph| {
            graph.filter(&[1], &[1, 1], Datatype::Qint8, per_tensor(1.0, 0))
        });
        let product = graph.nodes[1].output;
        graph.values[product.0].role = Role::Internal;
        let output =
            graph.apply_as(Op::Clamp, &[product], Datatype::Qint8, Some(per_tensor(scale, 0)));
        graph.nodes[1].clamp = Clamp { min: 0.0, max: 50.0 };
        graph.nodes[2].clamp = Clamp { min: -2.0, max: 6.0 };
        graph.output(output);
        let input = [tensor(&[-9.0_f32, 3.0, 99.0], &[3, 1])];
        assert_eq!(run_once::<i8>(&graph, &input), expected);
        let mut runner = Runner::new(&graph, true);
        runner.run(&input, &output_layouts(&graph)).unwrap();
        assert_eq!(runner.steps.len(), steps, "{:?}", runner.steps);
    }
}

#[test]
fn a_convolution_gives_the_same_with_and_without_a_budget() {
    let (kind, window) = (ConvolutionKind::Conv2d, window(1, 1));
    let convolution = Convolution { kind, window, groups: 1, group_inputs: 4, group_outputs: 2 };
    let graph = layer(Op::Convolution(convolution), &[1, 2, 3, 4], per_tensor(1.0, -9), |graph| {
        graph.filter(
            &[1, 1, 1, 1, 0, 0, 0, 0xff],
            &[2, 1, 1, 4],
            Datatype::Qint8,
            per_tensor(1.0, 0),
        )
    });
    let input = [tensor(&(0_u8..24).map(f32::from).collect::<Vec<_>>(), &[1, 2, 3, 4])];
    for budget in [0, 1 << 20] {
        let mut settings = Settings::new(Registry::new());
        settings.limits.derived_bytes = budget;
        let blob = blob::write(&graph).unwrap().into();
        let mut runner = Runner::load(&blob, &MemoryMap::default(), &settings).unwrap();
        let outputs = runner.run(&input, &output_layouts(&graph)).unwrap();
        let expected = [6, -3, 22, -7, 38, -11, 54, -15, 70, -19, 86, -23];
        assert_eq!(outputs[0].as_slice::<i8>().unwrap(), expected);
    }
}

#[test]
fn bad_quantization_is_refused_at_load() {
    use Datatype::{Qbint4, Qcint8, Qint8, Quint8};
    let (int8, channels) = (|| per_tensor(0.5, 0), || per_channel(0, &[1.0; 2]));
    let cases = [
        (per_tensor(0.0, 0), Qcint8, channels(), "positive scale"),
        (per_tensor(f32::NAN, 0), Qcint8, channels(), "positive scale"),
        (per_tensor(1.0, 128), Qcint8, channels(), "zero_point: 128"),
        (int8(), Qint8, per_tensor(1.0, 3), "zero point is 3"),
        (int8(), Qcint8, per_channel(0, &[1.0; 3]), "has 3 scales, but needs 2"),
        (int8(), Qcint8, per_channel(1, &[1.0; 64]), "along axis 1"),
        (int8(), Quint8, int8(), "[Qint8, Quint8] to Qint8 is not supported"),
        (int8(), Qbint4, per_group(32, &[1.0; 4]), "[Qint8, Qbint4] to Qint8 is not supported"),
        (PER_ROW, Qbint4, per_group(0, &[]), "groups of 0 weights"),
        (PER_ROW, Qbint4, per_group(16, &[1.0; 8]), "groups of 16 weights"),
        (PER_ROW, Qbint4, per_group(96, &[1.0; 2]), "groups of 96 weights"),
        (PER_ROW, Qbint4, per_group(32, &[1.0; 2]), "has 2 scales, but needs 4"),
        (Quantization::PerToken { token_dims: 0 }, Qcint8, channels(), "for 0 dimensions"),
    ];
    for (input, datatype, weights, cause) in cases {
        let graph = layer(LINEAR, &[1, 64], input, |graph| {
            graph.filter(&[0; 128], &[2, 64], datatype, weights)
        });
        let error = load(&graph).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_filter_must_be_constant() {
    let graph = layer(LINEAR, &[1, 4], per_tensor(1.0, 0), |graph| {
        let filter = graph.plain_value(Datatype::Qint8, &[2, 4], Role::Input(1));
        graph.declare(filter, Datatype::Qint8, Some(per_tensor(1.0, 0)));
        filter
    });
    assert!(load(&graph).err().unwrap().to_string().contains("must be a constant"));
}

prop_compose! {
    /// Any window that the format can state. Most leave a result too large to compute.
    fn wild_window()(
        kernel in [1_usize..4, 1_usize..4],
        sizes in prop::array::uniform8(prop_oneof![4 => 1_usize..4, 1 => Just(1 << 31), 1 => Just(u32::MAX as usize)]),
    ) -> Window {
        let [stride, dilation, before, after] = bytemuck::cast(sizes);
        Window { kernel, stride, dilation, before, after }
    }
}

proptest! {
    #[test]
    fn no_window_causes_a_panic(
        window in wild_window(),
        kind in prop::sample::select(vec![
            ConvolutionKind::Conv2d,
            ConvolutionKind::DepthwiseConv2d,
            ConvolutionKind::ConvTranspose2d { extra: [0, 1] },
        ]),
    ) {
        let convolution = Convolution { kind, window, groups: 2, group_inputs: 1, group_outputs: 1 };
        let (op, sizes, filter) = (Op::Convolution(convolution), [1, 3, 2, 2], convolution.filter_dims());
        let Ok(result) = op.infer(&[sizes.into(), filter]) else { return Ok(()) };
        let is_small = result.numel() < 1000;
        if !is_small && result.numel() <= Limits::default().arena_bytes {
            return Ok(());
        }
        let mut graph = layer(op, &sizes, per_tensor(1.0, -7), |graph| {
            graph.filter(&[1; 18], &filter, Datatype::Qint8, per_tensor(1.0, 0))
        });
        if !is_small {
            // Pooled, so that only the backend has to find room for it.
            let image = graph.nodes[1].output;
            graph.values[image.0].role = Role::Internal;
            let means = graph.apply(Op::GlobalAveragePool { keep_dims: true }, &[image]);
            graph.output(means);
        }
        let input = [tensor(&[0.0_f32; 12], &sizes)];
        match load(&graph).and_then(|mut runner| runner.run(&input, &output_layouts(&graph))) {
            Ok(outputs) => prop_assert!(outputs[0].as_slice::<i8>().unwrap().iter().all(|&zero| zero == 0)),
            Err(error) => prop_assert!(!is_small, "{error}"),
        }
    }
}

#[test]
fn layers_in_each_form_are_cut_between_the_tasks_of_one_pass() {
    let (outputs, inputs) = (210, 128);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut graph = Graph::default();
    let reals = graph.input(Datatype::F32, &[1, inputs]);
    let x = graph.apply_as(Op::Convert, &[reals], Datatype::Qdint8, Some(PER_ROW));
    let numbers: Vec<f32> = (0..outputs * inputs / 32).map(|_| 0.01 + rng.f32() / 100.0).collect();
    let forms = [
        (Datatype::Qcint8, inputs, per_channel(0, &numbers[..outputs])),
        (Datatype::Qcint4, inputs / 2, per_channel(0, &numbers[..outputs])),
        (Datatype::Qbint4, inputs / 2, per_group(32, &numbers)),
    ];
    for (datatype, row_len, quantization) in forms {
        let bytes: Vec<u8> = (0..outputs * row_len).map(|_| rng.u8(..)).collect();
        let filter = graph.filter(&bytes, &[outputs, inputs], datatype, quantization);
        let bias = graph.inline(Datatype::F32, &numbers[..outputs], &[outputs]);
        let y = graph.apply_as(LINEAR, &[x, filter, bias], Datatype::F32, None);
        graph.output(y);
    }
    for threads in [2, 4] {
        let steps = super::passes::steps_on(threads, &graph, &[1, inputs]);
        assert_eq!(steps, ["Convert", "FullyConnected*3", "Copy", "Copy", "Copy"]);
    }
}
