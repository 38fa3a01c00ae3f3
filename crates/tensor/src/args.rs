//! Checked access to one instruction's arguments: the only place where ranges become slices.
//!
//! [`Store::args`] records the ranges that the instruction writes, and proves them writable and
//! disjoint. After that each is lent out at most once, and nothing that overlaps one can be read.
//! The store stays borrowed exclusively for as long as any of those slices lives.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::slice;

use crate::store::{Argument, Buffer, Place, Slot, Store, TensorSlot};
use crate::{Layout, Scalar, TensorError, TensorMut, TensorView};

type Result<T> = std::result::Result<T, TensorError>;

/// What an instruction does to an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Reads it.
    Read,
    /// Writes a tensor, or each tensor of a list, without reading what an earlier call left there.
    Write,
    /// Reads and writes a tensor in place.
    Update,
    /// Replaces it with a number.
    Assign,
    /// Points a tensor at the bytes of the first argument.
    View,
}

impl Access {
    /// Whether the argument's bytes change.
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Update)
    }
}

/// A non-empty range inside an arena.
pub(crate) struct Write {
    arena: usize,
    start: usize,
    end: usize,
    position: usize,
    lent: Cell<bool>,
}

fn inaccessible(position: usize, problem: &'static str) -> TensorError {
    TensorError::Inaccessible { position, problem }
}

fn wrong(position: usize, expected: &'static str, found: Slot) -> TensorError {
    TensorError::WrongArgument { position, expected, found: found.describe() }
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
    fn slot(&self, position: usize, value: usize) -> Result<Slot> {
        self.slots.get(value).map(Cell::get).ok_or_else(|| inaccessible(position, "names no value"))
    }

    fn written_range(&self, position: usize, id: usize) -> Result<Option<Write>> {
        let TensorSlot { layout, place, .. } = self.tensors[id].get();
        match place.buffer {
            _ if place.capacity == 0 => Ok(None),
            Buffer::Arena(arena) => {
                let end = self.arena_end(position, arena, &layout, place.offset, place.capacity)?;
                Ok(Some(Write {
                    arena,
                    start: place.offset,
                    end,
                    position,
                    lent: Cell::new(false),
                }))
            }
            Buffer::Constant(_) => Err(inaccessible(position, "is a constant, but is written")),
            Buffer::None => Err(inaccessible(position, "has no storage")),
        }
    }

    /// The end of a range, once it is known to be inside the arena and aligned for `layout`.
    #[inline]
    fn arena_end(
        &self,
        position: usize,
        arena: usize,
        layout: &Layout,
        start: usize,
        len: usize,
    ) -> Result<usize> {
        if start & (layout.dtype().size() - 1) != 0 {
            return Err(inaccessible(position, "is not aligned for its type"));
        }
        let end = start.checked_add(len).zip(self.arenas.get(arena));
        end.and_then(|(end, arena)| (end <= arena.size()).then_some(end))
            .ok_or_else(|| inaccessible(position, "lies outside its arena"))
    }
}

/// The arguments of one operator or delegate call, by position.
///
/// Every tensor is aligned for its type. Results live as long as the call, so inputs and outputs
/// can be held together.
pub struct Args<'a> {
    store: &'a Store,
    arguments: &'a [Argument],
}

impl<'a> Args<'a> {
    /// The number of arguments.
    pub fn len(&self) -> usize {
        self.arguments.len()
    }

