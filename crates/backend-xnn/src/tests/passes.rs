//! Products of one row that share a pass of the threads give what they do alone.

use fastrand::Rng;
use unladen_kernels::elementwise::{Binary, Unary};
use unladen_threads::Threads;

use super::harness::{Build, Runner, output_layouts, tensor};
use crate::graph::Datatype::F32;
use crate::graph::{Graph, Op, ValueId};

const LINEAR: Op = Op::FullyConnected { transposed: false };
const ADD: Op = Op::Binary(Binary::Add);
const WIDTH: usize = 100;

struct Layers {
    graph: Graph,
    rng: Rng,
}

impl Layers {
    fn new(seed: u64) -> (Self, ValueId) {
        let mut graph = Graph::default();
        let x = graph.input(F32, &[1, 1, WIDTH]);
        (Self { graph, rng: Rng::with_seed(seed) }, x)
    }

    fn weights(&mut self, sizes: &[usize]) -> ValueId {
        let count = sizes.iter().product();
        let values: Vec<f32> = (0..count).map(|_| (self.rng.f32() - 0.5) / 4.0).collect();
        self.graph.inline(F32, &values, sizes)
    }

    fn linear(&mut self, x: ValueId, outputs: usize) -> ValueId {
        let mut inputs = vec![x, self.weights(&[outputs, self.graph[x].dims.width()])];
        if self.rng.bool() {
            inputs.push(self.weights(&[outputs]));
        }
        self.graph.apply(LINEAR, &inputs)
    }

    /// A layer with an adapter, and the narrow vector inside that.
    fn adapted(&mut self, x: ValueId, outputs: usize) -> [ValueId; 2] {
        let y = self.linear(x, outputs);
        let [a, scale, b] = [&[8, WIDTH][..], &[1], &[outputs, 8]].map(|sizes| self.weights(sizes));
        let narrow = self.graph.apply(LINEAR, &[x, a]);
        let narrow = self.graph.apply(Op::Binary(Binary::Multiply), &[narrow, scale]);
        let change = self.graph.apply(LINEAR, &[narrow, b]);
        [self.graph.apply(ADD, &[y, change]), narrow]
    }
}

/// Compares the results with those of separate nodes, and gives the steps.
pub(super) fn steps_on(threads: usize, graph: &Graph, input_sizes: &[usize]) -> Vec<String> {
    let count: usize = input_sizes.iter().product();
    let input: Vec<f32> = (0..count).map(|index| (index as f32).sin()).collect();
    let (inputs, layouts) = ([tensor(&input, input_sizes)], output_layouts(graph));
    let mut fused = Runner::new(graph, true);
    fused.threads = Threads::new(threads);
    let results = fused.run(&inputs, &layouts).unwrap();
    let expected = Runner::new(graph, false).run(&inputs, &layouts).unwrap();
    for (result, expected) in results.iter().zip(&expected) {
        let [result, expected] = [result, expected].map(|it| it.as_slice::<f32>().unwrap());
        assert_eq!(result.len(), expected.len());
        for (result, expected) in result.iter().zip(expected) {
            assert!(
                (result - expected).abs() <= 1e-5 * (1.0 + expected.abs()),
                "{:?}",
                fused.steps
            );
        }
    }
    fused.steps
}

#[test]
fn layers_with_one_input_and_their_adapters_are_one_pass() {
    let (mut layers, x) = Layers::new(0);
    for outputs in [150, 33, 70] {
        let [y, _] = layers.adapted(x, outputs);
        layers.graph.output(y);
    }
    let products = |threads| {
        let steps = steps_on(threads, &layers.graph, &[1, 1, WIDTH]);
        steps.into_iter().filter(|step| step.starts_with("FullyConnected")).collect::<Vec<_>>()
    };
    assert_eq!(products(1).len(), 9);
    for threads in [2, 3, 8] {
        assert_eq!(products(threads), ["FullyConnected*9"]);
    }
}

#[test]
fn a_pass_takes_no_product_before_its_operands_are_ready() {
    let mut passes = 0;
    for seed in 0..200 {
        let (mut layers, x) = Layers::new(seed);
        let mut values = vec![x];
        for _ in 0..8 {
            let [x, other] = [(); 2].map(|()| values[layers.rng.usize(..values.len())]);
            values.push(match layers.rng.u8(..7) {
                0 => layers.graph.apply(Op::Unary(Unary::Sigmoid), &[x]),
                1 => layers.graph.apply(ADD, &[x, other]),
                2 => layers.adapted(x, WIDTH)[0],
                3 => {
                    let [y, narrow] = layers.adapted(x, WIDTH);
                    let second_reader = layers.linear(narrow, WIDTH);
                    layers.graph.apply(ADD, &[y, second_reader])
                }
                _ => layers.linear(x, WIDTH),
            });
        }
        for (index, &value) in values.iter().enumerate().skip(1) {
            if index + 1 == values.len() || layers.rng.bool() {
                layers.graph.output(value);
            }
        }
        let steps = steps_on(2 + seed as usize % 3, &layers.graph, &[1, 1, WIDTH]);
        passes += steps.iter().filter(|step| step.starts_with("FullyConnected*")).count();
    }
    assert!(passes > 100, "{passes}");
}
