//! Finds every operator that cannot be imported, before any work is done.

use std::collections::BTreeSet;

use super::schema::Graph;
use super::{Problem, convert, higher_order};

const TRAINING: &str = "it computes gradients, and programs are for inference";
const COMPLEX: &str = "it works on complex numbers, which stock kernels cannot compute with";

/// Why `operator` is refused, where that is by design.
pub(super) fn reason(operator: &str) -> Option<&'static str> {
    let name = operator.split('.').nth(1)?;
    if name.ends_with("_backward") {
        Some(TRAINING)
    } else if name.trim_start_matches('_').starts_with("fft_") {
        Some(COMPLEX)
    } else if name.starts_with("while_loop") {
        Some("program files have no such loop; use scan, or a fixed number of steps")
    } else {
        None
    }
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

pub(super) fn check(graph: &Graph) -> Result<(), Problem> {
    let mut operators = BTreeSet::new();
    collect(graph, &mut operators);
    if let Some(operator) = operators.iter().find(|operator| is_quantized(operator)) {
        return Err(Problem::Quantized((*operator).into()));
    }
    operators.retain(|name| convert::find(name).is_none() && higher_order::find(name).is_none());
    let describe = |operator| match reason(operator) {
        Some(reason) => format!("{operator} ({reason})"),
        None => operator.to_owned(),
    };
    if operators.is_empty() {
        return Ok(());
    }
    Err(Problem::UnsupportedOperators(operators.into_iter().map(describe).collect()))
}
