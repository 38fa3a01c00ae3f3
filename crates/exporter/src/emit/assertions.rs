//! Assertions, as jumps that go nowhere and records that say what they mean.

use unladen_program::description::AssertionRecord;

use super::Emitter;
use super::nodes::refusal;
use crate::Result;
use crate::graph::{Arg, Graph, Node, Op};

/// A set of a method's inputs. Only the first 64 can be blamed for a failure.
type Inputs = u64;

/// The assertions of one method so far.
pub(super) struct Assertions {
    pub(super) records: Vec<AssertionRecord>,
    /// What each value is computed from, if the graph asserts anything.
    sources: Vec<Inputs>,
}

impl Assertions {
    pub(super) fn new(graph: &Graph) -> Self {
        let sources = if graph.calls(&[Op::Assert]) { sources(graph) } else { Vec::new() };
        Self { records: Vec::new(), sources }
    }
}

fn sources(graph: &Graph) -> Vec<Inputs> {
    let mut sources: Vec<Inputs> = vec![0; graph.value_count()];
    for (input, position) in graph.body.inputs.iter().zip(0..Inputs::BITS) {
        sources[input.index()] = 1 << position;
    }
    for node in graph.body.all_nodes() {
        let inputs = node.operands().iter().fold(0, |all, it| all | sources[it.index()]);
        let body_inputs = node.bodies.iter().flat_map(|body| &body.inputs);
        for value in node.results.iter().chain(body_inputs) {
            sources[value.index()] = inputs;
        }
    }
    sources
}

impl Emitter<'_> {
    pub(super) fn emit_assertion(&mut self, node: &Node) -> Result<()> {
        let ([condition, Arg::Str(text)], [result]) = (&node.args[..], &node.results[..]) else {
            return Err(refusal(node, "it needs a condition and a text").into());
        };
        if *condition == Arg::Bool(true) {
            return Ok(());
        }
        let condition = self.argument(condition)?;
        let instruction = self.jump_unless(condition, 0);
        self.land(instruction);

        let sources = self.assertions.sources[result.index()];
        let inputs = (0..Inputs::BITS as usize).filter(|input| sources >> input & 1 == 1).collect();
        self.assertions.records.push(AssertionRecord { instruction, inputs, text: text.clone() });
        Ok(())
    }
}
