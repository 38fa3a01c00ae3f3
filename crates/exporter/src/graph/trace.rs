//! Following values back and forth through a graph.

use std::collections::HashMap;

use unladen_tensor::ScalarType;

use super::{Graph, Node, Op, Value};
use crate::Constant;

pub(crate) struct Trace<'a> {
    pub(crate) graph: &'a Graph,
    producers: HashMap<Value, &'a Node>,
    readers: HashMap<Value, Vec<&'a Node>>,
    uses: Vec<usize>,
}

impl<'a> Trace<'a> {
    /// The most nodes that only rearrange or convert, between two that a pattern names.
    pub(crate) const MAX_SKIPPED: usize = 16;

    pub(crate) fn new(graph: &'a Graph) -> Self {
        let mut producers = HashMap::new();
        let mut readers: HashMap<_, Vec<_>> = HashMap::new();
        for node in graph.body.all_nodes() {
            producers.extend(node.results.iter().map(|&result| (result, node)));
            for operand in node.operands() {
                readers.entry(operand).or_default().push(node);
            }
        }
        Self { graph, producers, readers, uses: graph.use_counts() }
    }

    pub(crate) fn dtype(&self, value: Value) -> Option<ScalarType> {
        Some(self.graph.tensor(value)?.dtype)
    }

    pub(crate) fn shape(&self, value: Value) -> Option<Vec<usize>> {
        self.graph.tensor(value)?.fixed_shape()
    }

    /// The node that gives `value`, if it calls `op`.
    pub(crate) fn made_by(&self, value: Value, op: &Op) -> Option<&'a Node> {
        self.producers.get(&value).copied().filter(|node| node.op == *op)
    }

    /// The nodes that read `value`, unless it is an output too.
    pub(crate) fn readers(&self, value: Value) -> Option<&[&'a Node]> {
        let readers = self.readers.get(&value)?;
        (readers.len() == self.uses[value.index()]).then_some(readers)
    }

    /// What `value` is made from by nothing but nodes that `is_skipped`.
    pub(crate) fn before(&self, mut value: Value, is_skipped: impl Fn(&Node) -> bool) -> Value {
        for _ in 0..Self::MAX_SKIPPED {
            let node = self.producers.get(&value).filter(|node| is_skipped(node));
            let Some(earlier) = node.and_then(|node| node.args[0].as_value()) else { break };
            value = earlier;
        }
        value
    }

    /// Whether `node` gives its input's numbers, but for the rounding of floats.
    pub(crate) fn keeps_numbers(&self, node: &Node) -> bool {
        let gives_floats = || self.dtype(node.results[0]).is_some_and(ScalarType::is_float);
        node.op == Op::Clone || node.op == Op::Cast && gives_floats()
    }

    /// The constant whose numbers `value` has, in the type in which they are stored.
    pub(crate) fn constant(&self, value: Value) -> Option<Constant> {
        let source = self.before(value, |node| self.keeps_numbers(node) || node.op == Op::View);
        let constant = if let Some(node) = self.made_by(source, &Op::Full) {
            Constant::from_slice(&[node.args[1].as_float()? as f32], &[]).ok()?
        } else {
            self.graph.constant(source)?.clone()
        };
        constant.reshape(&self.shape(value)?).ok()
    }
}
