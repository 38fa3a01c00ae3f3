//! Operators that take graphs: wrappers, which are inlined, and branches and loops.

use unladen_tensor::ScalarType;

use super::Problem;
use super::interpreter::{Binding, Interpreter, Scope};
use super::schema::{Argument, Graph, Node};
use crate::graph::{Arg, Value};

type Result<T> = std::result::Result<T, Problem>;
type Convert = fn(&mut Interpreter<'_>, &Scope<'_>, &Node) -> Result<Vec<Binding>>;

pub(super) fn find(operator: &str) -> Option<Convert> {
    Some(match operator.strip_prefix("higher_order.")? {
        "wrap_with_set_grad_enabled" => inline,

        "wrap_with_autocast" => autocast,
        "cond" => cond,
        "map_impl" => map,
        "scan" => scan,
        _ => return None,
    })
}

fn arguments(node: &Node) -> Vec<&Argument> {
    node.inputs.iter().map(|input| &input.arg).collect()
}

fn malformed() -> Problem {
    Problem::Signature("its arguments are not those of the operator".into())
}

/// Runs the node's graph on the arguments that follow it.
fn inline(it: &mut Interpreter<'_>, scope: &Scope<'_>, node: &Node) -> Result<Vec<Binding>> {
    let mut rest =
        arguments(node).into_iter().skip_while(|it| !matches!(it, Argument::Graph { .. }));
    let Some(Argument::Graph { graph }) = rest.next() else { return Err(malformed()) };
    let inputs = rest.map(|operand| Ok(it.bind(scope, operand)?)).collect::<Result<_>>()?;
    it.run(graph, inputs)
}

fn autocast(it: &mut Interpreter<'_>, scope: &Scope<'_>, node: &Node) -> Result<Vec<Binding>> {
    let [_, _, &Argument::Bool(enabled), ..] = arguments(node)[..] else { return Err(malformed()) };
    let outer = std::mem::replace(&mut it.autocast, enabled);
    let results = inline(it, scope, node);
    it.autocast = outer;
    results
}

/// The items of lists of operands. Each is read now, so that no body refreshes an outer view.
fn operands(it: &mut Interpreter<'_>, scope: &Scope<'_>, lists: &[&Argument]) -> Result<Vec<Arg>> {
    let mut items = Vec::new();
    for list in lists {
        match it.resolve(scope, list)? {
            Arg::Tensors(values) => items.extend(values.into_iter().map(Arg::Value)),
            Arg::Ints(sizes) => items.extend(sizes.into_iter().map(Arg::Int)),
            single => items.push(single),
        }
    }
    Ok(items)
}

/// Runs a body, which may not write its inputs, and gives its tensors.
fn body(
    it: &mut Interpreter<'_>,
    graph: &Graph,
    own: &[Value],
    outer: &[Arg],
) -> Result<Vec<Value>> {
    let mut ids = Vec::new();
    let bind = |input: Arg| match input {
        Arg::Value(value) if it.b.tensor(value).is_ok() => {
            ids.push(it.tensors.add(value));
            Binding::Tensor(ids[ids.len() - 1])
        }
        other => Binding::Other(other),
    };
    let inputs =
        own.iter().copied().map(Arg::Value).chain(outer.iter().cloned()).map(bind).collect();
    let results = it.run(graph, inputs)?;
    if ids.iter().any(|&id| it.tensors.was_written(id)) {
        return Err(Problem::Signature("a branch or a loop body writes to its input".into()));
    }
    let tensor = |result| {
        let only_tensors = || Problem::Signature("a body can return only tensors".into());
        it.contents(result)?.as_value().ok_or_else(only_tensors)
    };
    results.iter().map(tensor).collect()
}

fn results(
    it: &mut Interpreter<'_>,
    scope: &Scope<'_>,
    node: &Node,
    values: Vec<Value>,
) -> Result<Vec<Binding>> {
    let bind = |(value, name): (Value, Option<&str>)| {
        let meta = name.and_then(|name| scope.graph.tensor_values.get(name));
        let value = it.settle(value, meta, usize::MAX)?;
        Ok(Binding::Tensor(it.tensors.add(value)))
    };
    values.into_iter().zip(node.result_names()).map(bind).collect()
}

fn cond(it: &mut Interpreter<'_>, scope: &Scope<'_>, node: &Node) -> Result<Vec<Binding>> {
    let [condition, Argument::Graph { graph: yes }, Argument::Graph { graph: no }, rest @ ..] =
        &arguments(node)[..]
    else {
        return Err(malformed());
    };
    let (b, outer) = (it.b, operands(it, scope, rest)?);
    let condition = b.operand(it.resolve(scope, condition)?, ScalarType::Bool)?;
    let values = b.cond(condition, |taken| body(it, if taken { yes } else { no }, &[], &outer))?;
    results(it, scope, node, values)
}

fn map(it: &mut Interpreter<'_>, scope: &Scope<'_>, node: &Node) -> Result<Vec<Binding>> {
    let [Argument::Graph { graph }, sequences, rest @ ..] = &arguments(node)[..] else {
        return Err(malformed());
    };
    let (sequences, outer) = (it.resolve(scope, sequences)?.values(), operands(it, scope, rest)?);
    let values = it.b.scan(&[], &sequences, |rows| body(it, graph, rows, &outer))?;
    results(it, scope, node, values)
}

fn scan(it: &mut Interpreter<'_>, scope: &Scope<'_>, node: &Node) -> Result<Vec<Binding>> {
    let [Argument::Graph { graph }, carries, sequences, rest @ ..] = &arguments(node)[..] else {
        return Err(malformed());
    };
    let carries = it.resolve(scope, carries)?.values();
    let (sequences, outer) = (it.resolve(scope, sequences)?.values(), operands(it, scope, rest)?);
    let values = it.b.scan(&carries, &sequences, |own| body(it, graph, own, &outer))?;
    results(it, scope, node, values)
}
