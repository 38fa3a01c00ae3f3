//! Removes operators that change nothing, merges chains of views, and computes nothing twice.

use std::collections::{HashMap, HashSet};

use super::pinned;
use crate::Constant;
use crate::graph::{Arg, Body, Graph, Node, Op, Size, Type, Value};

pub(super) fn run(graph: &mut Graph) {
    graph.remove_dead_nodes();
    let mut body = std::mem::take(&mut graph.body);
    let mut pass = Simplifier {
        graph,
        pinned: pinned(&body),
        replacements: HashMap::new(),
        constants: HashMap::new(),
        rearranged: HashMap::new(),
        scopes: Vec::new(),
    };
    pass.simplify(&mut body);
    let replacements = pass.replacements;
    graph.body = body;
    graph.replace_uses(&replacements);
    graph.remove_dead_nodes();
}

/// What makes two calls the same. Literals are compared as text, which tells 0.0 from -0.0.
#[derive(PartialEq, Eq, Hash)]
struct Call {
    op: Op,
    args: Vec<(Vec<Size>, String)>,
    types: Vec<Type>,
}

struct Simplifier<'a> {
    graph: &'a Graph,
    pinned: HashSet<Value>,
    replacements: HashMap<Value, Value>,
    constants: HashMap<Constant, Value>,
    /// The views and permutes so far, by result.
    rearranged: HashMap<Value, Node>,
    /// The calls so far in each enclosing body.
    scopes: Vec<HashMap<Call, Vec<Value>>>,
}

impl Simplifier<'_> {
    fn simplify(&mut self, body: &mut Body) {
        self.scopes.push(HashMap::new());
        body.nodes.retain_mut(|node| {
            node.args.iter().flat_map(Arg::values).for_each(|value| self.merge_constant(value));
            node.map_uses(&|value| self.replacements.get(&value).copied().unwrap_or(value));
            node.bodies.iter_mut().for_each(|nested| self.simplify(nested));
            if node.results.iter().any(|result| self.pinned.contains(result)) {
                return true;
            }
            self.skip_rearrangement(node);
            let earlier = self.unchanged_operand(node).map(|operand| vec![operand]);
            let Some(earlier) = earlier.or_else(|| self.earlier_results(node)) else {
                if let (Op::View | Op::Permute, [result]) = (&node.op, &node.results[..]) {
                    self.rearranged.insert(*result, node.clone());
                }
                return true;
            };
            self.replacements.extend(node.results.iter().copied().zip(earlier));
            false
        });
        self.scopes.pop();
    }

    fn merge_constant(&mut self, value: Value) {
        if let Some(constant) = self.graph.constant(value) {
            let first = *self.constants.entry(constant.clone()).or_insert(value);
            if first != value {
                self.replacements.insert(value, first);
            }
        }
    }

    /// Makes a view of a view, or a permute of a permute, read the original.
    fn skip_rearrangement(&self, node: &mut Node) {
        let first = node.args.first().and_then(Arg::as_value).and_then(|x| self.rearranged.get(&x));
        let Some(first) = first.filter(|first| first.op == node.op) else { return };
        if first.args[0].as_value().is_none_or(|original| self.pinned.contains(&original)) {
            return;
        }
        if node.op == Op::Permute {
            let (Some(outer), inner) = (node.args[1].as_ints(), first.args[1].sizes()) else {
                return;
            };
            node.args[1] =
                Arg::Ints(outer.iter().map(|&dim| inner[dim as usize].clone()).collect());
        }
        node.args[0] = first.args[0].clone();
    }

    /// The operand that the node's result equals, if there is one.
    fn unchanged_operand(&self, node: &Node) -> Option<Value> {
        let operand = node.args.first()?.as_value()?;
        let is_one = |arg: &Arg| {
            let constant = arg.as_value().and_then(|value| self.graph.constant(value));
            constant.and_then(Constant::literal_scalar).is_some_and(|it| it.to_f64() == 1.0)
        };
        let keeps_elements = match node.op {
            Op::Clone | Op::Cast | Op::View | Op::Expand | Op::Slice => true,
            Op::Permute => node.args[1].as_ints()?.is_sorted(),
            Op::Mul | Op::Div => is_one(&node.args[1]),
            _ => false,
        };
        let keeps_type = || self.graph.ty(operand) == self.graph.ty(node.results[0]);
        (keeps_elements && keeps_type() && !self.pinned.contains(&operand)).then_some(operand)
    }

    /// The results of an equal call that has run by now. If there is none, this one is noted.
    fn earlier_results(&mut self, node: &Node) -> Option<Vec<Value>> {
        let is_opaque = matches!(node.op, Op::Custom(_)) || !node.bodies.is_empty();
        if is_opaque || node.op.is_random() || !node.op.writes().is_empty() {
            return None;
        }
        let describe = |arg: &Arg| match arg {
            Arg::Int(_) | Arg::Ints(_) => (arg.sizes().to_vec(), String::new()),
            _ => (Vec::new(), format!("{arg:?}")),
        };
        let call = Call {
            op: node.op.clone(),
            args: node.args.iter().map(describe).collect(),
            types: node.results.iter().map(|&result| self.graph.ty(result).clone()).collect(),
        };
        let earlier = self.scopes.iter().find_map(|calls| calls.get(&call)).cloned();
        if earlier.is_none() {
            self.scopes.last_mut()?.insert(call, node.results.clone());
        }
        earlier
    }
}
