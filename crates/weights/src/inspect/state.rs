//! What a method keeps between calls.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde::Serialize;
use unladen_backend_api::Registry;
use unladen_program::Program;
use unladen_program::model::{Data, Instruction, Method, Slot, Tensor, Value};

use crate::package::tree::Opened;

/// A tensor that keeps its contents between calls, such as a cache or a counter.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StateSummary {
    /// The buffer's name, if the exporter recorded it.
    pub name: Option<String>,
    /// Such as `f32[1, 512, 3, 64]`.
    pub r#type: String,
    /// Its length.
    pub bytes: u64,
    /// The other methods that see the same tensor in a plain session.
    pub shared_with: Vec<String>,
}

/// The state that the exporter named, and any other that the instructions show.
pub(super) fn summarize(
    program: &Program,
    method: &Method,
    blobs: &[Opened],
    registry: &Registry,
) -> Vec<StateSummary> {
    let delegate_writes = |instruction: usize, position| match &method.instructions[instruction] {
        Instruction::Delegate { delegate, args, .. } => {
            blobs[*delegate].writes(position, args.len())
        }
        _ => false,
    };
    let effects = unladen_runtime::internal::effects(method, registry, &delegate_writes);
    let written = effects.iter().flat_map(|effect| &effect.state);
    let written = written.filter_map(|&value| method.values[value].as_tensor());

    let mut state = IndexMap::new();
    for tensor in named_buffers(method).chain(written) {
        if let Some(slot) = tensor.slot {
            state.entry(slot).or_insert(tensor);
        }
    }
    let mut partners = partners(program, method);
    let summary = |(slot, tensor): (Slot, &Tensor)| StateSummary {
        name: name_of(tensor).cloned(),
        r#type: tensor.layout.to_string(),
        bytes: tensor.layout.byte_len() as u64,
        shared_with: partners.remove(&slot).unwrap_or_default(),
    };
    state.into_iter().map(summary).collect()
}

/// Of the tensors in arenas, exporters name only those that outlive a call.
fn named_buffers(method: &Method) -> impl Iterator<Item = &Tensor> {
    let tensors = method.values.iter().filter_map(Value::as_tensor);
    tensors.filter(|tensor| tensor.slot.is_some() && name_of(tensor).is_some())
}

fn name_of(tensor: &Tensor) -> Option<&String> {
    match &tensor.data {
        Data::External(key) => Some(key),
        _ => tensor.name.as_ref(),
    }
}

/// The other methods that have state in each slot, if `method` shares its own.
fn partners(program: &Program, method: &Method) -> HashMap<Slot, Vec<String>> {
    let shares = |method: &Method| {
        let record = program.description().and_then(|it| it.methods.get(&method.name));
        record.is_some_and(|record| record.shares_state)
    };
    let mut partners: HashMap<_, Vec<_>> = HashMap::new();
    if !shares(method) {
        return partners;
    }
    for other in program.methods().iter().filter(|it| it.name != method.name && shares(it)) {
        let slots: HashSet<_> = named_buffers(other).filter_map(|tensor| tensor.slot).collect();
        for slot in slots {
            partners.entry(slot).or_default().push(other.name.clone());
        }
    }
    partners
}
