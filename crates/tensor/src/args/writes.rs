//! Proves that the ranges which an instruction writes are writable and disjoint.

use std::cell::Cell;

use super::loans::Memory;
use super::{Args, Frame, Loans, Result, inaccessible, wrong};
use crate::Scalar;
use crate::store::{Argument, Buffer, Place, Slot, Store};

/// A non-empty range inside an arena.
pub(crate) struct Write {
    pub(super) arena: usize,
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) position: usize,
    pub(super) lent: Cell<bool>,
}

impl Store {
    /// Checks what an instruction writes, and lends it its arguments.
    pub fn args<'a>(&'a mut self, arguments: &'a [Argument]) -> Result<Args<'a>> {
        self.check(arguments, None)
    }

    /// The same, with the caller's memory in place of some arenas.
    pub fn args_with<'a>(
        &'a mut self,
        arguments: &'a [Argument],
        loans: &'a mut Loans<'_>,
    ) -> Result<Args<'a>> {
        self.check(arguments, Some(loans))
    }

    /// `loans` must be borrowed exclusively for `'a`.
    fn check<'a>(
        &'a mut self,
        arguments: &'a [Argument],
        loans: Option<&'a Loans<'_>>,
    ) -> Result<Args<'a>> {
        let mut writes = std::mem::take(&mut self.writes);
        writes.clear();
        let outcome = self.collect(arguments, loans, &mut writes);
        self.writes = writes;
        outcome?;
        self.writes.sort_unstable_by_key(|write| (write.arena, write.start));
        let mut pairs = self.writes.iter().zip(self.writes.iter().skip(1));
        if let Some((_, later)) = pairs.find(|(a, b)| a.arena == b.arena && b.start < a.end) {
            return Err(inaccessible(later.position, "overlaps another output"));
        }
        Ok(Args { frame: Frame::new(self, loans), arguments })
    }

    /// Lists the written ranges, and reads the lists of ints, whose items can change between calls.
    fn collect(
        &mut self,
        arguments: &[Argument],
        loans: Option<&Loans<'_>>,
        writes: &mut Vec<Write>,
    ) -> Result<()> {
        for (position, argument) in arguments.iter().enumerate() {
            match self.slot(position, argument.value)? {
                Slot::Ints(span) => {
                    for at in span.range() {
                        self.ints[at] = match self.slot(position, self.initial.int_items[at])? {
                            Slot::Scalar(Scalar::Int(item)) => item,
                            other => return Err(wrong(position, "made of ints", other)),
                        };
                    }
                }
                Slot::Tensor(id) if argument.access.writes() => {
                    writes.extend(Frame::new(self, loans).written_range(position, id)?);
                }
                Slot::Tensors(span) if argument.access.writes() => {
                    for &item in self.initial.tensor_items[span.range()].iter().flatten() {
                        if let Slot::Tensor(id) = self.slot(position, item)? {
                            writes.extend(Frame::new(self, loans).written_range(position, id)?);
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn slot(&self, position: usize, value: usize) -> Result<Slot> {
        self.slots.get(value).map(Cell::get).ok_or_else(|| inaccessible(position, "names no value"))
    }
}

impl Frame<'_> {
    #[inline]
    fn written_range(&self, position: usize, id: usize) -> Result<Option<Write>> {
        let place = self.store.places[id].get();
        match place.buffer {
            _ if place.capacity == 0 => Ok(None),
            Buffer::Arena(arena) => {
                if !self.locate(position, arena, &place, place.capacity)?.is_writable {
                    return Err(inaccessible(position, "is the caller's, but is written"));
                }
                let start = place.offset;
                let end = start + place.capacity;
                Ok(Some(Write { arena, start, end, position, lent: Cell::new(false) }))
            }
            Buffer::Constant(_) => Err(inaccessible(position, "is a constant, but is written")),
            Buffer::None => Err(inaccessible(position, "has no storage")),
        }
    }

    /// The arena of `place`, once `len` bytes there are known to be aligned and inside it.
    #[inline]
    pub(super) fn locate(
        &self,
        position: usize,
        arena: usize,
        place: &Place,
        len: usize,
    ) -> Result<Memory> {
        let outside = || inaccessible(position, "lies outside its arena");
        let memory = self.memory(arena).ok_or_else(outside)?;
        if (memory.start.addr() | place.offset) & (place.element_size - 1) != 0 {
            return Err(inaccessible(position, "is not aligned for its type"));
        }
        match place.offset.checked_add(len) {
            Some(end) if end <= memory.len => Ok(memory),
            _ => Err(outside()),
        }
    }
}
