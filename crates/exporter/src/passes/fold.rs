//! Replaces what is computed from constants alone by its result.
//!
//! Every such value first gets a recipe. Then each recipe replaces its node,
//! unless it would take far more room than what it is made from. So a small corner of a large mask
//! is folded, and a large tensor of zeros is not.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use unladen_tensor::{Scalar, ScalarType};

use super::evaluate::Evaluation;
use super::{Rules, pinned};
use crate::graph::{Arg, Body, Graph, Node, Op, TensorType, Type, Value};
use crate::{Constant, Result};

/// A result of up to this many bytes is stored whatever it is made from.
const SMALL: usize = 1 << 20;
/// Small results are evaluated at once and kept, until they add up to this many bytes.
const KEPT: usize = 64 << 20;
/// The most operator calls behind one result that is evaluated only when it is written.
const MAX_CALLS: usize = 64;
/// The most parameters behind an operand. A recipe lists them all, so a long chain that adds one at
/// each step would take quadratic time and memory.
const MAX_SOURCES: usize = 64;

/// Whether what comes from parameters may take more room once it is folded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weights {
    MayGrow,
    StaySmall,
}

/// Returns whether the graph may have changed. It leaves the nodes that this makes dead.
pub(super) fn run(graph: &mut Graph, rules: &Rules, weights: Weights) -> Result<bool> {
    let mut folder = Folder {
        graph,
        rules,
        pinned: pinned(&graph.body),
        recipes: IndexMap::new(),
        numbers: HashMap::new(),
        room: KEPT,
    };
    for node in graph.body.all_nodes() {
        folder.visit(node)?;
    }
    let Folder { mut recipes, numbers, .. } = folder;
    recipes.retain(|_, recipe| recipe.is_worth_storing(weights));
    if recipes.is_empty() && numbers.is_empty() {
        return Ok(false);
    }
    let mut body = std::mem::take(&mut graph.body);
    adopt(graph, &mut body, &recipes, &numbers);
    graph.body = body;
    Ok(true)
}

#[derive(Clone)]
struct Recipe {
    constant: Constant,
    /// The bytes that would be stored if it were not folded.
    source_bytes: usize,
    /// The operator calls that evaluating it takes.
    calls: usize,
}

impl Recipe {
    fn is_worth_storing(&self, weights: Weights) -> bool {
        if weights == Weights::StaySmall && !self.constant.is_literal() {
            return self.constant.byte_len() <= self.source_bytes;
        }
        // A cast may double the size.
        self.constant.byte_len() <= self.source_bytes.saturating_mul(2).max(SMALL)
    }
}

struct Folder<'a> {
    graph: &'a Graph,
    rules: &'a Rules,
    pinned: HashSet<Value>,
    recipes: IndexMap<Value, Recipe>,
    /// Scalars that are the same in every call.
    numbers: HashMap<Value, Arg>,
    room: usize,
}

