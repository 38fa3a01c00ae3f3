//! Keeps a statically quantized graph in int8 from one layer to the next.
//!
//! Each step is translated on floats, so every rounding is a conversion to int8 and one back. This
//! pass gives the nodes between two roundings the integers themselves, and drops the conversions.

use std::collections::HashMap;
use std::ops::Range;

use unladen_kernels::elementwise::{Binary, Clamp};

use crate::graph::{Datatype, Graph, Node, Op, Quantization, Role, Value, ValueId};

/// Ratios of an input's scale to the result's that XNNPACK's fixed-point arithmetic is made for.
const RATIOS: Range<f32> = 1.0 / 256.0..256.0;
/// Likewise for the product of two inputs' scales.
const PRODUCT_RATIOS: Range<f32> = 1.0 / 65536.0..256.0;

pub(super) fn narrow(graph: &mut Graph) {
    if !graph.values.iter().any(|value| value.datatype == Datatype::Qint8) {
        return;
    }
    let nodes = std::mem::take(&mut graph.nodes);
    let mut pass = Narrower {
        graph,
        integers: HashMap::new(),
        producers: HashMap::new(),
        aliases: HashMap::new(),
    };
    for node in nodes {
        pass.visit(node);
    }
    remove_dead_nodes(graph);
}

struct Narrower<'a> {
    graph: &'a mut Graph,
    /// For a float value, the int8 value that stands for exactly its numbers.
    integers: HashMap<ValueId, ValueId>,
    producers: HashMap<ValueId, Node>,
    /// For an int8 value that is no longer computed, the earlier one that equals it.
    aliases: HashMap<ValueId, ValueId>,
}

impl Narrower<'_> {
    fn visit(&mut self, mut node: Node) {
        for input in &mut node.inputs {
            *input = self.aliases.get(input).copied().unwrap_or(*input);
        }
        let input = node.inputs[0];
        match (node.op, self.graph[input].datatype, self.graph[node.output].datatype) {
            (Op::Convert, Datatype::Qint8, _) => {
                self.integers.insert(node.output, input);
            }
            (Op::Convert, _, Datatype::Qint8) => {
                let wanted = &self.graph[node.output].quantization;
                let known = self.integers.get(&input);
                if let Some(&equal) = known.filter(|&&it| self.graph[it].quantization == *wanted) {
                    self.aliases.insert(node.output, equal);
                    return;
                }
                node = self.rounding_twin(&node).unwrap_or(node);
            }
            _ => node = self.add_exact_twin(&node).unwrap_or(node),
        }
        self.producers.insert(node.output, node.clone());
        self.graph.nodes.push(node);
    }

    fn integer_inputs(&self, node: &Node) -> Option<Vec<ValueId>> {
        node.inputs.iter().map(|input| self.integers.get(input).copied()).collect()
    }

    /// If `node` only picks among its inputs' numbers, adds one that does so on the integers, and
    /// returns the conversion that replaces it.
    fn add_exact_twin(&mut self, node: &Node) -> Option<Node> {
        let inputs = self.integer_inputs(node)?;
        let first = self.graph[inputs[0]].clone();
        let picks = node.op.is_view() || matches!(node.op, Op::Concat { .. } | Op::MaxPool(_));
        if !picks || inputs.iter().any(|&it| self.graph[it].quantization != first.quantization) {
            return None;
        }
        let dims = self.graph[node.output].dims;
        let output = self.graph.add_value(Value { dims, role: Role::Internal, ..first });
        self.graph.nodes.push(Node { inputs, output, ..node.clone() });
        self.integers.insert(node.output, output);
        Some(Node { op: Op::Convert, inputs: vec![output], ..node.clone() })
    }

    /// One node from int8 to int8, for `conversion` and the float nodes that give its input.
    fn rounding_twin(&self, conversion: &Node) -> Option<Node> {
        let mut node = self.producers.get(&conversion.inputs[0])?;
        let clamp = node.clamp;
        if node.op == Op::Clamp && self.integer_inputs(node).is_none() {
            node = self.producers.get(&node.inputs[0]).filter(|it| it.clamp == Clamp::NONE)?;
        }
        let inputs = self.integer_inputs(node)?;
        let output = conversion.output;
        let scales: Vec<f32> = inputs.iter().map(|&it| self.scale(it)).collect::<Option<_>>()?;
        let result = self.scale(output)?;
        let has_kernel = match node.op {
            Op::Clamp
            | Op::GlobalAveragePool { .. }
            | Op::Binary(Binary::Add | Binary::Subtract) => {
                scales.iter().all(|scale| RATIOS.contains(&(scale / result)))
            }
            Op::Binary(Binary::Multiply) => {
                PRODUCT_RATIOS.contains(&(scales[0] * scales[1] / result))
            }
            _ => false,
        };
        has_kernel.then(|| Node { inputs, output, clamp, ..node.clone() })
    }

    fn scale(&self, id: ValueId) -> Option<f32> {
        let Some(Quantization::PerTensor { scale, .. }) = self.graph[id].quantization else {
            return None;
        };
        Some(scale)
    }
}

fn remove_dead_nodes(graph: &mut Graph) {
    let is_output = |value: &Value| matches!(value.role, Role::Output(_));
    let mut live = Vec::from_iter(graph.values.iter().map(is_output));
    for node in graph.nodes.iter().rev() {
        if live[node.output.0] {
            node.inputs.iter().for_each(|input| live[input.0] = true);
        }
    }
    graph.nodes.retain(|node| live[node.output.0]);
}
