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
    let mut is_folded = vec![false; graph.nodes.len()];
    for (position, is_folded) in is_folded.iter_mut().enumerate() {
        let node = &graph.nodes[position];
        let Node { output, clamp, .. } = *node;
        let input = node.inputs[0];
        producers[output.0] = Some(position);
        if let Some(earlier) = producers[input.0]
            && uses[input.0] == 1
            && folds(graph, &graph.nodes[earlier], node)
        {
            producers[output.0] = Some(earlier);
            *is_folded = true;
            let producer = &mut graph.nodes[earlier];
            let limit = |bound: f32| bound.max(clamp.min).min(clamp.max);
            producer.clamp =
                Clamp { min: limit(producer.clamp.min), max: limit(producer.clamp.max) };
            producer.output = output;
        }
    }
    let mut is_folded = is_folded.into_iter();
    graph.nodes.retain(|_| is_folded.next() == Some(false));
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
