//! Lets the node that computes a value apply the clamp that alone reads it.
//!
//! A quantizer leaves ReLU6 apart, with the scale of its input, and so does a program of operators.

use unladen_kernels::elementwise::Clamp;

use crate::graph::{Datatype, Graph, Node, Op};

pub(super) fn fold(graph: &mut Graph) {
    if !graph.nodes.iter().any(|node| node.op == Op::Clamp) {
        return;
    }
    let uses = graph.count_uses();
    let mut producers: Vec<Option<usize>> = vec![None; graph.values.len()];
    for node in std::mem::take(&mut graph.nodes) {
        let input = node.inputs[0];
        match producers[input.0] {
            Some(position) if uses[input.0] == 1 && folds(graph, &graph.nodes[position], &node) => {
                producers[node.output.0] = Some(position);
                let producer = &mut graph.nodes[position];
                let limit = |bound: f32| bound.max(node.clamp.min).min(node.clamp.max);
                producer.clamp =
                    Clamp { min: limit(producer.clamp.min), max: limit(producer.clamp.max) };
                producer.output = node.output;
            }
            _ => {
                producers[node.output.0] = Some(graph.nodes.len());
                graph.nodes.push(node);
            }
        }
    }
}

fn folds(graph: &Graph, producer: &Node, node: &Node) -> bool {
    let input = &graph[producer.output];
    let output = &graph[node.output];
    let takes_it = match input.datatype {
        Datatype::Qint8 => producer.op.clamps(),
        // A plan joins a clamp to any other float node.
        Datatype::F32 => matches!(producer.op, Op::Convolution(_) | Op::Clamp),
        _ => false,
    };
    let is_alike = input.datatype == output.datatype && input.quantization == output.quantization;
    node.op == Op::Clamp && takes_it && is_alike
}
