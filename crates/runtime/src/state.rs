//! Finds a method's state, which a program does not record.
//!
//! State is arena bytes that a call reads before it has written them, and then writes.

use unladen_backend_api::Registry;
use unladen_program::model::{Instruction, Method};
use unladen_tensor::Access;
use unladen_tensor::store::Argument;

use crate::plan::extent::{Extent, Extents};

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
        effects.push(Effect {
            changed: values(method, &arguments, |access| access != Access::Read).collect(),
            state: finder.visit(instruction, &arguments),
        });
    }
    effects
}

/// The arguments whose access `is_wanted`, with the items of those that are lists.
fn values(
    method: &Method,
    arguments: &[Argument],
    is_wanted: fn(Access) -> bool,
) -> impl Iterator<Item = usize> {
    let wanted = arguments.iter().filter(move |argument| is_wanted(argument.access));
    wanted.flat_map(|it| [it.value].into_iter().chain(method.values[it.value].items()))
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
        for value in values(self.method, arguments, reads) {
            if let Some(read) = self.extents[value]
                && self.written.overlapping(read).is_none()
            {
                self.carried.insert(read);
            }
        }
        for value in values(self.method, arguments, Access::writes) {
            let Some(write) = self.extents[value] else { continue };
            if self.carried.overlapping(write).is_some() {
                state.push(value);
            }
            self.written.insert(write);
        }
        state
    }
}
