//! The edits that passes are made of.

use super::error::Result;
use super::validate::expect_count;
use super::{Body, Builder, Graph, GraphError, Node, Op, Value, ValueTable};

impl Graph {
    /// Makes everything that reads a key of `replacements` read its value instead.
    pub(crate) fn replace_uses(&mut self, replacements: &ValueTable<Value>) {
        if replacements.is_empty() {
            return;
        }
        let replace = |value| replacements.resolve(value);
        self.body.map_uses(&replace);
        self.updates.iter_mut().for_each(|(_, next)| *next = replace(*next));
    }

    /// How many nodes, outputs and updates read each value, by [`Value::index`].
    pub fn use_counts(&self) -> Vec<usize> {
        fn count(body: &Body, counts: &mut [usize]) {
            body.outputs.iter().for_each(|output| counts[output.0] += 1);
            for node in &body.nodes {
                node.operands_with(&[]).iter().for_each(|operand| counts[operand.0] += 1);
                node.bodies.iter().for_each(|body| count(body, counts));
            }
        }
        let mut counts = vec![0; self.value_count()];
        count(&self.body, &mut counts);
        self.updates.iter().for_each(|(_, next)| counts[next.0] += 1);
        counts
    }

    /// Removes the nodes that contribute to no output, no state and no assertion.
    pub(crate) fn remove_dead_nodes(&mut self) {
        fn sweep(body: &mut Body, live: &mut [bool], reads: &mut Vec<Value>) {
            body.outputs.iter().for_each(|output| live[output.0] = true);
            body.nodes.reverse();
            body.nodes.retain_mut(|node| {
                let needed = node.results.iter().any(|result| live[result.0]) || has_effect(node);
                if needed {
                    node.bodies.iter_mut().for_each(|body| sweep(body, live, reads));
                    node.list_reads(reads);
                    reads.drain(..).for_each(|value| live[value.0] = true);
                }
                needed
            });
            body.nodes.reverse();
        }
        let mut live = vec![false; self.value_count()];
        self.updates.iter().for_each(|(_, next)| live[next.0] = true);
        sweep(&mut self.body, &mut live, &mut Vec::new());
    }

    /// Offers each node in order, nested ones too, to `replace`, which returns `None` to keep it,
    /// or builds other nodes and returns one value for each of its results. The node that it sees
    /// already reads the replacements of earlier ones.
    ///
    /// A node whose result has a size that depends on data must be kept. After an error the graph
    /// is incomplete.
    pub fn rewrite<E: From<GraphError>>(
        &mut self,
        mut replace: impl FnMut(&Builder, &Node) -> Result<Option<Vec<Value>>, E>,
    ) -> Result<(), E> {
        let mut body = std::mem::take(&mut self.body);
        let builder = Builder::extending(std::mem::take(self));
        let mut replacements = ValueTable::new();
        let outcome = rewrite_body(&mut body, &builder, &mut replacements, &mut replace);
        *self = Self { body, ..builder.into_graph() };
        self.replace_uses(&replacements);
        outcome
    }
}

fn has_effect(node: &Node) -> bool {
    let mut nested = node.bodies.iter().flat_map(|body| &body.nodes);
    node.op == Op::Assert || !node.op.writes().is_empty() || nested.any(has_effect)
}

type Replace<'a, E> = dyn FnMut(&Builder, &Node) -> Result<Option<Vec<Value>>, E> + 'a;

fn rewrite_body<E: From<GraphError>>(
    body: &mut Body,
    builder: &Builder,
    replacements: &mut ValueTable<Value>,
    replace: &mut Replace<'_, E>,
) -> Result<(), E> {
    let room = Vec::with_capacity(body.nodes.len());
    for mut node in std::mem::replace(&mut body.nodes, room) {
        for nested in &mut node.bodies {
            rewrite_body(nested, builder, replacements, replace)?;
        }
        if !replacements.is_empty() {
            node.map_uses(&|value| replacements.resolve(value));
        }
        let replacement = replace(builder, &node)?;
        body.nodes.extend(builder.take_nodes());
        match replacement {
            Some(values) => {
                let what = format!("the replacements for {}", node.op);
                expect_count(&what, node.results.len(), values.len())?;
                replacements.extend(node.results.into_iter().zip(values));
            }
            None => body.nodes.push(node),
        }
    }
    Ok(())
}
