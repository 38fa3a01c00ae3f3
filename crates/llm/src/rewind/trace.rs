//! Follows the position through a method's instructions, to each place where it writes state.

use std::collections::HashMap;

use unladen_program::model::{Instruction, Method, Slot, Value};
use unladen_runtime::internal::Effect;
use unladen_tensor::{Layout, Scalar, ScalarType};

use super::Cache;
use crate::convention::Positions;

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

/// The caches of `method`, unless it writes state in any other way.
pub(super) fn caches(
    method: &Method,
    effects: &[Effect],
    positions: Positions,
) -> Option<Vec<Cache>> {
    if effects.iter().all(|effect| effect.state.is_empty()) {
        return Some(Vec::new());
    }
    let &[tokens, position] = &method.inputs[..] else { return None };
    let most_tokens = method.values[tokens].as_tensor()?.layout.numel();
    let mut trace = Trace { method, most_tokens, facts: HashMap::new() };
    trace.learn(position, if positions == Positions::Each { Fact::Positions } else { Fact::Start });

    let mut caches = Vec::new();
    for (number, (instruction, effect)) in method.instructions.iter().zip(effects).enumerate() {
        let known = match *instruction {
            Instruction::Kernel { operator, ref args } => {
                trace.results(&method.operators[operator].full_name(), args).unwrap_or_default()
            }
            Instruction::Delegate { .. } | Instruction::Free { .. } => Vec::new(),
            // An assertion is a jump that goes nowhere.
            Instruction::JumpIfFalse { target, .. } if target == number + 1 => Vec::new(),
            Instruction::JumpIfFalse { .. } | Instruction::Move { .. } => return None,
        };
        for &value in &effect.changed {
            let fact = known.iter().find(|(result, _)| *result == value);
            trace.learn(value, fact.map_or(Fact::Unknown, |&(_, fact)| fact));
        }
        for &value in &effect.state {
            let Fact::Patched(cache) = trace.fact(value) else { return None };
            if trace.place(value) != Place::Slot(cache.slot) {
                return None;
            }
            if !caches.contains(&cache) {
                caches.push(cache);
            }
        }
    }
    // Rows along two dimensions of one tensor would cross.
    let mut dims = HashMap::new();
    caches.iter().all(|cache| dims.insert(cache.slot, cache.dim).is_none()).then_some(caches)
}

struct Trace<'a> {
    method: &'a Method,
    most_tokens: usize,
    /// Of all that the call has written so far.
    facts: HashMap<Place, Fact>,
}

impl Trace<'_> {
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
        let given = |item: &Option<usize>| item.filter(|&it| self.layout(it).is_some());
        let indices: Vec<_> = match &self.method.values[indices] {
            Value::OptionalTensors(items) => items.iter().map(given).collect(),
            Value::Tensors(items) => items.iter().copied().map(Some).collect(),
            _ => return None,
        };
        // Whatever the other indices are, only the rows of the positions change.
        let mut along = indices.into_iter().enumerate();
        along.find_map(|(dim, index)| self.with_rows_at(cache, dim, index?))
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
        self.facts.get(&self.place(value)).copied().unwrap_or(Fact::Unknown)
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
