//! Checked access to one instruction's arguments.
//!
//! [`Store::args`](crate::store::Store::args) records the ranges that the instruction writes, and proves them writable and
//! disjoint. After that each is lent out at most once, and nothing that overlaps one can be read.
//! The store stays borrowed exclusively for as long as any of those slices lives.

mod handle;
mod loans;
mod writes;

use std::cell::Ref;
use std::fmt;

use handle::Handle;
use loans::Frame;
pub use loans::Loans;
pub(crate) use writes::Write;

use crate::store::{Argument, Place, Slot, Stamp};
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

fn inaccessible(position: usize, problem: &'static str) -> TensorError {
    TensorError::Inaccessible { position, problem }
}

fn wrong(position: usize, expected: &'static str, found: Slot) -> TensorError {
    TensorError::WrongArgument { position, expected, found: found.describe() }
}

/// The arguments of one operator or delegate call, by position.
///
/// Every tensor is aligned for its type. Results live as long as the call, so inputs and outputs
/// can be held together.
///
/// # Errors
/// A file chooses the arguments, so each accessor fails if there is none at that position, or if it
/// is another kind of value.
pub struct Args<'a> {
    frame: Frame<'a>,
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
        self.frame
            .store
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
            Slot::Text(id) => Ok(&self.frame.store.initial.texts[id]),
            other => Err(wrong(position, "a string", other)),
        }
    }

    /// A list of integers.
    pub fn ints(&self, position: usize) -> Result<&'a [i64]> {
        match self.slot(position)? {
            Slot::Ints(span) => Ok(&self.frame.store.ints[span.range()]),
            other => Err(wrong(position, "a list of ints", other)),
        }
    }

    /// A list of floats.
    pub fn doubles(&self, position: usize) -> Result<&'a [f64]> {
        match self.slot(position)? {
            Slot::Doubles(span) => Ok(&self.frame.store.initial.doubles[span.range()]),
            other => Err(wrong(position, "a list of floats", other)),
        }
    }

    /// A list of truth values.
    pub fn bools(&self, position: usize) -> Result<&'a [bool]> {
        match self.slot(position)? {
            Slot::Bools(span) => Ok(&self.frame.store.initial.bools[span.range()]),
            other => Err(wrong(position, "a list of bools", other)),
        }
    }

    /// A list of tensors, or of optional ones.
    pub fn tensors(&self, position: usize) -> Result<TensorList<'a>> {
        match self.slot(position)? {
            Slot::Tensors(span) => {
                let items = &self.frame.store.initial.tensor_items[span.range()];
                Ok(TensorList { frame: self.frame, position, items })
            }
            other => Err(wrong(position, "a list of tensors", other)),
        }
    }

    #[inline]
    fn handle(&self, position: usize) -> Result<Handle<'a>> {
        Handle::new(self.frame, position, self.slot(position)?)
    }

    /// The current layout of any tensor, an output included.
    #[inline]
    pub fn layout(&self, position: usize) -> Result<Layout> {
        Ok(*self.handle(position)?.layout())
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
        let handle = self.handle(position)?;
        let bytes = handle.bytes_mut()?;
        Ok(TensorMut { layout: *handle.layout(), bytes })
    }

    /// Whether two arguments are tensors with the same layout on the same bytes.
    pub fn is_same_tensor(&self, first: usize, second: usize) -> bool {
        let identity = |position| {
            let handle = self.handle(position).ok()?;
            let Place { buffer, offset, .. } = handle.place();
            Some((buffer, offset, *handle.layout()))
        };
        identity(first).is_some_and(|first| Some(first) == identity(second))
    }

    /// Replaces an argument declared as [`Access::Assign`] with a number.
    pub fn assign(&self, position: usize, value: impl Into<Scalar>) -> Result<()> {
        let slot = &self.frame.store.slots[self.declared(position, Access::Assign)?];
        if !matches!(slot.replace(Slot::Scalar(value.into())), Slot::Scalar(_)) {
            self.frame.store.note_change();
        }
        Ok(())
    }

    /// Gives an argument declared as [`Access::View`] its shape, and the first argument's bytes.
    pub fn view(&self, position: usize, shape: &[usize]) -> Result<()> {
        self.declared(position, Access::View)?;
        self.handle(position)?.view(&self.handle(0)?, shape)
    }

    fn declared(&self, position: usize, access: Access) -> Result<usize> {
        let argument = self.arguments.get(position).filter(|argument| argument.access == access);
        Ok(argument.ok_or_else(|| inaccessible(position, "is not declared as a result"))?.value)
    }
}

/// A tensor's layout and its bytes apart, for the stock operators and backends, to which a copy of
/// the layout would be a large share of a small instruction.
#[doc(hidden)]
impl<'a> Args<'a> {
    /// Equal stamps mean the same arguments with the same layouts.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        self.frame.store.stamp(self.arguments)
    }

    /// The borrow must end before that tensor is given another shape.
    #[inline]
    pub fn borrow_layout(&self, position: usize) -> Result<Ref<'a, Layout>> {
        Ok(self.handle(position)?.layout())
    }

    /// The bytes of [`tensor`](Self::tensor).
    #[inline]
    pub fn tensor_bytes(&self, position: usize) -> Result<&'a [u8]> {
        self.handle(position)?.bytes()
    }

    /// The bytes of [`output`](Self::output).
    #[inline]
    pub fn output_bytes(&self, position: usize, shape: &[usize]) -> Result<&'a mut [u8]> {
        self.handle(position)?.resized_bytes(shape)
    }

    /// The bytes of [`in_place`](Self::in_place).
    #[inline]
    pub fn in_place_bytes(&self, position: usize) -> Result<&'a mut [u8]> {
        self.handle(position)?.bytes_mut()
    }
}

/// Lists each tensor's layout, and what the other arguments are.
impl fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        for position in 0..self.len() {
            match self.layout(position) {
                Ok(layout) => list.entry(&layout),
                Err(_) => list.entry(&self.slot(position).map_or("missing", Slot::describe)),
            };
        }
        list.finish()
    }
}

/// An argument that is a list of tensors.
#[derive(Clone, Copy)]
pub struct TensorList<'a> {
    frame: Frame<'a>,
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
        item?.map_or(Ok(Slot::None), |value| self.frame.store.slot(self.position, value))
    }

    fn handle(&self, index: usize) -> Result<Handle<'a>> {
        Handle::new(self.frame, self.position, self.slot(index)?)
    }

    /// See [`Args::layout`].
    pub fn layout(&self, index: usize) -> Result<Layout> {
        Ok(*self.handle(index)?.layout())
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

impl fmt::Debug for TensorList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries((0..self.len()).map(|index| self.layout(index).ok())).finish()
    }
}
