//! Ranges of arena bytes.

use std::collections::BTreeMap;

use unladen_program::model::Value;

/// Places in all arenas have one order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    arena: usize,
    pub(crate) offset: usize,
}

/// The bytes that a tensor may fill.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Extent {
    pub(crate) start: Place,
    pub(crate) end: Place,
}

impl Extent {
    pub(crate) fn of(value: &Value) -> Option<Self> {
        let tensor = value.as_tensor()?;
        let slot = tensor.slot?;
        let len = tensor.layout.byte_len();
        let start = Place { arena: slot.arena, offset: slot.offset };
        let end = Place { offset: slot.offset + len, ..start };
        (len > 0).then_some(Self { start, end })
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// Disjoint extents, as the end of each by its start.
#[derive(Default)]
pub(crate) struct Extents(BTreeMap<Place, Place>);

impl Extents {
    pub(crate) fn overlapping(&self, extent: Extent) -> Option<Extent> {
        let (&start, &end) = self.0.range(..extent.end).next_back()?;
        (end > extent.start).then_some(Extent { start, end })
    }

    pub(crate) fn insert(&mut self, mut extent: Extent) {
        while let Some(other) = self.overlapping(extent) {
            if other.contains(extent) {
                return;
            }
            self.0.remove(&other.start);
            extent =
                Extent { start: extent.start.min(other.start), end: extent.end.max(other.end) };
        }
        self.0.insert(extent.start, extent.end);
    }
}
