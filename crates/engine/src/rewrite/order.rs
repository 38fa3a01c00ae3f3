//! Makes neighbours of a product and the elementwise nodes that follow it.
//!
//! A plan joins a node only to the step just before it. So a product waits, with the nodes that alone
//! read it, until all their other operands have been computed: a mask, say.

use crate::graph::{Graph, Op};

pub(super) fn gather_chains(graph: &mut Graph) {
    let uses = graph.count_uses();
    // A chain is named by the position of its product. These are the chains that may go on.
    let mut chain_of_value = vec![None; graph.values.len()];
    let mut chain_of_node: Vec<usize> = (0..graph.nodes.len()).collect();
    let mut ends = chain_of_node.clone();
    for (position, node) in graph.nodes.iter().enumerate() {
        let chain = match node.op {
            Op::BatchMatMul { .. } | Op::FullyConnected { .. } | Op::Convolution(_) => position,
            Op::Unary(_) | Op::Binary(_) | Op::Clamp | Op::Softmax | Op::GuardedSoftmax => {
                let Some(chain) = node.inputs.iter().filter_map(|it| chain_of_value[it.0]).max()
                else {
                    continue;
                };
                ends[chain] = position;
                chain
            }
            op if op.is_view() || op == Op::EmptySlot => match chain_of_value[node.inputs[0].0] {
                Some(chain) => chain,
                None => continue,
            },
            _ => continue,
        };
        chain_of_node[position] = chain;
        if uses[node.output.0] == 1 {
            chain_of_value[node.output.0] = Some(chain);
        }
    }
    // The views after a chain's last elementwise node stay where they are.
    let place = |position: usize| ends[chain_of_node[position]].max(position);
    let mut order: Vec<_> = (0..graph.nodes.len()).collect();
    order.sort_by_key(|&position| place(position));
    permute(&mut graph.nodes, &mut order);
}

/// Brings item `order[i]` to position `i`, by following each cycle.
fn permute<T>(items: &mut [T], order: &mut [usize]) {
    for start in 0..items.len() {
        let mut position = start;
        while order[position] != start {
            let next = std::mem::replace(&mut order[position], position);
            items.swap(position, next);
            position = next;
        }
        order[position] = position;
    }
}
