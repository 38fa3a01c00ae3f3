//! Writes into state where it lies, so that updating a cache costs only the rows that change.

use crate::graph::{Arg, Graph, Op, ValueTable};

pub(super) fn run(graph: &mut Graph) {
    if !graph.calls(&[Op::IndexPut]) {
        return;
    }
    let mut last_reads = ValueTable::new();
    for (at, node) in graph.body.nodes.iter().enumerate() {
        last_reads.extend(node.operands().into_iter().map(|operand| (operand, at)));
    }
    let at_end = graph.body.outputs.iter().chain(graph.updates.iter().map(|(_, next)| next));
    last_reads.extend(at_end.map(|&value| (value, usize::MAX)));

    for (state, next) in &graph.updates {
        let Some(node) = last_reads.get(*state).and_then(|at| graph.body.nodes.get_mut(at)) else {
            continue;
        };
        let reads = node.args.iter().flat_map(Arg::values).filter(|value| value == state).count();
        let replaces_state = node.results == [*next] && node.args[0] == Arg::Value(*state);
        if node.op == Op::IndexPut && replaces_state && reads == 1 {
            node.op = Op::IndexPutInPlace;
        }
    }
}
