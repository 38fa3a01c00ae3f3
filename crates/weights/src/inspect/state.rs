//! What a method keeps between calls.

use std::collections::HashMap;

use serde::Serialize;
use unladen_backend_api::Registry;
use unladen_program::Program;
use unladen_program::model::{Instruction, Method, Slot};
use unladen_runtime::StateTensor;
use unladen_runtime::internal::{effects, state_tensors};

use crate::package::tree::Opened;

/// A tensor that keeps its contents between calls, such as a cache or a counter.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StateSummary {
    /// The name under which a session shows it.
    pub name: String,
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
    let effects = effects(method, registry, &delegate_writes);
    let written = effects.into_iter().flat_map(|effect| effect.state);
    let mut partners = partners(program, method);
    let summary = |tensor: StateTensor| StateSummary {
        r#type: tensor.layout.to_string(),
        bytes: tensor.layout.byte_len() as u64,
        shared_with: partners.remove(&tensor.slot).unwrap_or_default(),
        name: tensor.name,
    };
    state_tensors(method, written).into_iter().map(summary).collect()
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
        for tensor in state_tensors(other, []) {
            partners.entry(tensor.slot).or_default().push(other.name.clone());
        }
    }
    partners
}
