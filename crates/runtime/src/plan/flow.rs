//! Finds the tensors that only carry a result from one instruction to later ones.
//!
//! A program says where each tensor lies, and not who reads what. A *temporary* is written once, and
//! all that read its bytes follow in the same straight run of instructions. It may therefore lie
//! anywhere, or nowhere if a region computes and uses it. Every other tensor is *resident*: state,
//! whatever changes in place, and whatever crosses a jump. Those stay where the program put them.

use std::collections::BTreeMap;

use unladen_program::model::{Data, Method, Tensor};
use unladen_tensor::Access;

use super::extent::{Extent, Extents, Place};
use super::{Instructions, Step};

/// Another arena may hold state that only other methods read.
pub(super) const ACTIVATIONS: usize = 1;

/// What a value is to the instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It is no tensor, is a constant, or is never used.
    Other,
    Temporary,
    /// No instruction writes it, but it lies `offset` bytes into the temporary `of`.
    Window {
        of: usize,
        offset: usize,
    },
    Resident,
}

pub(super) struct Flow {
    roles: Vec<Role>,
}

impl Flow {
    /// Leaves every tensor where the program put it.
    pub(super) fn as_planned(method: &Method) -> Self {
        Self { roles: vec![Role::Resident; method.values.len()] }
    }

    pub(super) fn trace(method: &Method, instructions: &Instructions) -> Self {
        let mut tracer = Tracer::new(method);
        for &input in &method.inputs {
            tracer.write(input);
        }
        let starts = instructions.run_starts();
        for (number, step) in instructions.steps.iter().enumerate() {
            if starts[number] {
                tracer.start_run();
            }
            tracer.visit(instructions, number, step);
        }
        if starts[instructions.steps.len()] {
            tracer.start_run();
        }
        for &output in &method.outputs {
            tracer.read(output);
        }
        tracer.finish()
    }

    pub(super) fn role(&self, value: usize) -> Role {
        self.roles[value]
    }

    /// The temporary that holds the contents of `value`.
    pub(super) fn temporary(&self, value: usize) -> Option<usize> {
        match self.roles[value] {
            Role::Temporary => Some(value),
            Role::Window { of, .. } => Some(of),
            Role::Other | Role::Resident => None,
        }
    }
}

/// Follows the instructions in order.
struct Tracer<'a> {
    method: &'a Method,
    roles: Vec<Role>,
    /// The number of the current straight run, and of the one that wrote each value.
    run: usize,
    written_in: Vec<Option<usize>>,
    /// Which values have been pointed at the bytes of others, and so have left their slots.
    is_view: Vec<bool>,
    /// The values that this run has written and that are still whole, by where they start.
    latest: BTreeMap<Place, (Extent, usize)>,
    /// The bytes that are read without one write of the same run behind them.
    exposed: Extents,
    /// Pairs of values that share bytes, so that both are resident if either is.
    sharing: Vec<[usize; 2]>,
}

impl<'a> Tracer<'a> {
    fn new(method: &'a Method) -> Self {
        let mut tracer = Self {
            method,
            roles: vec![Role::Other; method.values.len()],
            run: 0,
            written_in: vec![None; method.values.len()],
            is_view: vec![false; method.values.len()],
            latest: BTreeMap::new(),
            exposed: Extents::default(),
            sharing: Vec::new(),
        };
        for (number, value) in method.values.iter().enumerate() {
            if let Some(tensor) = value.as_tensor()
                && tensor.slot.is_some()
                && (tensor.name.is_some() || !matches!(tensor.data, Data::None))
            {
                tracer.expose(number);
            }
        }
        tracer
    }

    fn start_run(&mut self) {
        self.run += 1;
        self.latest.clear();
    }

    fn visit(&mut self, instructions: &Instructions, number: usize, step: &Step) {
        let uses = || instructions.uses(number).iter();
        for used in uses().filter(|used| matches!(used.access, Access::Read | Access::Update)) {
            self.read(used.value);
        }
        for used in uses() {
            match used.access {
                Access::Read => {}
                Access::Write => self.write(used.value),
                Access::View => {
                    self.view(used.value, instructions.tables.arguments_of(step)[0].value)
                }
                _ => self.expose(used.value),
            }
        }
        if let &Step::Move { source, target } = step {
            let values = &self.method.values;
            for value in values[source].items().chain([source, target]) {
                self.expose(value);
            }
            // Whatever it was declared as, it may now name any tensor.
            self.roles[target] = Role::Resident;
        }
    }

