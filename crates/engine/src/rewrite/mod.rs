//! Rewrites of a checked graph into a cheaper one with the same results.
//!
//! A rewrite that holds only for some shapes states a [`Guard`]. A plan tests that, and uses the
//! original nodes where it fails. What always depends on shapes is left to the plan: joining
//! elementwise nodes to each other and to products, and turning moves into strides.

mod clamps;
mod guard;
mod order;
mod patterns;
mod transposes;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(crate) use self::guard::Guard;
use self::patterns::{Matcher, Rewrite};
use crate::Weights;
use crate::graph::{Graph, Node, Op, Role, ValueId};

/// A fused node that holds only for some shapes.
pub(crate) struct Guarded {
    /// Its position in the graph.
    pub(crate) node: usize,
    pub(crate) guard: Guard,
    /// The nodes that it replaced, among [`Fused::originals`].
    pub(crate) originals: Range<usize>,
}

/// What a plan needs beside the rewritten graph.
#[derive(Default)]
pub(crate) struct Fused {
    pub(crate) guarded: Vec<Guarded>,
    pub(crate) originals: Vec<Node>,
}

/// Gives every node one result: a max pool takes over an argmax's values, and leaves the indices.
pub(crate) fn split_argmax(graph: &mut Graph) {
    if !graph.nodes.iter().any(|node| matches!(node.op, Op::ArgMaxPool { .. })) {
        return;
    }
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Op::ArgMaxPool { window, indices } = node.op {
            graph.nodes.push(Node { op: Op::MaxPool(window), ..node.clone() });
            node.output = indices;
        }
        graph.nodes.push(node);
    }
}

pub(crate) fn fuse(graph: &mut Graph, weights: &[Weights]) -> Fused {
    if graph.nodes.len() < 2 {
        return Fused::default();
    }
    transposes::sink(graph);
    skip_repetitions(graph);
    remove_dead_nodes(graph);
    clamps::fold(graph);

    let uses = graph.count_uses();
    let mut producers = vec![None; graph.values.len()];
    let mut replaced = BTreeMap::new();
    let mut guards = BTreeMap::new();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        producers[node.output.0] = Some(position);
        let matcher =
            Matcher { graph, weights, producers: &producers, uses: &uses, guards: &guards };
        if let Some(Rewrite { node, guard }) = matcher.rewrite(node) {
            if let Some(guard) = guard {
                guards.insert(node.output, guard);
            }
            replaced.insert(position, std::mem::replace(&mut graph.nodes[position], node));
        }
    }

    let mut originals = BTreeMap::new();
    for &output in guards.keys() {
        originals.insert(output, originals_of(graph, output, &producers, &replaced));
    }
    remove_dead_nodes(graph);
    order::gather_chains(graph);
    let mut fused = Fused::default();
    for (position, node) in graph.nodes.iter().enumerate() {
        if let Some(guard) = guards.remove(&node.output) {
            let start = fused.originals.len();
            fused.originals.extend(originals.remove(&node.output).into_iter().flatten());
            let originals = start..fused.originals.len();
            fused.guarded.push(Guarded { node: position, guard, originals });
        }
    }
    fused
}

/// The nodes that computed `output` from the inputs of the fused node that now does.
fn originals_of(
    graph: &Graph,
    output: ValueId,
    producers: &[Option<usize>],
    replaced: &BTreeMap<usize, Node>,
) -> Vec<Node> {
    let Some(fused) = producers[output.0] else { return Vec::new() };
    let given = &graph.nodes[fused].inputs;
    let original = |position: usize| replaced.get(&position).unwrap_or(&graph.nodes[position]);
    let mut needed = BTreeSet::from([fused]);
    let mut pending = vec![fused];
    while let Some(position) = pending.pop() {
        let inputs = original(position).inputs.iter().filter(|input| !given.contains(input));
        for producer in inputs.filter_map(|input| producers[input.0]) {
            if needed.insert(producer) {
                pending.push(producer);
            }
        }
    }
    needed.into_iter().map(|position| original(position).clone()).collect()
}

/// Has the readers of a copy read its source, and those of a repeated conversion the first one.
/// Each dynamically quantized layer comes with its own conversion of a shared input.
fn skip_repetitions(graph: &mut Graph) {
    let Graph { values, nodes, .. } = graph;
    let mut same_as: Vec<ValueId> = (0..values.len()).map(ValueId).collect();
    let mut first_conversions = BTreeMap::new();
    for node in nodes {
        for input in &mut node.inputs {
            *input = same_as[input.0];
        }
        let input = node.inputs[0];
        let output = &values[node.output.0];
        let earlier = match node.op {
            _ if output.role != Role::Internal => continue,
            Op::Copy => input,
            Op::Convert => *first_conversions.entry(input).or_insert(node.output),
            _ => continue,
        };
        let is_alike = values[earlier.0].datatype == output.datatype
            && values[earlier.0].quantization == output.quantization;
        if is_alike {
            same_as[node.output.0] = earlier;
        }
    }
}

fn remove_dead_nodes(graph: &mut Graph) {
    let mut uses = graph.count_uses();
    for node in graph.nodes.iter().rev() {
        if uses[node.output.0] == 0 {
            for input in &node.inputs {
                uses[input.0] -= 1;
            }
        }
    }
    graph.nodes.retain(|node| uses[node.output.0] > 0);
}