    /// Whether there are no arguments.
    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty()
    }

    #[inline]
    fn slot(&self, position: usize) -> Result<Slot> {
        let argument = self.arguments.get(position);
        self.store
            .slot(position, argument.ok_or_else(|| inaccessible(position, "is missing"))?.value)
    }

    /// Whether the argument is an omitted optional.
    #[inline]
    pub fn is_none(&self, position: usize) -> bool {
        matches!(self.slot(position), Ok(Slot::None))
    }

    /// Whether the argument is a tensor.
    #[inline]
    pub fn is_tensor(&self, position: usize) -> bool {
        matches!(self.slot(position), Ok(Slot::Tensor(_)))
    }

    /// Reads an argument that may be omitted, as in `args.optional(2, Args::int)`.
    #[inline]
    pub fn optional<T>(
        &self,
        position: usize,
        read: impl FnOnce(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.is_none(position) { Ok(None) } else { read(self, position).map(Some) }
    }

    /// A number of any kind.
    #[inline]
    pub fn scalar(&self, position: usize) -> Result<Scalar> {
        match self.slot(position)? {
            Slot::Scalar(scalar) => Ok(scalar),
            other => Err(wrong(position, "a number", other)),
        }
    }

    /// An integer.
    #[inline]
    pub fn int(&self, position: usize) -> Result<i64> {
        match self.slot(position)? {
            Slot::Scalar(Scalar::Int(value)) => Ok(value),
            other => Err(wrong(position, "an int", other)),
        }
    }

    /// A number of any kind, as a float.
    pub fn double(&self, position: usize) -> Result<f64> {
        self.scalar(position).map(Scalar::to_f64)
    }

    /// A number of any kind, as a truth value.
    pub fn bool(&self, position: usize) -> Result<bool> {
        self.scalar(position).map(Scalar::to_bool)
    }

    /// A string.
    pub fn text(&self, position: usize) -> Result<&'a str> {
        match self.slot(position)? {
            Slot::Text(id) => Ok(&self.store.initial.texts[id]),
            other => Err(wrong(position, "a string", other)),
        }
    }

    /// A list of integers.
    pub fn ints(&self, position: usize) -> Result<&'a [i64]> {
        match self.slot(position)? {
            Slot::Ints(span) => Ok(&self.store.ints[span.range()]),
            other => Err(wrong(position, "a list of ints", other)),
        }
    }

    /// A list of floats.
    pub fn doubles(&self, position: usize) -> Result<&'a [f64]> {
        match self.slot(position)? {
            Slot::Doubles(span) => Ok(&self.store.initial.doubles[span.range()]),
            other => Err(wrong(position, "a list of floats", other)),
        }
    }

    /// A list of truth values.
    pub fn bools(&self, position: usize) -> Result<&'a [bool]> {
        match self.slot(position)? {
            Slot::Bools(span) => Ok(&self.store.initial.bools[span.range()]),
            other => Err(wrong(position, "a list of bools", other)),
        }
    }

    /// A list of tensors, or of optional ones.
    pub fn tensors(&self, position: usize) -> Result<TensorList<'a>> {
        match self.slot(position)? {
            Slot::Tensors(span) => {
                let items = &self.store.initial.tensor_items[span.range()];
                Ok(TensorList { store: self.store, position, items })
            }
            other => Err(wrong(position, "a list of tensors", other)),
        }
    }

    #[inline]
    fn handle(&self, position: usize) -> Result<Handle<'a>> {
        Handle::new(self.store, position, self.slot(position)?)
    }

    /// The current layout of any tensor, an output included.
    #[inline]
    pub fn layout(&self, position: usize) -> Result<Layout> {
        Ok(self.handle(position)?.slot().layout)
    }

    /// A tensor to read. Fails if it overlaps one that this call writes.
    #[inline]
    pub fn tensor(&self, position: usize) -> Result<TensorView<'a>> {
        self.handle(position)?.read()
    }

    /// Gives an output its shape, and lends it. Its old bytes stay. Each can be taken once.
    #[inline]
    pub fn output(&self, position: usize, shape: &[usize]) -> Result<TensorMut<'a>> {
        self.handle(position)?.write(shape)
    }

    /// Lends a written tensor with the shape that it has. Each can be taken once.
    pub fn in_place(&self, position: usize) -> Result<TensorMut<'a>> {
        self.output(position, self.layout(position)?.shape())
    }

    /// Whether two arguments are tensors with the same layout on the same bytes.
    pub fn is_same_tensor(&self, first: usize, second: usize) -> bool {
        let identity = |position| {
            let TensorSlot { layout, place, .. } = self.handle(position).ok()?.slot();
            Some((layout, place.buffer, place.offset))
        };
        identity(first).is_some_and(|first| Some(first) == identity(second))
    }

    /// Replaces an argument declared as [`Access::Assign`] with a number.
    pub fn assign(&self, position: usize, value: impl Into<Scalar>) -> Result<()> {
        self.store.slots[self.declared(position, Access::Assign)?].set(Slot::Scalar(value.into()));
        Ok(())
    }

    /// Gives an argument declared as [`Access::View`] its shape, and the first argument's bytes.
    pub fn view(&self, position: usize, shape: &[usize]) -> Result<()> {
        self.declared(position, Access::View)?;
        let (source, target) = (self.handle(0)?.slot(), self.handle(position)?);
        let layout = target.resized(shape)?;
        if layout.dtype() != source.layout.dtype() {
            let (expected, found) = (layout.dtype(), source.layout.dtype());
            return Err(TensorError::WrongType { expected, found });
        }
        layout.require_len(source.layout.byte_len())?;
        let place = Place { capacity: layout.byte_len(), ..source.place };
        target.cell().set(TensorSlot { layout, place, ..target.slot() });
        Ok(())
    }

    fn declared(&self, position: usize, access: Access) -> Result<usize> {
        let argument = self.arguments.get(position).filter(|argument| argument.access == access);
        Ok(argument.ok_or_else(|| inaccessible(position, "is not declared as a result"))?.value)
    }
}

/// An argument that is a list of tensors.
#[derive(Clone, Copy)]
pub struct TensorList<'a> {
    store: &'a Store,
    position: usize,
    items: &'a [Option<usize>],
}