impl Folder<'_> {
    fn recipe(&self, value: Value) -> Option<Recipe> {
        let stored = |constant: &Constant| Recipe {
            constant: constant.clone(),
            source_bytes: constant.byte_len(),
            calls: 0,
        };
        self.graph.constant(value).map(stored).or_else(|| self.recipes.get(&value).cloned())
    }

    fn visit(&mut self, node: &Node) -> Result<()> {
        let is_pinned = node.results.iter().any(|result| self.pinned.contains(result));
        if node.op.is_primitive() {
            self.numbers.extend(self.number(node).map(|number| (node.results[0], number)));
            return Ok(());
        }
        if is_pinned || node.op.is_random() || !node.op.writes().is_empty() {
            return Ok(());
        }
        let operands = node.operands().into_iter().filter(|it| !self.numbers.contains_key(it));
        let inputs: Option<HashMap<_, _>> =
            operands.map(|it| Some((it, self.recipe(it)?))).collect();
        let Some(inputs) = inputs else { return Ok(()) };
        if self.widens_quantized_weight(node, &inputs) {
            return Ok(());
        }
        let total =
            |of: fn(&Recipe) -> usize| inputs.values().map(of).fold(0, usize::saturating_add);
        let (source_bytes, mut calls) = (total(|it| it.source_bytes), total(|it| it.calls) + 1);

        let constants = match self.rearranged(node) {
            Some(constant) => Some(vec![constant]),
            None => self.compute(node, &inputs, &mut calls)?,
        };
        let constants = constants.filter(|all| all.iter().all(|it| self.rules.allow(it)));
        for (&result, constant) in node.results.iter().zip(constants.into_iter().flatten()) {
            let shape = self.graph.tensor(result).and_then(TensorType::fixed_shape);
            if let Some(shape) = shape.filter(|_| calls <= MAX_CALLS) {
                let constant = constant.reshape(&shape)?;
                self.recipes.insert(result, Recipe { constant, source_bytes, calls });
            }
        }
        Ok(())
    }

    /// Whether `node` makes wider numbers of a weight in bytes, which is stored as it came.
    fn widens_quantized_weight(&self, node: &Node, inputs: &HashMap<Value, Recipe>) -> bool {
        let is_byte = |dtype| matches!(dtype, ScalarType::I8 | ScalarType::U8);
        let is_quantized = |it: &Recipe| is_byte(it.constant.dtype()) && !it.constant.is_literal();
        let mut results = node.results.iter().filter_map(|&result| self.graph.tensor(result));
        inputs.values().any(is_quantized) && results.any(|ty| ty.dtype.size() > 1)
    }

    /// The elements of each result. `calls` becomes 0 if they are evaluated at once.
    fn compute(
        &mut self,
        node: &Node,
        inputs: &HashMap<Value, Recipe>,
        calls: &mut usize,
    ) -> Result<Option<Vec<Constant>>> {
        if inputs.values().any(|input| input.constant.sources().len() > MAX_SOURCES) {
            return Ok(None);
        }
        let mut node = node.clone();
        substitute(&mut node, &self.numbers);
        let lookup = |value| inputs.get(&value).map(|recipe| recipe.constant.clone());
        let Some(call) = Evaluation::new(self.graph, &node, &lookup) else { return Ok(None) };
        let (deferred, bytes) = (call.deferred()?, call.result_bytes());
        let is_small = bytes <= SMALL.min(self.room) && call.input_bytes() <= KEPT;
        if !is_small || !deferred.iter().all(|constant| self.rules.allow(constant)) {
            return Ok(Some(deferred));
        }
        (self.room, *calls) = (self.room - bytes, 0);
        // A call that fails is left for the runtime, which may never reach it.
        Ok(call.evaluated().ok())
    }

    fn number(&self, node: &Node) -> Option<Arg> {
        if let Type::Int(size) = self.graph.ty(node.results[0])
            && size.fixed().is_some()
        {
            return Some(size.into());
        }
        let item = node.args[0].as_value().filter(|_| node.op == Op::Item)?;
        Some(match self.recipe(item)?.constant.literal_scalar()? {
            Scalar::Int(number) => number.into(),
            Scalar::Double(number) => number.into(),
            Scalar::Bool(flag) => flag.into(),
        })
    }

    /// The result as a recipe that streams, if the node only moves or rounds elements.
    fn rearranged(&self, node: &Node) -> Option<Constant> {
        let source = self.recipe(node.args.first()?.as_value()?)?.constant;
        let ty = self.graph.tensor(*node.results.first()?)?;
        let shape = ty.fixed_shape()?;
        let index = |name| usize::try_from(node.arg(name)?.as_int()?).ok();
        match node.op {
            Op::Clone | Op::View => source.reshape(&shape).ok(),
            Op::Permute => {
                let axes = node.args[1].as_ints()?.into_iter().map(|axis| axis as usize);
                source.permute(&axes.collect::<Vec<_>>()).ok()
            }
            Op::Slice => {
                let axis = index("dim")?;
                source.slice(axis, index("start")?, shape[axis], index("step")?).ok()
            }
            // A recipe's casts go through `f32`, which could round an `f64` twice.
            Op::Cast if source.dtype() != ScalarType::F64 || ty.dtype == ScalarType::F32 => {
                source.cast(ty.dtype).ok()
            }
            _ => None,
        }
    }
}

/// Writes known scalars into the arguments of a kernel.
fn substitute(node: &mut Node, numbers: &HashMap<Value, Arg>) {
    for arg in node.args.iter_mut().filter(|_| node.op != Op::Cond) {
        if let Some(number) = arg.as_value().and_then(|value| numbers.get(&value)) {
            *arg = number.clone();
        }
    }
}

fn adopt(
    graph: &mut Graph,
    body: &mut Body,
    recipes: &IndexMap<Value, Recipe>,
    numbers: &HashMap<Value, Arg>,
) {
    body.nodes.retain_mut(|node| {
        node.bodies.iter_mut().for_each(|nested| adopt(graph, nested, recipes, numbers));
        substitute(node, numbers);
        let found: Option<Vec<_>> = node.results.iter().map(|it| recipes.get(it)).collect();
        let Some(found) = found.filter(|found| !found.is_empty()) else { return true };
        for (&result, recipe) in node.results.iter().zip(found) {
            graph.set_constant(result, recipe.constant.clone());
        }
        false
    });
}
