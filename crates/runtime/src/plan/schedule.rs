//! Gathers lifted instructions into regions that are as long as possible.
//!
//! An instruction that is not lifted would end a region. So it runs before the region if it needs
//! nothing from it, and otherwise waits until the region is over. Only a lifted instruction that
//! needs a waiting one starts the next region.

use std::mem;

use unladen_backend_api::internal::{Gain, Lift};
use unladen_program::model::Method;
use unladen_tensor::Access;
use unladen_tensor::store::Argument;

use super::flow::{ACTIVATIONS, Flow, Role};
use super::{Call, Instructions, Step, Target};

/// What instructions that run early or late may keep alive, beside half the program's activations.
const SPARE_BYTES: usize = 64 << 10;

/// What becomes one step.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Plain(usize),
    Region(Vec<usize>),
    /// No step, but the place that jumps to this instruction lead to.
    Label(usize),
}

/// What the readers of a lifted instruction make of it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    Plain,
    Lifted,
    /// A view that lifted instructions alone read. It joins the region of the first.
    Absorbed,
    /// A view that must be written out. That is free in the region that computes its source.
    Trailing,
}

pub(super) fn schedule(method: &Method, instructions: &Instructions, flow: &Flow) -> Vec<Unit> {
    let mut scheduler = Scheduler {
        method,
        instructions,
        flow,
        units: Vec::new(),
        region: Group::new(method),
        waiting: Group::new(method),
        displaced_bytes: 0,
        pending_views: vec![None; method.values.len()],
        last_assignments: last_assignments(method, instructions),
    };
    let starts = instructions.run_starts();
    for (number, treatment) in treatments(method, instructions, flow).into_iter().enumerate() {
        if starts[number] {
            scheduler.start_run(number);
        }
        scheduler.add(number, treatment);
    }
    scheduler.start_run(instructions.steps.len());
    scheduler.units
}

/// Goes backwards, so that readers are judged before what they read.
fn treatments(method: &Method, instructions: &Instructions, flow: &Flow) -> Vec<Treatment> {
    let mut is_read = vec![false; method.values.len()];
    for temporary in method.outputs.iter().filter_map(|&output| flow.temporary(output)) {
        is_read[temporary] = true;
    }
    let mut is_read_from_memory = is_read.clone();
    let mut treatments = vec![Treatment::Plain; instructions.steps.len()];
    for (number, step) in instructions.steps.iter().enumerate().rev() {
        let uses = || instructions.uses(number).iter().copied();
        let results = || uses().filter(|used| is_result(method, used));
        let is_temporary = |used: &Argument| flow.role(used.value) == Role::Temporary;
        if let Some(lift) = &instructions.lifts[number] {
            // A resident view shares the bytes of its source, which no copy does.
            let is_served = |result: Argument| match is_temporary(&result) {
                true => !is_read[result.value] || writes(lift, result.value),
                false => result.access == Access::Write && writes(lift, result.value),
            };
            let is_absorbed = |it: Argument| is_temporary(&it) && !is_read_from_memory[it.value];
            treatments[number] = match lift.gain {
                _ if matches!(step, Step::Call(Call { target: Target::Lifted, .. })) => {
                    Treatment::Lifted
                }
                _ if !results().all(is_served) => Treatment::Plain,
                Gain::WithReaders if results().all(is_absorbed) => Treatment::Absorbed,
                Gain::WithReaders => Treatment::Trailing,
                Gain::WithNeighbours | Gain::Always => Treatment::Lifted,
            };
        }
        let needs_memory = matches!(treatments[number], Treatment::Plain | Treatment::Trailing);
        let reads = uses().filter(|used| used.access == Access::Read);
        for temporary in reads.filter_map(|used| flow.temporary(used.value)) {
            is_read[temporary] = true;
            is_read_from_memory[temporary] |= needs_memory;
        }
    }
    treatments
}

fn is_result(method: &Method, used: &Argument) -> bool {
    let tensor = method.values[used.value].as_tensor();
    used.access != Access::Read && tensor.is_some_and(|tensor| tensor.layout.numel() > 0)
}

