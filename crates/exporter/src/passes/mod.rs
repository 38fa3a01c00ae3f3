//! Rewrites that keep a graph's results and make it cheaper to run or to store.

mod batch_norm;
mod compress;
mod evaluate;
mod fold;
mod frozen_norm;
mod half;
mod in_place;
mod kernel_faults;
mod linear;
mod simplify;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

pub use compress::WeightFormat;
pub(crate) use compress::{Choice, Compressor};

use self::fold::Weights;
use crate::graph::{Body, Graph, Node, Value};
use crate::{Constant, Result};

/// What a pass may do with parameters.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// The data file of each parameter, by name. The rest stay in the program.
    pub(crate) files: IndexMap<String, usize>,
    /// The parameters that may be stored only in forms that `refit` can make again.
    pub(crate) swappable: IndexSet<String>,
}

impl Rules {
    /// Whether `constant` may be stored in place of the constants that it is made from.
    fn allow(&self, constant: &Constant) -> bool {
        !self.spans_files(constant)
            && (!self.must_be_swappable(constant) || constant.is_swappable())
    }

    pub(crate) fn must_be_swappable(&self, constant: &Constant) -> bool {
        constant.parameters().iter().any(|parameter| self.swappable.contains(parameter.name()))
    }

    /// Whether `constant` is made from parameters that go to different files.
    pub(crate) fn spans_files(&self, constant: &Constant) -> bool {
        let parameters = constant.parameters();
        let mut files = parameters.iter().map(|parameter| self.files.get(parameter.name()));
        files.next().is_some_and(|first| files.any(|file| file != first))
    }
}

/// Everything that is done to a graph before a backend sees it.
pub(crate) fn optimize(graph: &mut Graph, rules: &Rules) -> Result<()> {
    let _span = tracing::debug_span!("optimize").entered();
    half::run(graph)?;
    simplify::run(graph);
    let found_layers = linear::run(graph);
    // Folding would merge the steps of a norm that is written out, and so hide it.
    batch_norm::run(graph, rules);
    if fold::run(graph, rules, Weights::MayGrow)? || found_layers {
        simplify::run(graph);
    }
    batch_norm::run(graph, rules);
    Ok(())
}

/// Folds constants and removes what is repeated or unused. It adds no composite.
pub(crate) fn tidy(graph: &mut Graph, rules: &Rules) -> Result<()> {
    let _span = tracing::debug_span!("tidy").entered();
    fold::run(graph, rules, Weights::MayGrow)?;
    simplify::run(graph);
    Ok(())
}

/// Leaves only what a program can hold: kernels, control flow and delegates, on computed sizes.
pub(crate) fn finish(graph: &mut Graph, rules: &Rules) -> Result<()> {
    let _span = tracing::debug_span!("finish").entered();
    graph.expand_composites()?;
    kernel_faults::avoid(graph)?;
    // A composite widens its compressed weight in each call, which folding must not undo.
    fold::run(graph, rules, Weights::StaySmall)?;
    simplify::run(graph);
    in_place::run(graph);
    graph.validate()?;
    Ok(graph.compute_sizes()?)
}

/// The tensors that `node` itself changes in place.
pub(crate) fn written_by(node: &Node) -> impl Iterator<Item = Value> {
    node.op.writes().iter().filter_map(|&position| node.args.get(position)?.as_value())
}

/// The tensors that any node of `body` changes in place.
pub(crate) fn written_in(body: &Body) -> HashSet<Value> {
    body.all_nodes().into_iter().flat_map(written_by).collect()
}

/// The values that must keep their identity: those that are overwritten, and those from which a
/// size that depends on data is read.
fn pinned(body: &Body) -> HashSet<Value> {
    let mut pinned = Vec::new();
    for node in body.all_nodes() {
        pinned.extend(written_by(node));
        node.list_size_sources(&mut pinned);
    }
    pinned.into_iter().collect()
}

/// Calls `edit` on the graph's body and on every body nested in it, innermost first.
fn edit_bodies(graph: &mut Graph, edit: &mut dyn FnMut(&mut Graph, &mut Body)) {
    fn visit(graph: &mut Graph, body: &mut Body, edit: &mut dyn FnMut(&mut Graph, &mut Body)) {
        for nested in body.nodes.iter_mut().flat_map(|node| &mut node.bodies) {
            visit(graph, nested, edit);
        }
        edit(graph, body);
    }
    let mut body = std::mem::take(&mut graph.body);
    visit(graph, &mut body, edit);
    graph.body = body;
}

/// The position in `body` of the node that gives each value.
pub(crate) fn producers(body: &Body) -> HashMap<Value, usize> {
    let nodes = body.nodes.iter().enumerate();
    nodes.flat_map(|(at, node)| node.results.iter().map(move |&result| (result, at))).collect()
}
