//! Gives each tensor its storage, and makes the arenas of an instance.

use unladen_backend_api::{InitContext, Limit, Result};
use unladen_program::model::{Method, Slot, Value};
use unladen_tensor::Bytes;
use unladen_tensor::store::{Arena, Storage, Values};

use super::{Constants, Moved, Steps};

/// The arena that programs leave unused. It holds the tensors that they did not plan, after
/// those that were moved.
pub(super) const UNPLANNED: usize = 0;

/// The arenas of one instance, and what is in them before any call.
pub(crate) struct Memory {
    arena_lens: Vec<usize>,
    initial_values: Vec<(Slot, Bytes)>,
}

impl Memory {
    pub(super) fn plan(
        method: &Method,
        constants: &Constants,
        steps: &Steps,
        moved: &Moved,
        context: &InitContext<'_>,
    ) -> Result<(Self, Values)> {
        let mut memory =
            Self { arena_lens: method.arena_sizes.clone(), initial_values: Vec::new() };
        memory.arena_lens.resize(method.arena_sizes.len().max(UNPLANNED + 1), 0);
        memory.arena_lens[UNPLANNED] = moved.len;
        let written = written_values(method, steps);
        let tensor_count = method.values.iter().filter_map(Value::as_tensor).count();
        let mut values = Values::with_capacity(method.values.len(), tensor_count);
        for (number, value) in method.values.iter().enumerate() {
            match value {
                Value::None => values.push_none(),
                &Value::Scalar(scalar) => values.push_scalar(scalar),
                Value::Text(text) => values.push_text(text),
                Value::Ints(items) => values.push_ints(items.iter().copied()),
                Value::Doubles(items) => values.push_doubles(items.iter().copied()),
                Value::Bools(items) => values.push_bools(items.iter().copied()),
                Value::Tensors(items) => values.push_tensors(items.iter().copied().map(Some)),
                Value::OptionalTensors(items) => values.push_tensors(items.iter().copied()),
                Value::Tensor(tensor) => {
                    let storage = match (tensor.slot, constants.get(number).cloned()) {
                        _ if moved.slots.contains_key(&number) => {
                            let Slot { arena, offset } = moved.slots[&number];
                            Storage::Arena { arena, offset }
                        }
                        (Some(slot), initial) => {
                            memory.initial_values.extend(initial.map(|bytes| (slot, bytes)));
                            Storage::Arena { arena: slot.arena, offset: slot.offset }
                        }
                        (None, Some(bytes)) => Storage::Constant(bytes),
                        (None, None) if written[number] => memory.reserve(tensor.layout.byte_len()),
                        (None, None) => Storage::None,
                    };
                    values.push_tensor(tensor.layout, tensor.dynamic, storage)
                }
            };
        }
        for fallback in &steps.fallbacks {
            let storage = Storage::Arena { arena: memory.arena_lens.len(), offset: 0 };
            values.push_tensor(fallback.layout, true, storage);
            memory.arena_lens.push(0);
        }
        context.reserve_arenas(memory.total_len())?;
        // Any number of tensors may start in the same place, and each is copied there.
        let initial = memory.initial_values.iter().map(|(_, bytes)| bytes.len());
        let initial = initial.fold(0, usize::saturating_add);
        context.settings().limits.check(Limit::ArenaBytes, initial, "bytes of initial values")?;
        Ok((memory, values))
    }

    fn reserve(&mut self, len: usize) -> Storage {
        let offset = self.arena_lens[UNPLANNED];
        self.arena_lens[UNPLANNED] = offset.saturating_add(len.next_multiple_of(Arena::ALIGN));
        Storage::Arena { arena: UNPLANNED, offset }
    }

    fn total_len(&self) -> usize {
        self.arena_lens.iter().copied().fold(0, usize::saturating_add)
    }

    /// Zeroed arenas, whose pages cost nothing until they are touched.
    pub(crate) fn allocate(&self) -> Result<Vec<Arena>> {
        self.arena_lens.iter().map(|&len| Ok(Arena::new(len)?)).collect()
    }

    /// Copies in the initial value of each slot that `wanted` accepts. `arenas` are at least as
    /// long as those of [`allocate`](Self::allocate).
    pub(crate) fn initialise(&self, arenas: &mut [Arena], mut wanted: impl FnMut(Slot) -> bool) {
        for (slot, bytes) in self.initial_values.iter().filter(|(slot, _)| wanted(*slot)) {
            arenas[slot.arena][slot.offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// What the tensor at `slot` holds before any call, unless that is zeros.
    pub(crate) fn initial_value(&self, slot: Slot) -> Option<&Bytes> {
        self.initial_values.iter().find(|(own, _)| *own == slot).map(|(_, bytes)| bytes)
    }
}

/// Which values the caller or an instruction writes.
fn written_values(method: &Method, steps: &Steps) -> Vec<bool> {
    let mut written = vec![false; method.values.len()];
    let outputs = steps.arguments.iter().filter(|argument| argument.access.writes());
    for value in outputs.map(|argument| argument.value).chain(method.inputs.iter().copied()) {
        if !std::mem::replace(&mut written[value], true) {
            method.values[value].items().for_each(|item| written[item] = true);
        }
    }
    written
}
