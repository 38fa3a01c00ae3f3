//! Finds the linear layers that a decomposition turned into products with a transposed weight.
//!
//! Folding the transpose instead would store the weight under another key, and twice if it is tied.

use std::collections::{HashMap, HashSet};

use super::{edit_bodies, producers, written_in};
use crate::args;
use crate::graph::{Arg, Body, Graph, Node, Op, Value};

/// Returns whether it found any.
pub(super) fn run(graph: &mut Graph) -> bool {
    if !graph.calls(&[Op::Permute, Op::View]) {
        return false;
    }
    let mut found = false;
    let (uses, written) = (graph.use_counts(), written_in(&graph.body));
    edit_bodies(graph, &mut |graph, body| {
        let producers = producers(body);
        for at in 0..body.nodes.len() {
            let scope =
                Scope { graph, body, producers: &producers, uses: &uses, written: &written };
            let node = &body.nodes[at];
            if let Some(args) = scope.product(node).or_else(|| scope.unflattened(node)) {
                body.nodes[at] = Node::new(Op::Linear, args, node.results.clone());
                found = true;
            }
        }
    });
    if found {
        graph.remove_dead_nodes();
    }
    found
}

struct Scope<'a> {
    graph: &'a Graph,
    body: &'a Body,
    producers: &'a HashMap<Value, usize>,
    uses: &'a [usize],
    written: &'a HashSet<Value>,
}

impl Scope<'_> {
    /// The arguments of the node that gives `arg`, if it calls `op` and they are still unchanged.
    fn made_by(&self, arg: &Arg, op: Op) -> Option<&[Arg]> {
        let node = &self.body.nodes[*self.producers.get(&arg.as_value()?)?];
        let mut read = node.args.iter().flat_map(Arg::values);
        (node.op == op && !read.any(|value| self.written.contains(&value))).then_some(&node.args)
    }

    fn product(&self, node: &Node) -> Option<Vec<Arg>> {
        let is_one = |arg: &Arg| arg.as_float() == Some(1.0);
        let (x, transposed, bias) = match (&node.op, &node.args[..]) {
            (Op::Mm | Op::MatMul, [x, transposed]) => (x, transposed, None),
            (Op::Addmm, [bias, x, transposed, beta, alpha]) if is_one(beta) && is_one(alpha) => {
                (x, transposed, bias.as_value())
            }
            _ => return None,
        };
        let weight = self.made_by(transposed, Op::Permute)?[0].as_value()?;
        let [outputs, _] = *self.graph.constant(weight)?.shape() else { return None };
        let is_vector = |bias| self.graph.tensor(bias)?.fixed_shape().map(|it| it == [outputs]);
        bias.map_or(Some(true), is_vector)?.then(|| args![x.clone(), weight, bias])
    }

    /// A layer between views that only flatten the leading dimensions and restore them.
    fn unflattened(&self, node: &Node) -> Option<Vec<Arg>> {
        let rows = node.args.first().filter(|_| node.op == Op::View)?;
        let [flat, weight, bias] = self.made_by(rows, Op::Linear)? else { return None };
        let x = self.made_by(flat, Op::View)?[0].as_value()?;
        let sizes = |value| self.graph.tensor(value)?.sizes.split_last();
        let (input, output) = (sizes(x)?, sizes(node.results[0])?);
        let (flat, rows) = (flat.as_value()?, rows.as_value()?);
        let fits = input.1 == output.1 && input.0 == sizes(flat)?.0 && output.0 == sizes(rows)?.0;
        (fits && self.uses[rows.index()] == 1).then(|| args![x, weight.clone(), bias.clone()])
    }
}
