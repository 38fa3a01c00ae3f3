//! Gives each tensor its storage, and makes the arenas of an instance.
//!
//! The program's own arenas come first, and hold the resident tensors. One for the temporaries
//! follows, and then one for each input and output for which the caller may lend memory instead.

use std::collections::BTreeMap;

use unladen_backend_api::{InitContext, Limit, Result};
use unladen_program::model::{Method, Slot, Tensor, Value};
use unladen_tensor::store::{Arena, Lifetime, Placer, Storage, Values};
use unladen_tensor::{Access, Bytes};

use super::flow::{ACTIVATIONS, Flow, Role};
use super::{Constants, Steps};

/// The arena that programs leave unused. It holds the residents that they did not plan.
const UNPLANNED: usize = 0;

/// The arenas of one instance, and what is in them before any call.
#[derive(Default)]
pub(crate) struct Memory {
    arena_lens: Vec<usize>,
    /// How many of them are the program's own.
    pub(crate) resident_arenas: usize,
    /// The arena that holds each input and nothing else, if no step writes it and no output shows it.
    pub(crate) input_arenas: Vec<Option<usize>>,
    /// The arena that holds each output in row-major order, and nothing else.
    pub(crate) output_arenas: Vec<Option<usize>>,
    initial_values: Vec<(Slot, Bytes)>,
}

