//! Turns a finished graph into a method's values and instructions.

mod assertions;
mod control_flow;
mod memory;
mod nodes;
mod state;
mod values;

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use unladen_program::description::AssertionRecord;
use unladen_program::model::{self, Delegate, Instruction, Operator};
use unladen_tensor::Scalar;

pub(crate) use state::StateArena;

use self::assertions::Assertions;
use crate::graph::{Graph, Value, ValueTable};
use crate::lowering::{ConstantId, Constants, Keys, User};
use crate::passes::written_in;
use crate::{Error, Result};

/// Activations lie in the first arena, and state in the second, where methods can share it.
const ACTIVATIONS: usize = 1;
const STATE: usize = 2;

/// XNNPACK may read a little past the end of a tensor.
const ARENA_PADDING: u64 = memory::ALIGNMENT;

/// A lowered partition, with the constants that its call passes after the partition's inputs.
pub(crate) struct DelegateCall {
    pub(crate) delegate: Delegate,
    pub(crate) constants: Vec<(unladen_tensor::Layout, ConstantId)>,
}

/// What all the methods of a program have in common.
pub(crate) struct Context<'a> {
    pub(crate) keys: &'a Keys,
    pub(crate) state: &'a StateArena,
    /// By the number in [`Op::Delegate`](crate::graph::Op::Delegate).
    pub(crate) delegates: &'a [DelegateCall],
}

/// A graph that [`finish`](crate::passes::finish) has been through, and the ids of its constants.
pub(crate) struct Emittable {
    graph: Graph,
    constants: ValueTable<ConstantId>,
}

/// A method, and what its description has to say of its instructions.
pub(crate) struct Emitted {
    pub(crate) method: model::Method,
    pub(crate) assertions: Vec<AssertionRecord>,
}

impl Emittable {
    pub(crate) fn new(graph: Graph, constants: &mut Constants, user: User) -> Self {
        let register = |value| {
            let constant = graph.constant(value).filter(|constant| constant.byte_len() > 0)?;
            Some((value, constants.register_for(user, constant.unshaped())))
        };
        let mut ids = ValueTable::new();
        ids.extend(graph.free_values().into_iter().filter_map(register));
        Self { graph, constants: ids }
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn emit(&self, name: &str, context: &Context<'_>) -> Result<Emitted> {
        let _span = tracing::debug_span!("emit", method = name).entered();
        let mut emitter = Emitter {
            graph: &self.graph,
            constants: &self.constants,
            context,
            written: written_in(&self.graph.body),
            method: model::Method { name: name.into(), ..model::Method::default() },
            ids: ValueTable::new(),
            homes: Vec::new(),
            slots: Vec::new(),
            literals: IndexMap::new(),
            stored: HashMap::new(),
            assertions: Assertions::new(&self.graph),
        };
        emitter.emit_method()?;
        let assertions = std::mem::take(&mut emitter.assertions.records);
        Ok(Emitted { method: emitter.place_slots()?, assertions })
    }
}

/// A position among a method's values.
type Id = usize;

/// Where a tensor that can change has its bytes. Views have the home of their source.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    /// A position in [`Emitter::slots`].
    Slot(usize),
    /// An offset in the arena of state.
    State(usize),
}

struct Emitter<'a> {
    graph: &'a Graph,
    constants: &'a ValueTable<ConstantId>,
    context: &'a Context<'a>,
    written: HashSet<Value>,
    method: model::Method,
    ids: ValueTable<Id>,
    /// One for each of the method's values.
    homes: Vec<Option<Home>>,
    /// Time 0 is when the inputs are set, so instruction `i` runs at time `i + 1`.
    slots: Vec<memory::Slot>,
    /// Values that never change, by their `Debug` text.
    literals: IndexMap<String, Id>,
    /// Each constant in the shape in which it is stored.
    stored: HashMap<ConstantId, Id>,
    assertions: Assertions,
}

