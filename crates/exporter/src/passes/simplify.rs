//! Removes operators that change nothing, merges chains of views, and computes nothing twice.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexMap;

use super::pinned;
use crate::Constant;
use crate::graph::{Arg, Body, Graph, Node, Op, Value, ValueTable};

pub(super) fn run(graph: &mut Graph) {
    graph.remove_dead_nodes();
    let mut body = std::mem::take(&mut graph.body);
    let mut pass = Simplifier {
        graph,
        pinned: pinned(&body),
        replacements: ValueTable::new(),
        skipped_any: false,
        constants: IndexMap::new(),
        scopes: Vec::new(),
    };
    pass.simplify(&mut body);
    let Simplifier { replacements, skipped_any, .. } = pass;
    graph.body = body;
    if skipped_any || !replacements.is_empty() {
        graph.replace_uses(&replacements);
        graph.remove_dead_nodes();
    }
}

struct Simplifier<'a> {
    graph: &'a Graph,
    pinned: HashSet<Value>,
    replacements: ValueTable<Value>,
    /// Whether a node was made to read past a view or a permute, which may then be dead.
    skipped_any: bool,
    constants: IndexMap<&'a Constant, Value>,
    /// One for each enclosing body.
    scopes: Vec<Scope>,
}

/// The nodes of a body so far, and the positions of those that a later node may build on.
struct Scope {
    kept: Vec<Node>,
    /// By [`Simplifier::call_hash`].
    calls: HashMap<u64, usize>,
    /// The views and permutes, by result.
    rearranged: HashMap<Value, usize>,
}

impl Simplifier<'_> {
    fn simplify(&mut self, body: &mut Body) {
        let depth = self.scopes.len();
        let (kept, calls) =
            (Vec::with_capacity(body.nodes.len()), HashMap::with_capacity(body.nodes.len()));
        self.scopes.push(Scope { kept, calls, rearranged: HashMap::new() });
        for mut node in std::mem::take(&mut body.nodes) {
            node.args.iter().flat_map(Arg::each_value).for_each(|it| self.merge_constant(it));
            node.map_uses(&|value| self.replacements.resolve(value));
            node.bodies.iter_mut().for_each(|nested| self.simplify(nested));
            if node.results.iter().any(|result| self.pinned.contains(result)) {
                self.scopes[depth].kept.push(node);
                continue;
            }
            self.skip_rearrangement(&mut node);
            let hash = self.call_hash(&node);
            let unchanged = self.unchanged_operand(&node).map(|operand| vec![operand]);
            match unchanged.or_else(|| self.earlier_results(&node, hash?)) {
                Some(earlier) => self.replacements.extend(node.results.into_iter().zip(earlier)),
                None => self.scopes[depth].keep(node, hash),
            }
        }
        body.nodes = self.scopes.remove(depth).kept;
    }

    fn merge_constant(&mut self, value: Value) {
        if let Some(constant) = self.graph.constant(value) {
            let first = *self.constants.entry(constant).or_insert(value);
            if first != value {
                self.replacements.insert(value, first);
            }
        }
    }

    /// Makes a view of a view, or a permute of a permute, read the original.
    fn skip_rearrangement(&mut self, node: &mut Node) {
        let producer = |x| self.scopes.iter().find_map(|it| it.kept.get(*it.rearranged.get(&x)?));
        let first = node.args.first().and_then(Arg::as_value).and_then(producer);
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
        self.skipped_any = true;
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

    /// A hash that equal calls share, unless the node must run however often it is repeated.
    fn call_hash(&self, node: &Node) -> Option<u64> {
        let is_opaque = matches!(node.op, Op::Custom(_)) || !node.bodies.is_empty();
        if is_opaque || node.op.is_random() || !node.op.writes().is_empty() {
            return None;
        }
        let mut hasher = DefaultHasher::new();
        node.op.hash(&mut hasher);
        node.args.iter().for_each(|arg| Exact(arg).hash(&mut hasher));
        node.results.iter().for_each(|&result| self.graph.ty(result).hash(&mut hasher));
        Some(hasher.finish())
    }

    /// The results of an equal call that has run by now.
    fn earlier_results(&self, node: &Node, hash: u64) -> Option<Vec<Value>> {
        let earlier = self.scopes.iter().find_map(|it| it.kept.get(*it.calls.get(&hash)?))?;
        let ty = |&result: &Value| self.graph.ty(result);
        let is_equal = earlier.op == node.op
            && earlier.args.iter().map(Exact).eq(node.args.iter().map(Exact))
            && earlier.results.iter().map(ty).eq(node.results.iter().map(ty));
        is_equal.then(|| earlier.results.clone())
    }
}

impl Scope {
    fn keep(&mut self, node: Node, hash: Option<u64>) {
        self.calls.extend(hash.map(|hash| (hash, self.kept.len())));
        if let (Op::View | Op::Permute, [result]) = (&node.op, &node.results[..]) {
            self.rearranged.insert(*result, self.kept.len());
        }
        self.kept.push(node);
    }
}

/// An argument whose floats are compared by their bits, which tells 0.0 from -0.0.
struct Exact<'a>(&'a Arg);

impl Exact<'_> {
    fn float_bits(&self) -> impl Iterator<Item = u64> {
        let floats = match self.0 {
            Arg::Float(number) => std::slice::from_ref(number),
            Arg::Floats(numbers) => numbers,
            _ => &[],
        };
        floats.iter().map(|number| number.to_bits())
    }
}

impl PartialEq for Exact<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self.0, other.0) {
            (Arg::Float(_), Arg::Float(_)) | (Arg::Floats(_), Arg::Floats(_)) => {
                self.float_bits().eq(other.float_bits())
            }
            (one, other) => one == other,
        }
    }
}

impl Hash for Exact<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self.0).hash(state);
        match self.0 {
            Arg::None => {}
            Arg::Value(value) => value.hash(state),
            Arg::Int(_) | Arg::Ints(_) => self.0.sizes().hash(state),
            Arg::Float(_) | Arg::Floats(_) => self.float_bits().for_each(|it| it.hash(state)),
            Arg::Bool(flag) => flag.hash(state),
            Arg::Str(text) => text.hash(state),
            Arg::DType(dtype) => dtype.hash(state),
            Arg::Tensors(values) => values.hash(state),
            Arg::OptionalTensors(values) => values.hash(state),
        }
    }
}
