//! Rewrites of quantized nodes that leave every result as it was.

use unladen_kernels::elementwise::Clamp;

use crate::graph::{Datatype, Graph, Op};

/// Lets the node that computes an int8 value apply the clamp that alone reads it. The quantizer
/// leaves ReLU6 apart, with the scale of its input.
pub(crate) fn fold_clamps(graph: &mut Graph) {
    let is_clamp = |op, datatype| op == Op::Clamp && datatype == Datatype::Qint8;
    if !graph.nodes.iter().any(|node| is_clamp(node.op, graph[node.output].datatype)) {
        return;
    }
    let uses = graph.count_uses();
    let mut producers: Vec<Option<usize>> = vec![None; graph.values.len()];
    for node in std::mem::take(&mut graph.nodes) {
        let (input, output) = (&graph[node.inputs[0]], &graph[node.output]);
        let folds = is_clamp(node.op, output.datatype)
            && uses[node.inputs[0].0] == 1
            && (input.datatype, &input.quantization) == (output.datatype, &output.quantization);
        let producer =
            producers[node.inputs[0].0].filter(|&at| folds && graph.nodes[at].op.clamps());
        producers[node.output.0] = producer.or(Some(graph.nodes.len()));
        let Some(producer) = producer.map(|at| &mut graph.nodes[at]) else {
            graph.nodes.push(node);
            continue;
        };
        let limit = |bound: f32| bound.max(node.clamp.min).min(node.clamp.max);
        producer.clamp = Clamp { min: limit(producer.clamp.min), max: limit(producer.clamp.max) };
        producer.output = node.output;
    }
}