impl Emitter<'_> {
    fn emit_method(&mut self) -> Result<()> {
        let Graph { body, updates, .. } = self.graph;
        self.method.inputs = self.define_all(&body.inputs)?;
        self.method.inputs.clone().into_iter().for_each(|input| self.keep_alive(input, 0));
        self.emit_nodes(body)?;

        let pair = |&(state, next): &(Value, Value)| Ok((self.id(state)?, self.id(next)?));
        let mut updates = updates.iter().map(pair).collect::<Result<Vec<_>>>()?;
        let overwritten = self.prepare_assignment(&mut updates);
        for &output in &body.outputs {
            let id = self.id(output)?;
            let is_lost = self.homes[id].is_some_and(|home| overwritten.contains(&home));
            // ExecuTorch points an output without bytes of its own at a buffer of the caller's.
            let is_unplanned = self.method.values[id].as_tensor().is_some_and(|tensor| {
                tensor.slot.is_none() && !matches!(tensor.data, model::Data::Stored(_))
            });
            let id = if is_lost || is_unplanned { self.snapshot(id) } else { id };
            self.method.outputs.push(id);
        }
        for (state, next) in updates {
            let non_blocking = self.literal(Scalar::Bool(false));
            self.call("aten::copy_", "", vec![state, next, non_blocking, state]);
        }
        let end = self.now();
        self.method.outputs.clone().into_iter().for_each(|output| self.keep_alive(output, end));
        Ok(())
    }

    /// Readies pairs of a target and a source to be copied one after another as if all at once,
    /// and returns the homes that those copies overwrite.
    fn prepare_assignment(&mut self, pairs: &mut Vec<(Id, Id)>) -> HashSet<Home> {
        pairs.retain(|&(target, source)| self.homes[target] != self.homes[source]);
        let overwritten: HashSet<Home> =
            pairs.iter().filter_map(|&(target, _)| self.homes[target]).collect();
        for (_, source) in pairs {
            if self.homes[*source].is_some_and(|home| overwritten.contains(&home)) {
                *source = self.snapshot(*source);
            }
        }
        overwritten
    }

    /// The time of the next instruction.
    fn now(&self) -> usize {
        self.method.instructions.len() + 1
    }

    fn keep_alive(&mut self, id: Id, time: usize) {
        if let Some(Home::Slot(slot)) = self.homes[id] {
            let life = &mut self.slots[slot].life;
            let start = if life.end == 0 { time } else { life.start };
            *life = start..life.end.max(time + 1);
        }
    }

    /// Adds an instruction that needs the bytes of `used`, and of the tensors in lists among them.
    fn push(&mut self, instruction: Instruction, used: &[Id]) {
        let listed = used.iter().flat_map(|&id| self.method.values[id].items());
        let now = self.now();
        for id in listed.chain(used.iter().copied()).collect::<Vec<_>>() {
            self.keep_alive(id, now);
        }
        self.method.instructions.push(instruction);
    }

    fn call(&mut self, name: &str, overload: &str, args: Vec<Id>) {
        let operators = &mut self.method.operators;
        let known = operators.iter().position(|it| it.name == name && it.overload == overload);
        let operator = known.unwrap_or_else(|| {
            operators.push(Operator { name: name.into(), overload: overload.into() });
            operators.len() - 1
        });
        // A tensor's shape outlives its bytes.
        let used = if name == "aten::sym_size" { Vec::new() } else { args.clone() };
        self.push(Instruction::Kernel { operator, args }, &used);
    }

    /// Gives `target` the shape and the elements of `source`.
    fn copy(&mut self, source: Id, target: Id) {
        let memory_format = self.none();
        self.call("aten::clone", "out", vec![source, memory_format, target, target]);
    }

    /// A copy of a tensor, with bytes of its own.
    fn snapshot(&mut self, source: Id) -> Id {
        let Some(tensor) = self.method.values[source].as_tensor() else { return source };
        let target = self.planned(tensor.layout, tensor.dynamic);
        self.copy(source, target);
        target
    }

    fn place_slots(mut self) -> Result<model::Method> {
        let (offsets, bytes) = memory::plan(&self.slots);
        let padded = bytes.saturating_add(ARENA_PADDING);
        let activations = isize::try_from(padded)
            .map_err(|_| Error::ArenaTooLarge { method: self.method.name.clone() })?;
        let mut arenas = 1;
        for (value, &home) in self.method.values.iter_mut().zip(&self.homes) {
            let (model::Value::Tensor(tensor), Some(home)) = (value, home) else { continue };
            let Some(slot) = &mut tensor.slot else { continue };
            if let Home::Slot(index) = home {
                slot.offset = offsets[index] as usize;
            }
            arenas = arenas.max(slot.arena + 1);
        }
        let state = self.context.state.byte_len() + ARENA_PADDING as usize;
        self.method.arena_sizes = [0, activations as usize, state][..arenas].to_vec();
        Ok(self.method)
    }
}
