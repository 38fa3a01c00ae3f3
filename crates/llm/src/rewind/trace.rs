//! Follows the position through a method's instructions, to each place where it writes state.

use std::collections::{HashMap, HashSet};

use unladen_program::model::{Data, Instruction, Method, Slot, Value};
use unladen_runtime::internal::Effect;
use unladen_tensor::{Layout, Scalar, ScalarType};

use super::Cache;
use crate::reader::{Positions, Reader};

/// What a value is known to hold in every call.
#[derive(Clone, Copy, PartialEq)]
enum Fact {
    /// The position of the first token.
    Start,
    /// 0, 1, 2 and so on, one for each token.
    Steps,
    /// The position of each token.
    Positions,
    /// The contents of a cache, but for the rows of this call's tokens.
    Patched(Cache),
    Unknown,
}

/// Tensors that begin at one slot are views of each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Slot(Slot),
    Value(usize),
}

/// What a method's state is made of.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) caches: Vec<Cache>,
    /// Whether it writes state in any other way too.
    pub(super) has_other_state: bool,
    /// The most rows of any tensor that is written by index, wherever the index comes from.
    pub(super) indexed_rows: Option<usize>,
}

pub(super) fn follow(method: &Method, effects: &[Effect], reader: &Reader) -> Findings {
    let mut findings = Findings::default();
    if effects.iter().all(|effect| effect.state.is_empty()) {
        return findings;
    }
    let unknown = Findings { has_other_state: true, ..Findings::default() };
    let fact = match reader.positions {
        Positions::None => return unknown,
        Positions::Start => Fact::Start,
        Positions::Each => Fact::Positions,
    };
    let mut trace = Trace { method, most_tokens: reader.capacity, facts: HashMap::new() };
    trace.learn(method.inputs[reader.positions_input], fact);
    let consulted = trace.consulted();

    for (number, (instruction, effect)) in method.instructions.iter().zip(effects).enumerate() {
        let known = match *instruction {
            Instruction::Kernel { operator, ref args } => {
                let operator = method.operators[operator].full_name();
                findings.indexed_rows =
                    findings.indexed_rows.max(trace.indexed_rows(&operator, args));
                trace.results(&operator, args).unwrap_or_default()
            }
            Instruction::Delegate { .. } | Instruction::Free { .. } => Vec::new(),
            // An assertion is a jump that goes nowhere.
            Instruction::JumpIfFalse { target, .. } if target == number + 1 => Vec::new(),
            Instruction::JumpIfFalse { .. } | Instruction::Move { .. } => return unknown,
        };
        for &value in &effect.changed {
            let fact = known.iter().find(|(result, _)| *result == value);
            trace.learn(value, fact.map_or(Fact::Unknown, |&(_, fact)| fact));
        }
        for &value in &effect.state {
            match trace.fact(value) {
                Fact::Patched(cache) if trace.place(value) == Place::Slot(cache.slot) => {
                    if !findings.caches.contains(&cache) {
                        findings.caches.push(cache);
                    }
                }
                // transformers counts a cache's tokens, but sets the count anew in each call.
                _ if trace.numel(value) == 1 && !consulted.contains(&trace.place(value)) => {}
                _ => findings.has_other_state = true,
            }
        }
    }
    // Rows along two dimensions of one tensor would cross.
    let mut dims = HashMap::new();
    let are_apart = findings.caches.iter().all(|it| dims.insert(it.slot, it.dim).is_none());
    if are_apart { findings } else { unknown }
}

struct Trace<'a> {
    method: &'a Method,
    most_tokens: usize,
    /// Of all that the call has written so far.
    facts: HashMap<Place, Fact>,
}