fn writes(lift: &Lift, value: usize) -> bool {
    lift.operands.iter().any(|it| it.value == value && it.access == Access::Write)
}

/// The last instruction that replaces each value.
fn last_assignments(method: &Method, instructions: &Instructions) -> Vec<Option<usize>> {
    let mut last = vec![None; method.values.len()];
    for (number, step) in instructions.steps.iter().enumerate() {
        let arguments = instructions.tables.arguments_of(step).iter();
        for argument in arguments.filter(|argument| argument.access == Access::Assign) {
            last[argument.value] = Some(number);
        }
        if let &Step::Move { target, .. } = step {
            last[target] = Some(number);
        }
    }
    last
}

/// One use of a number, of a temporary, or of the resident tensors, which all count as one.
#[derive(Clone, Copy)]
struct Touch {
    resource: usize,
    changes: bool,
}

/// Instructions that have no place yet, and what they touch.
struct Group {
    members: Vec<usize>,
    /// Counts how often the group has been emptied. An older mark below means nothing.
    generation: u32,
    read_in: Vec<u32>,
    changed_in: Vec<u32>,
}

impl Group {
    fn new(method: &Method) -> Self {
        let marks = vec![0; method.values.len() + 1];
        Self { members: Vec::new(), generation: 1, read_in: marks.clone(), changed_in: marks }
    }

    fn add(&mut self, instruction: usize, touches: impl Iterator<Item = Touch>) {
        self.members.push(instruction);
        for Touch { resource, changes } in touches {
            let marks = if changes { &mut self.changed_in } else { &mut self.read_in };
            marks[resource] = self.generation;
        }
    }

    /// Whether it matters on which side of the group `touch` happens.
    fn conflicts(&self, Touch { resource, changes }: Touch) -> bool {
        self.changed_in[resource] == self.generation
            || changes && self.read_in[resource] == self.generation
    }

    fn take(&mut self) -> Vec<usize> {
        self.generation += 1;
        mem::take(&mut self.members)
    }
}

struct Scheduler<'a> {
    method: &'a Method,
    instructions: &'a Instructions,
    flow: &'a Flow,
    units: Vec<Unit>,
    region: Group,
    /// What runs after the region.
    waiting: Group,
    /// What moving instructions past this region keeps alive.
    displaced_bytes: usize,
    /// For each value, the view that will compute it once a reader asks.
    pending_views: Vec<Option<usize>>,
    last_assignments: Vec<Option<usize>>,
}

impl<'a> Scheduler<'a> {
    fn start_run(&mut self, instruction: usize) {
        self.close_region();
        self.units.push(Unit::Label(instruction));
    }

    fn add(&mut self, number: usize, treatment: Treatment) {
        match treatment {
            Treatment::Absorbed if self.can_wait_for_readers(number) => {
                for result in self.uses(number).filter(|used| used.access != Access::Read) {
                    self.pending_views[result.value] = Some(number);
                }
            }
            Treatment::Lifted | Treatment::Absorbed => self.add_lifted(number),
            Treatment::Trailing if self.reads_region(number) => self.add_lifted(number),
            Treatment::Trailing | Treatment::Plain => self.add_plain(number),
        }
    }

