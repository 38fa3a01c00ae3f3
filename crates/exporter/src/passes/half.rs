//! Gives a layer the `f16` weight that the graph casts to `f32` for it.
//!
//! Folding the cast instead would store the weight at twice the size. A `bf16` weight is left to be
//! folded, since ExecuTorch's XNNPACK does not take one with an `f32` input.

use std::collections::HashMap;

use unladen_tensor::ScalarType;

use super::written_in;
use crate::graph::{Arg, Graph, Node, Op, Trace, Value};
use crate::{Constant, Result, args};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    if !graph.constants().any(is_half_weight) {
        return Ok(());
    }
    let trace = Trace::new(graph);
    let written = written_in(&graph.body);
    let mut calls = HashMap::new();
    for node in graph.body.all_nodes() {
        if !node.operands().iter().any(|operand| written.contains(operand)) {
            calls.extend(direct_call(&trace, node).map(|call| (node.results[0], call)));
        }
    }
    graph.rewrite(|b, node| {
        let Some(mut call) = node.results.first().and_then(|it| calls.remove(it)) else {
            return Ok(None);
        };
        call.args[usize::from(call.op != Op::Embedding)] = b.constant(call.weight).into();
        Ok(Some(vec![b.cast(b.call(call.op, call.args)?, ScalarType::F32)?]))
    })
}

/// A layer whose arguments still lack its weight.
struct Call {
    op: Op,
    args: Vec<Arg>,
    weight: Constant,
}

fn is_half_weight(constant: &Constant) -> bool {
    constant.dtype() == ScalarType::F16 && !constant.is_literal()
}

fn direct_call(trace: &Trace<'_>, node: &Node) -> Option<Call> {
    if let Some(product) = trace.graph.product(node) {
        let weight = uncast(trace, product.weight)?;
        let weight = if product.transposed { weight.permute(&[1, 0]).ok()? } else { weight };
        return Some(Call {
            op: Op::Linear,
            args: args![product.input, Arg::None, product.bias],
            weight,
        });
    }
    let weight =
        node.arg("weight").filter(|_| matches!(node.op, Op::Convolution | Op::Embedding))?;
    let weight = uncast(trace, weight.as_value()?)?;
    Some(Call { op: node.op.clone(), args: node.args.clone(), weight })
}

/// The `f16` weight whose numbers the `f32` tensor `value` has.
fn uncast(trace: &Trace<'_>, value: Value) -> Option<Constant> {
    trace.dtype(value).filter(|&dtype| dtype == ScalarType::F32)?;
    let is_transpose = |node: &&Node| node.args[1].as_ints().is_some_and(|dims| dims == [1, 0]);
    let widens =
        |node: &Node| node.op == Op::Cast && trace.dtype(node.results[0]) == Some(ScalarType::F32);
    let stored =
        |value| trace.graph.constant(trace.before(value, widens)).filter(|it| is_half_weight(it));
    match trace.made_by(trace.before(value, widens), &Op::Permute).filter(is_transpose) {
        Some(transpose) => stored(transpose.args[0].as_value()?)?.permute(&[1, 0]).ok(),
        None => stored(value).cloned(),
    }
}