impl Trace<'_> {
    /// Every place that is used for anything but being overwritten by a copy.
    fn consulted(&self) -> HashSet<Place> {
        let method = self.method;
        let mut values = method.outputs.clone();
        for instruction in &method.instructions {
            match instruction {
                &Instruction::Kernel { operator, ref args } => {
                    match (method.operators[operator].full_name().as_str(), &args[..]) {
                        ("aten::copy_" | "aten::copy.out", &[_, source, ..]) => values.push(source),
                        _ => values.extend(args),
                    }
                }
                Instruction::Delegate { args, .. } => values.extend(args),
                &Instruction::JumpIfFalse { condition, .. } => values.push(condition),
                &Instruction::Move { source, .. } => values.push(source),
                Instruction::Free { .. } => {}
            }
        }
        let with_items = |value: usize| [value].into_iter().chain(method.values[value].items());
        values.into_iter().flat_map(with_items).map(|value| self.place(value)).collect()
    }

    /// How many rows there are to choose from, if this writes by index to what earlier calls left.
    fn indexed_rows(&self, operator: &str, args: &[usize]) -> Option<usize> {
        let ("aten::index_put_" | "aten::index_put.out", &[target, indices, ..]) = (operator, args)
        else {
            return None;
        };
        let dim = self.indices(indices)?.iter().rposition(Option::is_some)?;
        let tensor = self.method.values[target].as_tensor()?;
        let is_left = tensor.slot.is_some() && !self.facts.contains_key(&self.place(target));
        tensor.layout.shape().get(dim).copied().filter(|_| is_left)
    }

    /// What is known of the values that an operator writes.
    fn results(&self, operator: &str, args: &[usize]) -> Option<Vec<(usize, Fact)>> {
        let one = |result, fact| Some(vec![(result, fact)]);
        match (operator, args) {
            ("llama::update_cache.out", &[rows, cache, start, ..]) => {
                one(cache, self.with_rows_from(cache, 1, start, rows)?)
            }
            ("llama::update_cache_with_indices.out", &[_, cache, _, indices, ..]) => {
                one(cache, self.with_rows_at(cache, 1, indices)?)
            }
            ("llama::sdpa_with_kv_cache.out", &[_, keys, values, k_cache, v_cache, start, ..]) => {
                Some(vec![
                    (k_cache, self.with_rows_from(k_cache, 1, start, keys)?),
                    (v_cache, self.with_rows_from(v_cache, 1, start, values)?),
                ])
            }
            ("aten::index_put_", &[cache, indices, ..]) => one(cache, self.put(cache, indices)?),
            ("aten::index_put.out", &[cache, indices, _, _, out, ..]) => {
                one(out, self.put(cache, indices)?)
            }
            ("aten::slice_scatter.out", &[cache, rows, dim, start, _, step, out, ..])
                if self.literal(step) == Some(1) =>
            {
                let dim = self.literal(dim)?.try_into().ok()?;
                one(out, self.with_rows_from(cache, dim, start, rows)?)
            }
            ("aten::copy_", &[target, source, ..]) => one(target, self.copied(source, target)?),
            _ => {
                let &result = args.last()?;
                one(result, self.result(operator, args, result)?)
            }
        }
    }

    /// What is known of the one result of an operator that is no write to a cache.
    fn result(&self, operator: &str, args: &[usize], result: usize) -> Option<Fact> {
        let is_position = |value| matches!(self.fact(value), Fact::Start | Fact::Positions);
        let counts_tokens =
            || self.holds_integers(result) && self.numel(result) == self.most_tokens;
        match (operator, args) {
            (
                "aten::alias_copy.out"
                | "aten::clone.out"
                | "aten::detach_copy.out"
                | "aten::expand_copy.out"
                | "aten::scalar_tensor.out"
                | "aten::squeeze_copy.dim_out"
                | "aten::squeeze_copy.dims_out"
                | "aten::unsqueeze_copy.out"
                | "aten::view_copy.out"
                | "aten::_to_copy.out"
                | "dim_order_ops::_clone_dim_order.out"
                | "dim_order_ops::_to_dim_order_copy.out"
                | "executorch_prim::et_view.default",
                &[source, ..],
            )
            | ("aten::copy.out" | "aten::full.out", &[_, source, ..]) => {
                self.copied(source, result)
            }
            ("aten::_local_scalar_dense", &[source, _]) => {
                is_position(source).then_some(Fact::Start)
            }
            ("aten::select_copy.int_out", &[source, _, index, ..]) => {
                let is_first = self.literal(index) == Some(0) && self.numel(result) == 1;
                (is_position(source) && is_first).then_some(Fact::Start)
            }
            ("aten::slice_copy.Tensor_out", &[source, _, start, ..]) => {
                let is_first = self.literal(start) == Some(0) && self.numel(result) == 1;
                (is_position(source) && is_first).then_some(Fact::Start)
            }
            ("aten::arange.out", _) => counts_tokens().then_some(Fact::Steps),
            ("aten::arange.start_out", &[start, _, step, ..])
                if self.literal(step) == Some(1) && counts_tokens() =>
            {
                match self.fact(start) {
                    Fact::Start => Some(Fact::Positions),
                    _ => (self.literal(start) == Some(0)).then_some(Fact::Steps),
                }
            }
            ("aten::add.out" | "aten::add.Scalar_out", &[a, b, scale, ..])
                if self.literal(scale) == Some(1) && counts_tokens() =>
            {
                let facts = [self.fact(a), self.fact(b)];
                (facts.contains(&Fact::Start) && facts.contains(&Fact::Steps))
                    .then_some(Fact::Positions)
            }
            _ => None,
        }
    }

    /// What `target` holds once it has the elements of `source`.
    fn copied(&self, source: usize, target: usize) -> Option<Fact> {
        let fact = self.fact(source);
        let keeps_all = match fact {
            Fact::Patched(cache) => self.layout(target) == Some(cache.layout),
            _ => self.holds_integers(target) && self.numel(target) == self.numel(source),
        };
        keeps_all.then_some(fact)
    }

    /// `cache` after an `index_put` with this list of indices.
    fn put(&self, cache: usize, indices: usize) -> Option<Fact> {
        // Whatever the other indices are, only the rows of the positions change.
        let mut along = self.indices(indices)?.into_iter().enumerate();
        along.find_map(|(dim, index)| self.with_rows_at(cache, dim, index?))
    }

    /// The index for each dimension, if it has one.
    fn indices(&self, list: usize) -> Option<Vec<Option<usize>>> {
        let given = |item: &Option<usize>| item.filter(|&it| self.layout(it).is_some());
        match &self.method.values[list] {
            Value::OptionalTensors(items) => Some(items.iter().map(given).collect()),
            Value::Tensors(items) => Some(items.iter().copied().map(Some).collect()),
            _ => None,
        }
    }

    fn with_rows_at(&self, cache: usize, dim: usize, indices: usize) -> Option<Fact> {
        match self.fact(indices) {
            Fact::Positions => self.patched(cache, dim),
            Fact::Start if self.most_tokens == 1 => self.patched(cache, dim),
            _ => None,
        }
    }

    fn with_rows_from(&self, cache: usize, dim: usize, start: usize, rows: usize) -> Option<Fact> {
        let is_one_for_each_token = self.layout(rows)?.shape().get(dim) == Some(&self.most_tokens);
        self.patched(cache, dim)
            .filter(|_| self.fact(start) == Fact::Start && is_one_for_each_token)
    }

    /// `value` with this call's rows written along `dim`, if it is a cache or a copy of one.
    fn patched(&self, value: usize, dim: usize) -> Option<Fact> {
        let tensor = self.method.values[value].as_tensor()?;
        let layout = tensor.layout;
        let cache = match self.facts.get(&self.place(value)) {
            Some(&Fact::Patched(cache)) => cache,
            Some(_) => return None,
            None => Cache { slot: tensor.slot?, layout, dim },
        };
        let fits = !tensor.dynamic && layout.is_row_major() && dim < layout.rank();
        (fits && cache.layout == layout && cache.dim == dim).then_some(Fact::Patched(cache))
    }

    fn learn(&mut self, value: usize, fact: Fact) {
        self.facts.insert(self.place(value), fact);
    }

    fn fact(&self, value: usize) -> Fact {
        match self.facts.get(&self.place(value)) {
            Some(&fact) => fact,
            None if self.stores_steps(value) => Fact::Steps,
            None => Fact::Unknown,
        }
    }

    /// Whether it is a constant that an exporter folded from an `arange` over the tokens.
    fn stores_steps(&self, value: usize) -> bool {
        let Some(tensor) = self.method.values[value].as_tensor() else { return false };
        let Data::Stored(bytes) = &tensor.data else { return false };
        let steps = (0..self.most_tokens as i64).flat_map(i64::to_le_bytes);
        tensor.slot.is_none()
            && tensor.layout.dtype() == ScalarType::I64
            && bytes.iter().copied().eq(steps)
    }

    fn place(&self, value: usize) -> Place {
        let slot = self.method.values[value].as_tensor().and_then(|tensor| tensor.slot);
        slot.map_or(Place::Value(value), Place::Slot)
    }

    /// An integer that no instruction has replaced.
    fn literal(&self, value: usize) -> Option<i64> {
        match self.method.values[value] {
            Value::Scalar(Scalar::Int(number)) if !self.facts.contains_key(&self.place(value)) => {
                Some(number)
            }
            _ => None,
        }
    }

    fn layout(&self, value: usize) -> Option<Layout> {
        self.method.values[value].as_tensor().map(|tensor| tensor.layout)
    }

    fn numel(&self, value: usize) -> usize {
        self.layout(value).map_or(1, |layout| layout.numel())
    }

    fn holds_integers(&self, value: usize) -> bool {
        self.layout(value).is_some_and(|it| matches!(it.dtype(), ScalarType::I64 | ScalarType::I32))
    }
}
