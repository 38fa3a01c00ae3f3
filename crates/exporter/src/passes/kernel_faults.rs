//! Avoids the calls for which ExecuTorch's kernels give other results than PyTorch's.

use crate::graph::{Arg, Builder, Graph, GraphError, Node, Op, Value};

pub(super) fn avoid(graph: &mut Graph) -> Result<(), GraphError> {
    graph.rewrite(|b, node| Ok(replacement(b, node)?.map(|value| vec![value])))
}

fn replacement(b: &Builder, node: &Node) -> Result<Option<Value>, GraphError> {
    let result = || b.tensor(node.results[0]);
    let value = match (&node.op, &node.args[..]) {
        // On integers it takes the sign of the dividend.
        (Op::Remainder, &[Arg::Value(x), Arg::Value(y)]) if !b.dtype(x)?.is_float() => {
            b.sub(x, b.mul(b.binary(Op::DivRounded, x, y)?, y)?)?
        }
        // A product with nothing to sum leaves its output unwritten.
        (Op::Mm | Op::Bmm, &[Arg::Value(x), _]) if b.size(x, -1)? == 0 => {
            b.full(result()?.sizes, 0, result()?.dtype)?
        }
        (Op::Addmm, [Arg::Value(bias), Arg::Value(x), _, beta, _]) if b.size(*x, -1)? == 0 => {
            b.expand(b.mul(*bias, beta.clone())?, result()?.sizes)?
        }
        _ => return Ok(None),
    };
    Ok(Some(value))
}