    fn uses(&self, number: usize) -> impl Iterator<Item = Argument> + use<'a> {
        self.instructions.uses(number).iter().copied()
    }

    fn touches(&self, number: usize) -> impl Iterator<Item = Touch> + use<'a> {
        let flow = self.flow;
        let residents = self.residents();
        self.uses(number).map(move |Argument { value, access }| {
            let resource = match flow.role(value) {
                Role::Other | Role::Temporary => value,
                Role::Window { of, .. } => of,
                Role::Resident => residents,
            };
            Touch { resource, changes: access != Access::Read }
        })
    }

    fn residents(&self) -> usize {
        self.method.values.len()
    }

    /// Whether all that an instruction reads stays as it is.
    fn can_wait_for_readers(&self, number: usize) -> bool {
        self.uses(number).all(|Argument { value, .. }| {
            self.flow.role(value) != Role::Resident && self.last_assignments[value] < Some(number)
        })
    }

    fn reads_region(&self, number: usize) -> bool {
        self.touches(number).any(|it| it.resource != self.residents() && self.region.conflicts(it))
    }

    fn add_lifted(&mut self, number: usize) {
        let joining = self.with_pending_views(number);
        // A region takes all its arguments at once, and a resident may lie where another did.
        let must_follow = |touch: Touch| {
            self.waiting.conflicts(touch)
                || touch.resource == self.residents() && self.region.conflicts(touch)
        };
        if joining.iter().any(|&member| self.touches(member).any(must_follow)) {
            self.close_region();
        }
        for member in joining {
            let touches = self.touches(member);
            self.region.add(member, touches);
        }
    }

    /// An instruction, after the views that it reads and that have no place yet.
    fn with_pending_views(&mut self, number: usize) -> Vec<usize> {
        let mut found = vec![number];
        let mut visited = 0;
        while let Some(&reader) = found.get(visited) {
            visited += 1;
            for used in self.uses(reader) {
                let temporary = self.flow.temporary(used.value);
                let Some(view) = temporary.and_then(|it| self.pending_views[it]) else { continue };
                for result in self.uses(view).filter(|used| used.access != Access::Read) {
                    self.pending_views[result.value] = None;
                }
                found.push(view);
            }
        }
        found.sort_unstable();
        found
    }

    fn add_plain(&mut self, number: usize) {
        let step = &self.instructions.steps[number];
        if matches!(step, Step::Nothing) {
            return;
        }
        let conflicts = |touch| self.region.conflicts(touch) || self.waiting.conflicts(touch);
        // An operator may have effects that its arguments do not show, so operators keep their
        // order. Only arithmetic on sizes overtakes.
        let computes_numbers = self.uses(number).any(|used| used.access == Access::Assign)
            && self.uses(number).all(|used| matches!(used.access, Access::Read | Access::Assign));
        let can_go_first = (self.waiting.members.is_empty() || computes_numbers)
            && !self.touches(number).any(conflicts);
        self.displaced_bytes = self.displaced_bytes.saturating_add(self.bytes_of(number));
        let activations = self.method.arena_sizes.get(ACTIVATIONS).unwrap_or(&0);
        let has_room = self.displaced_bytes <= SPARE_BYTES + activations / 2;

        match step {
            Step::Call(_) | Step::Assert { .. } if has_room && can_go_first => {}
            Step::Call(_) if has_room => {
                let touches = self.touches(number);
                return self.waiting.add(number, touches);
            }
            _ => self.close_region(),
        }
        if self.region.members.is_empty() {
            self.displaced_bytes = 0;
        }
        self.units.push(Unit::Plain(number));
    }

    /// The length of the largest temporary that an instruction touches.
    fn bytes_of(&self, number: usize) -> usize {
        let temporaries = self.uses(number).filter_map(|used| self.flow.temporary(used.value));
        let tensors = temporaries.filter_map(|value| self.method.values[value].as_tensor());
        tensors.map(|tensor| tensor.layout.byte_len()).max().unwrap_or(0)
    }

    fn close_region(&mut self) {
        let members = self.region.take();
        if self.is_worth_compiling(&members) {
            self.units.push(Unit::Region(members));
        } else {
            self.units.extend(members.into_iter().map(Unit::Plain));
        }
        self.units.extend(self.waiting.take().into_iter().map(Unit::Plain));
        self.displaced_bytes = 0;
    }

    fn is_worth_compiling(&self, members: &[usize]) -> bool {
        let mut lifts = members.iter().filter_map(|&it| self.instructions.lifts[it].as_ref());
        let does_work = |&&member: &&usize| self.uses(member).any(|it| it.access == Access::Write);
        lifts.any(|lift| lift.gain == Gain::Always) || members.iter().filter(does_work).count() > 1
    }
}
