//! Fused plans give what separate nodes do, in fewer steps.

use fastrand::Rng;
use proptest::prelude::*;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};

use super::harness::{Build, Runner, dims, output_layouts, run_once, tensor, window};
use super::plain;
use crate::blob::{read, write};
use crate::graph::Datatype::F32;
use crate::graph::{Convolution, ConvolutionKind, Dims, Graph, Op, Role, ValueId};

/// A random graph, and the contents of each of its values.
struct Sample {
    rng: Rng,
    graph: Graph,
    contents: Vec<Vec<f32>>,
}

impl Sample {
    fn noise(&mut self, dims: &Dims) -> Vec<f32> {
        let values: Vec<f32> = (0..dims.numel()).map(|_| self.rng.f32() * 2.0 - 1.0).collect();
        self.contents.push(values.clone());
        values
    }

    fn constant(&mut self, dims: Dims) -> ValueId {
        let values = self.noise(&dims);
        self.graph.inline(F32, &values, &dims)
    }

    /// Mostly the latest value, so that there are chains to fuse.
    fn pick(&mut self, suits: impl Fn(&Dims) -> bool) -> Option<ValueId> {
        let ids = (0..self.contents.len()).map(ValueId);
        let ids: Vec<_> = ids.filter(|&id| suits(&self.graph[id].dims)).collect();
        if self.rng.u8(..3) == 0 { self.rng.choice(ids) } else { ids.last().copied() }
    }

    /// An earlier value or a new constant, either of which broadcasts with `dims`.
    fn operand(&mut self, dims: Dims) -> ValueId {
        let fits = |other: &Dims| Op::Binary(Binary::Add).infer(&[dims, *other]).is_ok();
        match self.pick(fits).filter(|_| self.rng.bool()) {
            Some(id) => id,
            None => {
                let rng = &mut self.rng;
                let dims =
                    Dims::from_fn(dims.len(), |axis| if rng.u8(..4) == 0 { 1 } else { dims[axis] });
                self.constant(dims)
            }
        }
    }

