//! Finds out whether a method keeps state, which a program does not record.
//!
//! State is arena bytes that a call reads before it has written them, and then writes.

use std::collections::BTreeMap;
use std::iter;

use unladen_program::model::{Method, Value};
use unladen_tensor::Access;

use super::{Step, Steps};

/// A place as an arena and an offset, so that places in all arenas have one order.
type Place = (usize, usize);

#[derive(Clone, Copy)]
struct Extent {
    start: Place,
    end: Place,
}

impl Extent {
    fn of(value: &Value) -> Option<Self> {
        let tensor = value.as_tensor()?;
        let (slot, len) = (tensor.slot?, tensor.layout.byte_len());
        let (start, end) = ((slot.arena, slot.offset), (slot.arena, slot.offset + len));
        (len > 0).then_some(Self { start, end })
    }
}

/// Disjoint extents, as the end of each by its start.
#[derive(Default)]
struct Extents(BTreeMap<Place, Place>);

impl Extents {
    fn overlapping(&self, extent: Extent) -> Option<Extent> {
        let (&start, &end) = self.0.range(..extent.end).next_back()?;
        (end > extent.start).then_some(Extent { start, end })
    }

    fn insert(&mut self, mut extent: Extent) {
        while let Some(other) = self.overlapping(extent) {
            if other.start <= extent.start && extent.end <= other.end {
                return;
            }
            self.0.remove(&other.start);
            extent =
                Extent { start: extent.start.min(other.start), end: extent.end.max(other.end) };
        }
        self.0.insert(extent.start, extent.end);
    }
}

pub(super) fn keeps_state(method: &Method, steps: &Steps) -> bool {
    if steps.delegates.iter().any(|delegate| delegate.keeps_state()) {
        return true;
    }
    let mut extents: Vec<_> = method.values.iter().map(Extent::of).collect();
    let (mut written, mut carried) = (Extents::default(), Extents::default());
    method
        .inputs
        .iter()
        .filter_map(|&input| extents[input])
        .for_each(|input| written.insert(input));

    for step in &steps.steps {
        let arguments = steps.arguments_of(step);
        if let &Step::Move { source, target } = step {
            extents[target] = extents[source];
        }
        // Making a view reads no byte.
        if let Some(view) = arguments.iter().find(|argument| argument.access == Access::View) {
            extents[view.value] = extents[arguments[0].value];
            continue;
        }
        let extents_with = |access: [Access; 2]| {
            let chosen = arguments.iter().filter(move |argument| access.contains(&argument.access));
            let values = chosen
                .flat_map(|arg| iter::once(arg.value).chain(method.values[arg.value].items()));
            values.filter_map(|value| extents[value])
        };
        for read in extents_with([Access::Read, Access::Update]) {
            if written.overlapping(read).is_none() {
                carried.insert(read);
            }
        }
        for write in extents_with([Access::Write, Access::Update]) {
            if carried.overlapping(write).is_some() {
                return true;
            }
            written.insert(write);
        }
    }
    false
}
