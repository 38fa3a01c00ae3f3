//! Finds every operator that cannot be imported, before any work is done.

use std::collections::BTreeSet;

use super::schema::{Argument, Graph, Node};
use super::{Problem, convert, higher_order};

/// Why `operator` is refused, where that is by design.
fn reason(operator: &str) -> Option<&'static str> {
    match operator.split('.').nth(1)? {
        name if name.ends_with("_backward") => {
            Some("it computes gradients, and programs only infer")
        }
        "while_loop" => Some("program files have no such loop; use scan"),
        _ => None,
    }
}

fn is_known(operator: &str) -> bool {
    convert::find(operator).is_some()
        || convert::complex::find(operator).is_some()
        || higher_order::find(operator).is_some()
}

fn is_quantized(operator: &str) -> bool {
    let (space, name) = operator.split_once('.').unwrap_or_default();
    ["quantized", "quantized_decomposed", "torchao", "quant", "pt2e_quant"].contains(&space)
        || (space == "aten" && (name.contains("quantize") || name.starts_with("_weight_int")))
}

fn collect<'a>(graph: &'a Graph, operators: &mut BTreeSet<&'a str>) {
    for node in &graph.nodes {
        operators.insert(node.operator());
        node.subgraphs().for_each(|graph| collect(graph, operators));
    }
}

/// Whether a node drops elements or updates running statistics, as layers do until `eval()`.
fn trains(node: &Node) -> bool {
    let arg = |name: &str| node.inputs.iter().find(|input| input.name == name).map(|it| &it.arg);
    let is_set = |name| matches!(arg(name), Some(Argument::Bool(true)));
    // Attention is not told whether it trains; `eval()` makes its chance of dropping zero.
    let drops = matches!(arg("dropout_p"), Some(Argument::Float(chance)) if chance.0 > 0.0);
    drops
        || is_set("train")
        || (is_set("training") && arg("running_mean").and_then(Argument::name).is_some())
        || node.subgraphs().flat_map(|graph| &graph.nodes).any(trains)
}

pub(super) fn check(graph: &Graph) -> Result<(), Problem> {
    if graph.nodes.iter().any(trains) {
        tracing::warn!("the graph has layers in training mode; was model.eval() called?");
    }
    let mut operators = BTreeSet::new();
    collect(graph, &mut operators);
    operators.retain(|operator| !is_known(operator));
    if let Some(operator) = operators.iter().find(|operator| is_quantized(operator)) {
        return Err(Problem::Quantized((*operator).into()));
    }
    let describe = |operator| match reason(operator) {
        Some(reason) => format!("{operator} ({reason})"),
        None => operator.to_owned(),
    };
    if operators.is_empty() {
        return Ok(());
    }
    Err(Problem::UnsupportedOperators(operators.into_iter().map(describe).collect()))
}