impl<'a> TensorList<'a> {
    /// The number of items.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    fn slot(&self, index: usize) -> Result<Slot> {
        let item = self.items.get(index).ok_or_else(|| inaccessible(self.position, "is too short"));
        item?.map_or(Ok(Slot::None), |value| self.store.slot(self.position, value))
    }

    fn handle(&self, index: usize) -> Result<Handle<'a>> {
        Handle::new(self.store, self.position, self.slot(index)?)
    }

    /// See [`Args::layout`].
    pub fn layout(&self, index: usize) -> Result<Layout> {
        Ok(self.handle(index)?.slot().layout)
    }

    /// See [`Args::tensor`].
    pub fn tensor(&self, index: usize) -> Result<TensorView<'a>> {
        self.handle(index)?.read()
    }

    /// An item that may be omitted.
    pub fn optional(&self, index: usize) -> Result<Option<TensorView<'a>>> {
        match self.slot(index)? {
            Slot::None => Ok(None),
            _ => self.tensor(index).map(Some),
        }
    }

    /// See [`Args::output`].
    pub fn output(&self, index: usize, shape: &[usize]) -> Result<TensorMut<'a>> {
        self.handle(index)?.write(shape)
    }
}

/// One tensor among the arguments.
struct Handle<'a> {
    store: &'a Store,
    position: usize,
    id: usize,
}

impl<'a> Handle<'a> {
    #[inline]
    fn new(store: &'a Store, position: usize, slot: Slot) -> Result<Self> {
        match slot {
            Slot::Tensor(id) => Ok(Self { store, position, id }),
            other => Err(wrong(position, "a tensor", other)),
        }
    }

    #[inline]
    fn cell(&self) -> &'a Cell<TensorSlot> {
        &self.store.tensors[self.id]
    }

    #[inline]
    fn slot(&self) -> TensorSlot {
        self.cell().get()
    }

    /// The first written range that ends after `offset` in `arena`.
    fn write_after(&self, arena: usize, offset: usize) -> Option<&'a Write> {
        let writes = &self.store.writes;
        let at = writes.partition_point(|write| (write.arena, write.end) <= (arena, offset));
        writes.get(at).filter(|write| write.arena == arena)
    }

    fn read(&self) -> Result<TensorView<'a>> {
        let TensorSlot { layout, place: Place { buffer, offset, .. }, .. } = self.slot();
        let (len, position) = (layout.byte_len(), self.position);
        let bytes = match buffer {
            _ if len == 0 => bytemuck::cast_slice::<u128, u8>(&[]),
            Buffer::None => return Err(inaccessible(position, "has no storage")),
            Buffer::Constant(id) => self.store.initial.constants[id]
                .get(..len)
                .ok_or_else(|| inaccessible(position, "is longer than its constant"))?,
            Buffer::Arena(arena) => {
                let end = self.store.arena_end(position, arena, &layout, offset, len)?;
                if self.write_after(arena, offset).is_some_and(|write| write.start < end) {
                    return Err(inaccessible(position, "overlaps an output"));
                }
                // SAFETY: the range is inside the arena, and only ranges in `writes` can change
                // while the store is borrowed.
                unsafe { slice::from_raw_parts(self.store.arenas[arena].start().add(offset), len) }
            }
        };
        Ok(TensorView { layout, bytes })
    }

    /// The layout with `shape`, if the tensor may take it.
    fn resized(&self, shape: &[usize]) -> Result<Layout> {
        let TensorSlot { layout, dynamic, .. } = self.slot();
        if **layout.shape() == *shape {
            return Ok(layout);
        }
        let declared = &self.store.initial.tensors[self.id].layout;
        if !dynamic {
            let (shape, declared) = (shape.to_vec(), declared.shape().to_vec());
            return Err(TensorError::FixedShape { shape, declared });
        }
        let resized = layout.with_shape(shape).ok();
        resized.filter(|resized| resized.numel() <= declared.numel()).ok_or_else(|| {
            TensorError::PastBound { shape: shape.to_vec(), bound: declared.shape().to_vec() }
        })
    }

    fn write(&self, shape: &[usize]) -> Result<TensorMut<'a>> {
        let (slot, layout) = (self.slot(), self.resized(shape)?);
        let (len, offset) = (layout.byte_len(), slot.place.offset);
        let bytes = match slot.place.buffer {
            _ if len == 0 => bytemuck::cast_slice_mut::<u128, u8>(&mut []),
            Buffer::Arena(arena) => {
                let write = self.write_after(arena, offset).filter(|write| {
                    (write.position, write.start) == (self.position, offset)
                        && len <= write.end - offset
                });
                let write = write.ok_or_else(|| self.undeclared())?;
                if write.lent.replace(true) {
                    return Err(inaccessible(self.position, "is taken for writing twice"));
                }
                // SAFETY: the range is inside a written one, which is inside the arena, overlaps
                // nothing else that can be lent, and is lent for the first time.
                unsafe {
                    slice::from_raw_parts_mut(self.store.arenas[arena].start().add(offset), len)
                }
            }
            Buffer::None | Buffer::Constant(_) => return Err(self.undeclared()),
        };
        self.cell().set(TensorSlot { layout, ..slot });
        Ok(TensorMut { layout, bytes })
    }

    fn undeclared(&self) -> TensorError {
        inaccessible(self.position, "is not declared as an output of that size")
    }
}