    fn tensor(&self, value: usize) -> Option<&'a Tensor> {
        self.method.values[value].as_tensor()
    }

    /// Makes a value resident, with all that is ever written to its bytes.
    fn expose(&mut self, value: usize) {
        if self.tensor(value).is_some() {
            self.roles[value] = Role::Resident;
        }
        if let Some(extent) = Extent::of(&self.method.values[value]) {
            self.exposed.insert(extent);
        }
    }

    fn read(&mut self, value: usize) {
        let Some(tensor) = self.tensor(value) else { return };
        let extent = Extent::of(&self.method.values[value]);
        let Some(extent) = extent.filter(|_| !self.is_view[value]) else {
            if !is_constant(tensor) && self.written_in[value] != Some(self.run) {
                self.expose(value);
            }
            return;
        };
        match self.overlapping(extent) {
            Some((_, writer)) if writer == value => {}
            Some((whole, writer)) if whole.contains(extent) => {
                self.read_window(value, writer, extent.start.offset - whole.start.offset);
            }
            _ => self.expose(value),
        }
    }

    fn read_window(&mut self, value: usize, of: usize, offset: usize) {
        let window = Role::Window { of, offset };
        let fits = self.tensor(value).zip(self.tensor(of)).is_some_and(|(part, whole)| {
            let dtype = part.layout.dtype();
            let is_static = !part.dynamic && !whole.dynamic;
            is_static && dtype == whole.layout.dtype() && offset.is_multiple_of(dtype.size())
        });
        let has_other_role = ![Role::Other, window].contains(&self.roles[value]);
        self.roles[value] = if fits && !has_other_role { window } else { Role::Resident };
        self.sharing.push([value, of]);
    }

    fn write(&mut self, value: usize) {
        self.define(value);
        let Some(extent) = Extent::of(&self.method.values[value]) else { return };
        if self.is_view[value] {
            return self.expose(value);
        }
        while let Some((earlier, _)) = self.overlapping(extent) {
            self.latest.remove(&earlier.start);
        }
        self.latest.insert(extent.start, (extent, value));
    }

    fn view(&mut self, value: usize, source: usize) {
        self.define(value);
        self.is_view[value] = true;
        self.sharing.push([value, source]);
    }

    fn define(&mut self, value: usize) {
        let Some(tensor) = self.tensor(value) else { return };
        let is_elsewhere = tensor.slot.is_some_and(|slot| slot.arena != ACTIVATIONS);
        let is_new = self.roles[value] == Role::Other && !is_constant(tensor);
        self.roles[value] = if is_new && !is_elsewhere { Role::Temporary } else { Role::Resident };
        self.written_in[value] = Some(self.run);
    }

    /// The latest write to any byte of `extent`, and the value that it wrote.
    fn overlapping(&self, extent: Extent) -> Option<(Extent, usize)> {
        let (_, &(found, value)) = self.latest.range(..extent.end).next_back()?;
        (found.end > extent.start).then_some((found, value))
    }

    fn finish(mut self) -> Flow {
        for (role, value) in self.roles.iter_mut().zip(&self.method.values) {
            if *role == Role::Temporary
                && Extent::of(value).is_some_and(|it| self.exposed.overlapping(it).is_some())
            {
                *role = Role::Resident;
            }
        }
        self.spread_residence();
        Flow { roles: self.roles }
    }

    fn spread_residence(&mut self) {
        let mut pairs: Vec<_> = self.sharing.iter().flat_map(|&[a, b]| [[a, b], [b, a]]).collect();
        pairs.sort_unstable();
        let mut pending: Vec<_> = pairs.iter().map(|pair| pair[0]).collect();
        pending.dedup();
        pending.retain(|&value| self.roles[value] == Role::Resident);
        while let Some(value) = pending.pop() {
            let start = pairs.partition_point(|pair| pair[0] < value);
            for &[_, other] in pairs[start..].iter().take_while(|pair| pair[0] == value) {
                if !matches!(self.roles[other], Role::Resident | Role::Other) {
                    self.roles[other] = Role::Resident;
                    pending.push(other);
                }
            }
        }
    }
}

fn is_constant(tensor: &Tensor) -> bool {
    tensor.slot.is_none() && !matches!(tensor.data, Data::None)
}