impl Memory {
    pub(super) fn plan(
        method: &Method,
        constants: &Constants,
        steps: &Steps,
        flow: &Flow,
        context: &InitContext<'_>,
    ) -> Result<(Self, Values)> {
        let mut memory = Self { arena_lens: method.arena_sizes.clone(), ..Self::default() };
        memory.resident_arenas = method.arena_sizes.len().max(ACTIVATIONS + 1);
        memory.arena_lens.resize(memory.resident_arenas, 0);
        memory.arena_lens[UNPLANNED] = 0;
        memory.arena_lens[ACTIVATIONS] = 0;

        let lives = Lives::new(method, steps, flow);
        let slots = memory.place_temporaries(method, &lives);
        let mut values = Values::with_capacity(method.values.len(), tensors(method).count());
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
                    let constant = constants.get(number).cloned();
                    let storage = match flow.role(number) {
                        Role::Temporary => storage_at(slots.get(&number), 0),
                        Role::Window { of, offset } => storage_at(slots.get(&of), offset),
                        Role::Resident => memory.keep(tensor, constant, lives.is_written[number]),
                        Role::Other => constant.map_or(Storage::None, Storage::Constant),
                    };
                    values.push_tensor(tensor.layout, tensor.dynamic, storage)
                }
            };
        }
        // A limit refuses the same programs with fusion and without.
        context.reserve_arenas(total(&memory.arena_lens).max(total(&method.arena_sizes)))?;
        // Any number of tensors may start in the same place, and each is copied there.
        let initial = memory.initial_values.iter().map(|(_, bytes)| bytes.len());
        context.settings().limits.check(
            Limit::ArenaBytes,
            initial.fold(0, usize::saturating_add),
            "bytes of initial values",
        )?;
        Ok((memory, values))
    }

    /// The slot of each temporary that needs one.
    fn place_temporaries(&mut self, method: &Method, lives: &Lives) -> BTreeMap<usize, Slot> {
        let mut shown_by = BTreeMap::<usize, usize>::new();
        for holder in method.outputs.iter().filter_map(|&output| lives.holders[output]) {
            *shown_by.entry(holder).or_default() += 1;
        }
        let mut slots = BTreeMap::new();
        for &input in &method.inputs {
            let life = lives.of[input].filter(|_| !shown_by.contains_key(&input));
            let arena = life.map(|life| self.add_arena(life.len));
            slots.extend(arena.map(|arena| (input, Slot { arena, offset: 0 })));
            self.input_arenas.push(arena);
        }
        for &output in &method.outputs {
            let holder = lives.holders[output].filter(|holder| shown_by[holder] == 1);
            let mut arena = None;
            if let Some(holder) = holder
                && let Some(life) = lives.of[holder].filter(|life| life.first > 0)
                && let Some(Tensor { layout, .. }) = method.values[output].as_tensor()
                && layout.dim_order().is_identity()
                && layout.byte_len() == life.len
            {
                let own = self.add_arena(life.len);
                slots.insert(holder, Slot { arena: own, offset: 0 });
                arena = Some(own);
            }
            self.output_arenas.push(arena);
        }

        let is_unplaced = |value: &usize| lives.of[*value].is_some() && !slots.contains_key(value);
        let rest: Vec<_> = (0..method.values.len()).filter(is_unplaced).collect();
        let mut placer = Placer::default();
        let arena = self.add_arena(placer.place(rest.iter().filter_map(|&value| lives.of[value])));
        for (&value, &offset) in rest.iter().zip(placer.offsets()) {
            slots.insert(value, Slot { arena, offset });
        }
        slots
    }

    fn add_arena(&mut self, len: usize) -> usize {
        self.arena_lens.push(len);
        self.arena_lens.len() - 1
    }

    /// The storage that the program gives a tensor.
    fn keep(&mut self, tensor: &Tensor, contents: Option<Bytes>, is_written: bool) -> Storage {
        let len = tensor.layout.byte_len();
        match (tensor.slot, contents) {
            (Some(slot @ Slot { arena, offset }), initial) => {
                self.initial_values.extend(initial.map(|bytes| (slot, bytes)));
                self.arena_lens[arena] = self.arena_lens[arena].max(offset + len);
                Storage::Arena { arena, offset }
            }
            (None, Some(bytes)) => Storage::Constant(bytes),
            (None, None) if is_written => {
                let offset = self.arena_lens[UNPLANNED];
                self.arena_lens[UNPLANNED] =
                    offset.saturating_add(len.next_multiple_of(Arena::ALIGN));
                Storage::Arena { arena: UNPLANNED, offset }
            }
            (None, None) => Storage::None,
        }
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

fn total(lens: &[usize]) -> usize {
    lens.iter().copied().fold(0, usize::saturating_add)
}

fn tensors(method: &Method) -> impl Iterator<Item = &Tensor> {
    method.values.iter().filter_map(Value::as_tensor)
}

/// `skip` bytes into a slot. A temporary that never leaves its region has none.
fn storage_at(slot: Option<&Slot>, skip: usize) -> Storage {
    match slot {
        Some(&Slot { arena, offset }) => {
            Storage::Arena { arena, offset: offset.saturating_add(skip) }
        }
        None => Storage::None,
    }
}

/// When the steps need each temporary. The inputs arrive at time 0, and step `n` runs at `n + 1`.
struct Lives {
    /// Of each temporary that has bytes of its own.
    of: Vec<Option<Lifetime>>,
    /// For each value, the one of those that holds its bytes.
    holders: Vec<Option<usize>>,
    /// Which values the caller or a step writes, residents included.
    is_written: Vec<bool>,
}

impl Lives {
    fn new(method: &Method, steps: &Steps, flow: &Flow) -> Self {
        let count = method.values.len();
        let mut lives = Self {
            of: vec![None; count],
            holders: vec![None; count],
            is_written: vec![false; count],
        };
        for &input in &method.inputs {
            lives.write(method, flow, input, 0);
        }
        for (time, (step, _)) in (1..).zip(&steps.list) {
            steps.tables.for_each_use(method, step, |used| match used.access {
                Access::View => {
                    let source = steps.tables.arguments_of(step)[0].value;
                    lives.holders[used.value] = lives.read(flow, source, time);
                }
                access if access.writes() => lives.write(method, flow, used.value, time),
                _ => drop(lives.read(flow, used.value, time)),
            });
        }
        for &output in &method.outputs {
            lives.read(flow, output, usize::MAX);
        }
        lives
    }

    fn write(&mut self, method: &Method, flow: &Flow, value: usize, time: usize) {
        self.is_written[value] = true;
        if let (Role::Temporary, Some(tensor)) =
            (flow.role(value), method.values[value].as_tensor())
        {
            self.of[value] =
                Some(Lifetime { len: tensor.layout.byte_len(), first: time, last: time });
            self.holders[value] = Some(value);
        }
    }

    /// Keeps the bytes of `value` until `time`, and gives their holder.
    fn read(&mut self, flow: &Flow, value: usize, time: usize) -> Option<usize> {
        let holder = self.holders[flow.temporary(value)?]?;
        self.holders[value] = Some(holder);
        self.of[holder].as_mut()?.last = time;
        Some(holder)
    }
}
