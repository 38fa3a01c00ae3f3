//! Proves that the ranges which an instruction writes are writable and disjoint.

use std::cell::Cell;

use super::{Args, Result, inaccessible, wrong};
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
        let mut writes = std::mem::take(&mut self.writes);
        writes.clear();
        let outcome = self.collect(arguments, &mut writes);
        self.writes = writes;
        outcome?;
        self.writes.sort_unstable_by_key(|write| (write.arena, write.start));
        let mut pairs = self.writes.iter().zip(self.writes.iter().skip(1));
        if let Some((_, later)) = pairs.find(|(a, b)| a.arena == b.arena && b.start < a.end) {
            return Err(inaccessible(later.position, "overlaps another output"));
        }
        Ok(Args { store: self, arguments })
    }

    /// Lists the written ranges, and reads the lists of ints, whose items can change between calls.
    fn collect(&mut self, arguments: &[Argument], writes: &mut Vec<Write>) -> Result<()> {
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
                    writes.extend(self.written_range(position, id)?);
                }
                Slot::Tensors(span) if argument.access.writes() => {
                    for &item in self.initial.tensor_items[span.range()].iter().flatten() {
                        if let Slot::Tensor(id) = self.slot(position, item)? {
                            writes.extend(self.written_range(position, id)?);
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

    #[inline]
    fn written_range(&self, position: usize, id: usize) -> Result<Option<Write>> {
        let place = self.places[id].get();
        match place.buffer {
            _ if place.capacity == 0 => Ok(None),
            Buffer::Arena(arena) => {
                let end = self.arena_end(position, arena, &place, place.capacity)?;
                let (start, lent) = (place.offset, Cell::new(false));
                Ok(Some(Write { arena, start, end, position, lent }))
            }
            Buffer::Constant(_) => Err(inaccessible(position, "is a constant, but is written")),
            Buffer::None => Err(inaccessible(position, "has no storage")),
        }
    }

    /// The end of `len` bytes at `place`, once they are known to be aligned and inside the arena.
    #[inline]
    pub(super) fn arena_end(
        &self,
        position: usize,
        arena: usize,
        place: &Place,
        len: usize,
    ) -> Result<usize> {
        if place.offset & (place.element_size - 1) != 0 {
            return Err(inaccessible(position, "is not aligned for its type"));
        }
        let end = place.offset.checked_add(len).zip(self.arenas.get(arena));
        end.and_then(|(end, arena)| (end <= arena.size()).then_some(end))
            .ok_or_else(|| inaccessible(position, "lies outside its arena"))
    }
}
