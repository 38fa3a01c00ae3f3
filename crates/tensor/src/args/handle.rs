//! One tensor among the arguments: the only place where ranges become slices.

#![allow(unsafe_code)]

use std::cell::Ref;
use std::slice;

use super::{Frame, Result, Write, inaccessible, wrong};
use crate::store::{Buffer, Place, Slot};
use crate::{Layout, TensorError, TensorMut, TensorView};

pub(super) struct Handle<'a> {
    frame: Frame<'a>,
    position: usize,
    id: usize,
}

impl<'a> Handle<'a> {
    #[inline]
    pub(super) fn new(frame: Frame<'a>, position: usize, slot: Slot) -> Result<Self> {
        match slot {
            Slot::Tensor(id) => Ok(Self { frame, position, id }),
            other => Err(wrong(position, "a tensor", other)),
        }
    }

    /// Borrowed, since copying layouts is a large share of a small instruction's time.
    #[inline]
    pub(super) fn layout(&self) -> Ref<'a, Layout> {
        self.frame.store.layouts[self.id].borrow()
    }

    #[inline]
    pub(super) fn place(&self) -> Place {
        self.frame.store.places[self.id].get()
    }

    /// The first written range that ends after `offset` in `arena`.
    #[inline]
    fn write_after(&self, arena: usize, offset: usize) -> Option<&'a Write> {
        let writes = &self.frame.store.writes;
        let at = writes.partition_point(|write| (write.arena, write.end) <= (arena, offset));
        writes.get(at).filter(|write| write.arena == arena)
    }

    #[inline]
    pub(super) fn read(&self) -> Result<TensorView<'a>> {
        let bytes = self.bytes()?;
        Ok(TensorView { layout: *self.layout(), bytes })
    }

    pub(super) fn bytes(&self) -> Result<&'a [u8]> {
        let (place @ Place { buffer, offset, len, .. }, position) = (self.place(), self.position);
        match buffer {
            _ if len == 0 => Ok(bytemuck::cast_slice::<u128, u8>(&[])),
            Buffer::None => Err(inaccessible(position, "has no storage")),
            Buffer::Constant(id) => self.frame.store.initial.constants[id]
                .get(..len)
                .ok_or_else(|| inaccessible(position, "is longer than its constant")),
            Buffer::Arena(arena) => {
                let memory = self.frame.locate(position, arena, &place, len)?;
                if self.write_after(arena, offset).is_some_and(|write| write.start < offset + len) {
                    return Err(inaccessible(position, "overlaps an output"));
                }
                // SAFETY: the range is inside the arena, and only ranges in `writes` can change
                // while the store and the loans are borrowed.
                Ok(unsafe { slice::from_raw_parts(memory.start.add(offset), len) })
            }
        }
    }

    #[inline]
    pub(super) fn write(&self, shape: &[usize]) -> Result<TensorMut<'a>> {
        let bytes = self.resized_bytes(shape)?;
        Ok(TensorMut { layout: *self.layout(), bytes })
    }

    /// Gives the tensor `shape`, and lends its bytes.
    pub(super) fn resized_bytes(&self, shape: &[usize]) -> Result<&'a mut [u8]> {
        if self.layout().shape().equals(shape) {
            return self.bytes_mut();
        }
        let layout = self.resized(shape)?;
        let bytes = self.lend(layout.byte_len())?;
        self.set_layout(&layout);
        Ok(bytes)
    }

    #[inline]
    pub(super) fn bytes_mut(&self) -> Result<&'a mut [u8]> {
        self.lend(self.place().len)
    }

    fn lend(&self, len: usize) -> Result<&'a mut [u8]> {
        let Place { buffer, offset, .. } = self.place();
        let undeclared =
            || inaccessible(self.position, "is not declared as an output of that size");
        match buffer {
            _ if len == 0 => Ok(bytemuck::cast_slice_mut::<u128, u8>(&mut [])),
            Buffer::Arena(arena) => {
                let write = self.write_after(arena, offset).filter(|write| {
                    (write.position, write.start) == (self.position, offset)
                        && len <= write.end - offset
                });
                if write.ok_or_else(undeclared)?.lent.replace(true) {
                    return Err(inaccessible(self.position, "is taken for writing twice"));
                }
                let start = self.frame.memory(arena).ok_or_else(undeclared)?.start;
                // SAFETY: the range is inside a written one, which is inside a writable arena,
                // overlaps nothing else that can be lent, and is lent for the first time.
                Ok(unsafe { slice::from_raw_parts_mut(start.add(offset), len) })
            }
            Buffer::None | Buffer::Constant(_) => Err(undeclared()),
        }
    }

    /// Gives the tensor `shape`, and the bytes of `source`.
    pub(super) fn view(&self, source: &Self, shape: &[usize]) -> Result<()> {
        let place = source.place();
        let check = |layout: &Layout| {
            let (expected, found) = (layout.dtype(), source.layout().dtype());
            if expected != found {
                return Err(TensorError::WrongType { expected, found });
            }
            layout.require_len(place.len)
        };
        if self.layout().shape().equals(shape) {
            check(&self.layout())?;
        } else {
            let layout = self.resized(shape)?;
            check(&layout)?;
            self.set_layout(&layout);
        }
        self.frame.store.places[self.id].set(Place { capacity: place.len, ..place });
        Ok(())
    }

    /// The layout with another shape, if the tensor may take it.
    fn resized(&self, shape: &[usize]) -> Result<Layout> {
        let declared = &self.frame.store.initial.layouts[self.id];
        if !self.frame.store.initial.dynamic[self.id] {
            let (shape, declared) = (shape.to_vec(), declared.shape().to_vec());
            return Err(TensorError::FixedShape { shape, declared });
        }
        let resized = declared.with_shape(shape).ok();
        resized.filter(|resized| resized.numel() <= declared.numel()).ok_or_else(|| {
            TensorError::PastBound { shape: shape.to_vec(), bound: declared.shape().to_vec() }
        })
    }

    fn set_layout(&self, layout: &Layout) {
        *self.frame.store.layouts[self.id].borrow_mut() = *layout;
        self.frame.store.places[self.id].set(Place { len: layout.byte_len(), ..self.place() });
        self.frame.store.note_change();
    }
}
