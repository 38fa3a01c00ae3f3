//! Finds a method's state, which a program does not record.
//!
//! State is arena bytes that a call reads before it has written them, and then writes.

use std::collections::HashSet;

use unladen_backend_api::Registry;
use unladen_program::model::{Data, Instruction, Method, Slot, Tensor, Value};
use unladen_tensor::store::Argument;
use unladen_tensor::{Access, Layout};

use crate::plan::extent::{Extent, Extents};
use crate::plan::for_each_value;

/// A tensor that keeps its contents between calls, such as a cache or a counter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StateTensor {
    /// The name of the buffer in PyTorch. If the exporter did not record that, it is `state.0`,
    /// `state.1` and so on.
    pub name: String,
    /// Its type, shape and dim order.
    pub layout: Layout,
    #[doc(hidden)]
    pub slot: Slot,
}

/// The state that the exporter named, and any other that is written through these values.
pub fn state_tensors(
    method: &Method,
    written: impl IntoIterator<Item = usize>,
) -> Vec<StateTensor> {
    // Of the tensors in arenas, exporters name only those that outlive a call.
    let named =
        method.values.iter().filter_map(Value::as_tensor).filter(|it| name_of(it).is_some());
    let written = written.into_iter().filter_map(|value| method.values[value].as_tensor());
    let mut slots = HashSet::new();
    let mut names = HashSet::new();
    let mut state = Vec::new();
    for tensor in named.chain(written) {
        let Some(slot) = tensor.slot.filter(|&slot| slots.insert(slot)) else { continue };
        let mut name = name_of(tensor).cloned().unwrap_or_else(|| format!("state.{}", state.len()));
        while !names.insert(name.clone()) {
            name += &format!(".{}", state.len());
        }
        state.push(StateTensor { name, layout: tensor.layout, slot });
    }
    state
}

fn name_of(tensor: &Tensor) -> Option<&String> {
    match &tensor.data {
        Data::External(key) => Some(key),
        Data::Stored(_) | Data::None => tensor.name.as_ref(),
    }
}

/// What one instruction changes.
#[derive(Debug)]
pub struct Effect {
    /// The values that it writes, assigns or makes a view.
    pub changed: Vec<usize>,
    /// Those of them that are state.
    pub state: Vec<usize>,
}

/// The effect of each instruction. This needs no weights.
///
/// `delegate_writes` is asked about an instruction and the position of one of its arguments.
pub fn effects(
    method: &Method,
    registry: &Registry,
    delegate_writes: &dyn Fn(usize, usize) -> bool,
) -> Vec<Effect> {
    let operators = method.operators.iter().map(|it| registry.operator(&it.full_name()));
    let parameters: Vec<_> = operators.map(|operator| Some(operator?.parameters())).collect();
    let mut finder = StateFinder::new(method);
    let mut effects = Vec::new();
    for (number, instruction) in method.instructions.iter().enumerate() {
        let mut arguments = Vec::new();
        match instruction {
            &Instruction::Kernel { operator, ref args } => match &parameters[operator] {
                Some(parameters) => {
                    let pairs = args.iter().zip(parameters.as_slice());
                    arguments.extend(pairs.map(|(&value, &access)| Argument { value, access }));
                }
                // All that is known of a missing operator is that it ends with its result.
                None => arguments
                    .extend(args.last().map(|&value| Argument { value, access: Access::Write })),
            },
            Instruction::Delegate { args, .. } => {
                for (position, &value) in args.iter().enumerate() {
                    let writes = delegate_writes(number, position);
                    let access = if writes { Access::Write } else { Access::Read };
                    arguments.push(Argument { value, access });
                }
            }
            _ => {}
        }
        let mut changed = Vec::new();
        for_each_wanted(method, &arguments, |access| access != Access::Read, |it| changed.push(it));
        effects.push(Effect { changed, state: finder.visit(instruction, &arguments) });
    }
    effects
}

/// Visits the arguments whose access `is_wanted`, with the items of those that are lists.
fn for_each_wanted(
    method: &Method,
    arguments: &[Argument],
    is_wanted: fn(Access) -> bool,
    mut visit: impl FnMut(usize),
) {
    for &argument in arguments.iter().filter(|argument| is_wanted(argument.access)) {
        for_each_value(method, argument, |used| visit(used.value));
    }
}

/// Follows a method's instructions in order.
pub(crate) struct StateFinder<'a> {
    method: &'a Method,
    /// Where each value has its bytes by now.
    extents: Vec<Option<Extent>>,
    written: Extents,
    /// What was read before it was written.
    carried: Extents,
}

impl<'a> StateFinder<'a> {
    pub(crate) fn new(method: &'a Method) -> Self {
        let extents: Vec<_> = method.values.iter().map(Extent::of).collect();
        let mut written = Extents::default();
        for extent in method.inputs.iter().filter_map(|&input| extents[input]) {
            written.insert(extent);
        }
        Self { method, extents, written, carried: Extents::default() }
    }

    /// The values through which the next instruction writes state.
    pub(crate) fn visit(
        &mut self,
        instruction: &Instruction,
        arguments: &[Argument],
    ) -> Vec<usize> {
        let mut state = Vec::new();
        if let &Instruction::Move { source, target } = instruction {
            self.extents[target] = self.extents[source];
        }
        // Making a view reads no byte.
        if let Some(view) = arguments.iter().find(|argument| argument.access == Access::View) {
            self.extents[view.value] = self.extents[arguments[0].value];
            return state;
        }
        let reads = |access| matches!(access, Access::Read | Access::Update);
        for_each_wanted(self.method, arguments, reads, |value| {
            if let Some(read) = self.extents[value]
                && self.written.overlapping(read).is_none()
            {
                self.carried.insert(read);
            }
        });
        for_each_wanted(self.method, arguments, Access::writes, |value| {
            let Some(write) = self.extents[value] else { return };
            if self.carried.overlapping(write).is_some() {
                state.push(value);
            }
            self.written.insert(write);
        });
        state
    }
}