    fn grow(&mut self) {
        let x = self.pick(|dims| dims.numel() < 200).unwrap();
        let (from, mut rng) = (self.graph[x].dims, self.rng.fork());
        let rank = from.len();
        let (op, inputs) = match rng.u8(..18) {
            0 => (rng.choice([Op::Copy, Op::Clamp, Op::Unary(Unary::Negate)]).unwrap(), vec![x]),
            1 => (Op::Unary(Unary::Sigmoid), vec![x]),
            13 | 14 => (Op::Softmax, vec![x]),
            2..=5 => {
                let mut inputs = vec![x, self.operand(from)];
                rng.shuffle(&mut inputs);
                let functions = [Binary::Add, Binary::Add, Binary::Subtract, Binary::Multiply];
                (Op::Binary(rng.choice(functions).unwrap()), inputs)
            }
            6 | 7 => {
                let mut permutation = Dims::from_fn(rank, |axis| axis);
                rng.shuffle(&mut permutation);
                (Op::Transpose { permutation }, vec![x])
            }
            8 => {
                let mut rest = from.numel();
                let mut shape = Dims::from_fn(rng.usize(2..5), |_| {
                    let size =
                        rng.choice((1..=rest).filter(|size| rest % size == 0).collect::<Vec<_>>());
                    rest /= size.unwrap();
                    size.unwrap()
                });
                shape[0] = 0;
                (Op::Reshape { shape }, vec![x])
            }
            9 => {
                let sizes = Dims::from_fn(rank, |axis| from[axis].min(rng.usize(1..8)));
                let offsets = Dims::from_fn(rank, |axis| rng.usize(..=from[axis] - sizes[axis]));
                (Op::Slice { offsets, sizes }, vec![x])
            }
            10 => {
                let [before, after] = [(); 2].map(|()| Dims::from_fn(rank, |_| rng.usize(..4) / 3));
                (Op::Pad { before, after, value: 0.5 }, vec![x])
            }
            11 => {
                let op = Op::Concat { axis: rng.usize(..rank) };
                (op, vec![self.pick(|other| op.infer(&[from, *other]).is_ok()).unwrap(), x])
            }
            12 => {
                let filter = self.constant([rng.usize(1..5), from.width()].into());
                (Op::FullyConnected { transposed: false }, vec![x, filter])
            }
            _ => {
                let op = Op::BatchMatMul { transposed: true };
                (op, vec![x, self.pick(|other| op.infer(&[from, *other]).is_ok()).unwrap()])
            }
        };
        self.graph.apply(op, &inputs);
        let last = self.graph.nodes.len() - 1;
        if op.clamps() && rng.u8(..3) == 0 {
            self.graph.nodes[last].clamp = Clamp { min: -0.5, max: 0.75 };
        }
        self.contents.push(plain::evaluate(&self.graph, &self.graph.nodes[last], &self.contents));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn random_graphs_match_plain_evaluation(
        shape in prop::collection::vec(1..5_usize, 2..4),
        nodes in 1..14_usize,
        seed: u64,
    ) {
        let mut sample = Sample { rng: Rng::with_seed(seed), graph: Graph::default(), contents: Vec::new() };
        sample.graph.input(F32, &shape);
        let input = [tensor(&sample.noise(&dims(&shape)), &shape)];
        (0..nodes).for_each(|_| sample.grow());
        let Sample { mut rng, mut graph, contents } = sample;
        let uses = graph.count_uses();
        let results = graph.nodes.iter().map(|node| node.output);
        let outputs: Vec<_> = results.filter(|id| uses[id.0] == 0 || rng.u8(..8) == 0).collect();
        outputs.iter().for_each(|&id| graph.output(id));
        prop_assert_eq!(&read(&write(&graph).unwrap().into(), &Default::default()).unwrap(), &graph);

        let scale = contents.iter().flatten().fold(1.0_f32, |most, value| most.max(value.abs()));
        for fusion in [true, false] {
            let results = Runner::new(&graph, fusion).run(&input, &output_layouts(&graph)).unwrap();
            for (result, id) in results.iter().zip(&outputs) {
                prop_assert_eq!(&**result.shape(), &*graph[*id].dims);
                for (actual, expected) in result.as_slice::<f32>().unwrap().iter().zip(&contents[id.0]) {
                    prop_assert!((actual - expected).abs() <= 1e-4 * scale, "{fusion}: {graph:#?}");
                }
            }
        }
    }
}

/// The steps with and without fusion, for inputs of the declared shapes.
fn steps(mut graph: Graph, output: ValueId) -> [Vec<String>; 2] {
    graph.output(output);
    let inputs = graph.values.iter().filter(|value| matches!(value.role, Role::Input(_)));
    let inputs: Vec<_> =
        inputs.map(|value| tensor(&vec![1.0_f32; value.dims.numel()], &value.dims)).collect();
    [true, false].map(|fusion| {
        let mut runner = Runner::new(&graph, fusion);
        runner.run(&inputs, &output_layouts(&graph)).unwrap();
        runner.steps
    })
}

#[test]
fn a_residual_and_a_gate_join_the_product() {
    let mut graph = Graph::default();
    let (x, filter) = (graph.input(F32, &[3, 4]), graph.input(F32, &[4, 4]));
    let product = graph.apply(Op::FullyConnected { transposed: false }, &[x, filter]);
    let sum = graph.apply(Op::Binary(Binary::Add), &[x, product]);
    let gate = graph.apply(Op::Unary(Unary::Sigmoid), &[sum]);
    let gated = graph.apply(Op::Binary(Binary::Multiply), &[gate, sum]);
    let [fused, plain] = steps(graph, gated);
    assert_eq!(fused, ["FullyConnected+Add+Silu"]);
    assert_eq!(plain, ["FullyConnected", "Add", "Sigmoid", "Multiply"]);
}

#[test]
fn transposes_become_the_strides_of_a_product() {
    let mut graph = Graph::default();
    let x = graph.input(F32, &[5, 6]);
    let heads = graph.apply(Op::Reshape { shape: [5, 2, 3].into() }, &[x]);
    let queries = graph.apply(Op::Transpose { permutation: [1, 0, 2].into() }, &[heads]);
    let keys = graph.apply(Op::Transpose { permutation: [0, 2, 1].into() }, &[queries]);
    let scores = graph.apply(Op::BatchMatMul { transposed: false }, &[queries, keys]);
    let [fused, plain] = steps(graph, scores);
    assert_eq!(fused, ["BatchMatMul"]);
    assert_eq!(plain, ["Copy", "Copy", "BatchMatMul"]);
}

#[test]
fn zero_padding_joins_a_convolution() {
    for (value, sum, step_count) in [(0.0, 3.0, 1), (1.0, 5.0, 3)] {
        let mut graph = Graph::default();
        let x = graph.input(F32, &[1, 1, 2, 1]);
        let pad = Op::Pad { before: [0, 1, 0, 0].into(), after: [0; 4].into(), value };
        let inputs = [graph.apply(pad, &[x]), graph.inline(F32, &[1.0_f32; 4], &[1, 2, 2, 1])];
        let (kind, window) = (ConvolutionKind::Conv2d, window(2, 1));
        let convolution =
            Convolution { kind, window, groups: 1, group_inputs: 1, group_outputs: 1 };
        let y = graph.apply(Op::Convolution(convolution), &inputs);
        assert_eq!(steps(graph.clone(), y)[0].len(), step_count);
        graph.output(y);
        assert_eq!(run_once::<f32>(&graph, &[tensor(&[1.0_f32, 2.0], &[1, 1, 2, 1])]), [sum]);
    }
}

#[test]
fn a_residual_may_start_to_broadcast_between_calls() {
    let mut graph = Graph::default();
    let (x, residual) = (graph.input(F32, &[2, 1]), graph.input(F32, &[2, 1]));
    let filter = graph.inline(F32, &[10.0_f32], &[1, 1]);
    let product = graph.apply(Op::FullyConnected { transposed: false }, &[x, filter]);
    let sum = graph.apply(Op::Binary(Binary::Add), &[product, residual]);
    graph.output(sum);
    let mut runner = Runner::new(&graph, true);
    let column = |rows: usize| tensor(&[1.0_f32, 2.0][..rows], &[rows, 1]);
    for (rows, expected) in [([2, 2], [11.0, 22.0]), ([1, 2], [11.0, 12.0]), ([2, 1], [11.0, 21.0])]
    {
        let results = runner.run(&rows.map(column), &output_layouts(&graph)).unwrap();
        assert_eq!(results[0].as_slice::<f32>().unwrap(), expected);
    }
}
