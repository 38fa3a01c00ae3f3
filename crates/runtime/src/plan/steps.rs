//! Makes the steps of a method, and has each region compiled into one.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use unladen_backend_api::internal::{Binding, Part, Reach, Region, instruction_label};
use unladen_backend_api::{Error, InitContext, Result};
use unladen_program::model::Method;
use unladen_tensor::Access;
use unladen_tensor::store::Argument;

use super::flow::{Flow, Role};
use super::schedule::Unit;
use super::{Call, Instructions, Step, Tables, Target};

/// What a profile calls a region.
const REGION: &str = "Region";

/// What a call does, in order. Jumps go to steps.
pub(crate) struct Steps {
    pub(crate) list: Vec<(Step, Source)>,
    pub(crate) tables: Tables,
}

/// What a step stands for.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Instruction(usize),
    Region { instructions: usize },
}

impl Steps {
    pub(super) fn assemble(
        method: &Method,
        mut instructions: Instructions,
        flow: &Flow,
        units: &[Unit],
        context: &InitContext<'_>,
    ) -> Result<Self> {
        let borders = Borders::new(method, &instructions, flow, units);
        let name = instructions.tables.names.len();
        instructions.tables.names.push(REGION.into());
        let mut list = Vec::new();
        let mut labels = BTreeMap::new();
        for (position, unit) in units.iter().enumerate() {
            match *unit {
                Unit::Label(instruction) => {
                    labels.insert(instruction, list.len());
                }
                Unit::Plain(number) => {
                    let step = mem::replace(&mut instructions.steps[number], Step::Nothing);
                    list.push((step, Source::Instruction(number)));
                }
                Unit::Region(ref members) => {
                    let tables_len = instructions.tables.arguments.len();
                    let region = borders.region(position, members, &mut instructions);
                    let compiler = context.settings().registry.compiler();
                    let compiler =
                        compiler.ok_or_else(|| Error::unsupported("no compiler is set"))?;
                    let Tables { arguments, delegates, .. } = &mut instructions.tables;
                    let target = Target::Delegate(delegates.len());
                    delegates.push(compiler.compile(region, context)?);
                    let call = Call { target, arguments: tables_len..arguments.len(), name };
                    list.push((Step::Call(call), Source::Region { instructions: members.len() }));
                }
            }
        }
        for (step, _) in &mut list {
            if let Step::JumpUnless { target, .. } = step {
                *target = labels[target];
            }
        }
        Ok(Self { list, tables: instructions.tables })
    }

    /// Whether a delegate holds state of its own, which no arena shows.
    pub(crate) fn hide_state(&self) -> bool {
        self.tables.delegates.iter().any(|delegate| delegate.keeps_state())
    }

    /// Says at which instruction `error` happened. A region has said so itself.
    #[cold]
    pub(crate) fn blame(&self, position: usize, error: Error) -> Error {
        match self.list[position] {
            (_, Source::Region { .. }) => error,
            (Step::Call(Call { name, .. }), Source::Instruction(number)) => {
                error.within(instruction_label(number, &self.tables.names[name]))
            }
            (_, Source::Instruction(number)) => error.within(format_args!("instruction {number}")),
        }
    }
}

impl Source {
    pub(crate) fn instruction_count(self) -> u64 {
        match self {
            Self::Instruction(_) => 1,
            Self::Region { instructions } => instructions as u64,
        }
    }
}

/// Which temporaries cross from one unit to another.
struct Borders<'a> {
    method: &'a Method,
    flow: &'a Flow,
    /// The unit that writes each temporary, unless the caller does.
    writers: Vec<Option<usize>>,
    is_read_elsewhere: Vec<bool>,
}

impl<'a> Borders<'a> {
    fn new(
        method: &'a Method,
        instructions: &Instructions,
        flow: &'a Flow,
        units: &[Unit],
    ) -> Self {
        let mut writers = vec![None; method.values.len()];
        let mut is_read_elsewhere = vec![false; method.values.len()];
        for (position, unit) in units.iter().enumerate() {
            let members = match unit {
                Unit::Label(_) => &[],
                Unit::Plain(number) => std::slice::from_ref(number),
                Unit::Region(members) => &members[..],
            };
            for used in members.iter().flat_map(|&member| instructions.uses(member)) {
                let Some(temporary) = flow.temporary(used.value) else { continue };
                if used.access == Access::Read {
                    is_read_elsewhere[temporary] |= writers[temporary] != Some(position);
                } else {
                    writers[temporary] = Some(position);
                }
            }
        }
        for temporary in method.outputs.iter().filter_map(|&output| flow.temporary(output)) {
            is_read_elsewhere[temporary] = true;
        }
        Self { method, flow, writers, is_read_elsewhere }
    }

    /// Takes the members' lifts, and appends the region's arguments to the tables.
    fn region(
        &self,
        unit: usize,
        members: &[usize],
        instructions: &mut Instructions,
    ) -> Region<'a> {
        let Instructions { steps, lifts, tables, .. } = instructions;
        let start = tables.arguments.len();
        let mut positions = BTreeMap::new();
        let mut parts = Vec::with_capacity(members.len());
        for &instruction in members {
            let (Step::Call(call), Some(lift)) = (&steps[instruction], lifts[instruction].take())
            else {
                unreachable!("only a lifted call joins a region")
            };
            let mut bindings = Vec::with_capacity(lift.operands.len());
            for operand in lift.operands {
                let value = operand.value;
                let reach = self.reach_inside(unit, operand).unwrap_or_else(|| {
                    let position = positions.entry((value, operand.access.writes()));
                    Reach::Argument(*position.or_insert_with(|| {
                        tables.arguments.push(operand);
                        tables.arguments.len() - 1 - start
                    }))
                });
                let layout = self.method.values[value].as_tensor().map(|tensor| &tensor.layout);
                bindings.push(Binding { value, layout, reach });
            }
            let name = Arc::clone(&tables.names[call.name]);
            parts.push(Part { instruction, name, body: lift.body, bindings });
        }
        Region { parts }
    }

    /// Where an operand is, unless it has to be an argument of the region.
    fn reach_inside(&self, unit: usize, Argument { value, access }: Argument) -> Option<Reach> {
        match self.flow.role(value) {
            Role::Temporary if access.writes() => {
                (!self.is_read_elsewhere[value]).then_some(Reach::Inside)
            }
            Role::Temporary => (self.writers[value] == Some(unit)).then_some(Reach::Inside),
            Role::Window { of, offset } if self.writers[of] == Some(unit) => {
                let element_size = self.method.values[value].as_tensor()?.layout.dtype().size();
                Some(Reach::Window { of, offset: offset / element_size })
            }
            Role::Window { .. } | Role::Other | Role::Resident => None,
        }
    }
}
