//! Folds each batch norm into the convolution or linear layer before it.

use super::frozen_norm::Scope;
use super::{Rules, edit_bodies, pinned, producers};
use crate::graph::{Arg, Graph, Node, Op, Value, ValueTable};
use crate::{BatchNorm, Constant};

pub(super) fn run(graph: &mut Graph, rules: &Rules) {
    if !graph.calls(&[Op::BatchNorm, Op::Convolution]) {
        return;
    }
    let (uses, pinned) = (graph.use_counts(), pinned(&graph.body));
    let mut replacements = ValueTable::new();
    edit_bodies(graph, &mut |graph, body| {
        let producers = producers(body);
        for at in 0..body.nodes.len() {
            let node = &body.nodes[at];
            let scope = Scope { graph, body, producers: &producers, uses: &uses, pinned: &pinned };
            let Some((input, norm)) = called_norm(graph, node).or_else(|| scope.frozen_norm(node))
            else {
                continue;
            };
            let result = node.results[0];
            let is_alone = uses[input.index()] == 1 && !pinned.contains(&result);
            let Some(&layer) = producers.get(&input).filter(|_| is_alone) else { continue };
            // A filter that several layers share would be stored once more for each.
            let filter = body.nodes[layer].args.get(1).and_then(Arg::as_value);
            if filter.is_some_and(|filter| uses.get(filter.index()) == Some(&1))
                && let Some(folded) = fold(graph, &body.nodes[layer], &norm)
                && folded.iter().all(|constant| rules.allow(constant))
            {
                let folded = folded.map(|constant| Arg::Value(graph.add_constant(constant)));
                body.nodes[layer].args.splice(1..3, folded);
                replacements.insert(result, input);
            }
        }
    });
    graph.replace_uses(&replacements);
    graph.remove_dead_nodes();
}

/// The input and the constants of `node`, if it calls a batch norm.
fn called_norm(graph: &Graph, node: &Node) -> Option<(Value, BatchNorm)> {
    let input = node.args.first().filter(|_| node.op == Op::BatchNorm)?.as_value()?;
    let norm = BatchNorm {
        weight: optional(graph, node.arg("weight")?)?,
        bias: optional(graph, node.arg("bias")?)?,
        mean: constant(graph, node.arg("running_mean")?)?,
        variance: constant(graph, node.arg("running_var")?)?,
        epsilon: node.arg("eps")?.as_float()?,
    };
    Some((input, norm))
}

fn constant(graph: &Graph, arg: &Arg) -> Option<Constant> {
    graph.constant(arg.as_value()?).cloned()
}

/// The outer `None` means that the argument is given, and is no constant.
fn optional(graph: &Graph, arg: &Arg) -> Option<Option<Constant>> {
    if *arg == Arg::None { Some(None) } else { constant(graph, arg).map(Some) }
}

/// The filter and the bias with which `layer` alone gives what `norm` makes of its result.
fn fold(graph: &Graph, layer: &Node, norm: &BatchNorm) -> Option<[Constant; 2]> {
    let filter = constant(graph, layer.arg("weight")?)?;
    let bias = optional(graph, layer.arg("bias")?)?;
    // A narrower filter would be rounded once more.
    graph.tensor(layer.results[0]).filter(|ty| ty.dtype == filter.dtype())?;
    let shape = filter.shape();
    let folded = match layer.op {
        Op::Convolution if layer.arg("transposed")?.as_bool()? => {
            let groups = usize::try_from(layer.arg("groups")?.as_int()?).ok()?;
            let grouped = [&[groups, shape[0].checked_div(groups)?], &shape[1..]].concat();
            let mut channels = vec![1; grouped.len()];
            (channels[0], channels[2]) = (groups, shape[1]);
            norm.fold_filter(&filter.reshape(&grouped).ok()?, &channels).ok()?.reshape(shape)
        }
        // A batch norm's channels are dimension 1, and a linear layer's are the last.
        Op::Linear if graph.tensor(layer.results[0])?.rank() != 2 => return None,
        Op::Convolution | Op::Linear => {
            let mut channels = vec![1; shape.len()];
            channels[0] = shape[0];
            norm.fold_filter(&filter, &channels)
        }
        _ => return None,
    };
    Some([folded.ok()?, norm.fold_bias(bias.as_ref()).ok()?.cast(filter.dtype()).ok()?])
}
