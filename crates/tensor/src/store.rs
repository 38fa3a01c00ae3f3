//! A method's numbered values and the memory behind them, for the crates that run instructions.
//!
//! Tensors alias and a file can lie, so a tensor's storage is only a buffer and a byte range here.
//! [`Args`](crate::Args) turns those into slices.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use crate::arena::Arena;
pub use crate::args::Loans;
use crate::args::Write;
pub use crate::placer::{Lifetime, Placer};
use crate::{Access, Bytes, Layout, Scalar, TensorError};

/// One argument of an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    /// The value's number.
    pub value: usize,
    /// What the instruction does to it.
    pub access: Access,
}

/// Where a tensor starts out.
#[derive(Clone, Debug)]
pub enum Storage {
    /// Nowhere: it is empty, or will become a view.
    None,
    /// In an arena.
    #[allow(missing_docs)]
    Arena { arena: usize, offset: usize },
    /// In read-only bytes that are aligned for its type.
    Constant(Bytes),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    start: usize,
    end: usize,
}

impl Span {
    fn append<T>(table: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Self {
        let start = table.len();
        table.extend(items);
        Self { start, end: table.len() }
    }

    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Slot {
    None,
    Scalar(Scalar),
    /// An index into the tensors. A move copies this, so both slots then name one tensor.
    Tensor(usize),
    Text(usize),
    Ints(Span),
    Doubles(Span),
    Bools(Span),
    Tensors(Span),
}

impl Slot {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Scalar(Scalar::Bool(_)) => "a bool",
            Self::Scalar(Scalar::Int(_)) => "an int",
            Self::Scalar(Scalar::Double(_)) => "a float",
            Self::Tensor(_) => "a tensor",
            Self::Text(_) => "a string",
            Self::Ints(_) => "a list of ints",
            Self::Doubles(_) => "a list of floats",
            Self::Bools(_) => "a list of bools",
            Self::Tensors(_) => "a list of tensors",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Buffer {
    None,
    Arena(usize),
    Constant(usize),
}

/// Where a tensor lies. It is apart from the much larger layout, which most calls need not read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub(crate) buffer: Buffer,
    pub(crate) offset: usize,
    /// The bytes of its current layout, and those that it may grow to fill.
    pub(crate) len: usize,
    pub(crate) capacity: usize,
    pub(crate) element_size: usize,
}

/// One instruction's arguments, between two changes to any layout in their store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    store: u64,
    changes: u64,
    arguments: usize,
}

/// Values as they are before any call. Each `push` adds the one with the next number.
#[derive(Debug, Default)]
pub struct Values {
    pub(crate) slots: Vec<Slot>,
    /// These three have an item for each tensor.
    pub(crate) layouts: Vec<Layout>,
    pub(crate) places: Vec<Place>,
    pub(crate) dynamic: Vec<bool>,
    pub(crate) constants: Vec<Bytes>,
    pub(crate) texts: Vec<Box<str>>,
    /// The value numbers in lists of ints.
    pub(crate) int_items: Vec<usize>,
    /// The value numbers in lists of tensors.
    pub(crate) tensor_items: Vec<Option<usize>>,
    pub(crate) doubles: Vec<f64>,
    pub(crate) bools: Vec<bool>,
}

impl Values {
    /// Makes room for `values` values, of which `tensors` are tensors.
    pub fn with_capacity(values: usize, tensors: usize) -> Self {
        Self {
            slots: Vec::with_capacity(values),
            layouts: Vec::with_capacity(tensors),
            places: Vec::with_capacity(tensors),
            ..Self::default()
        }
    }

    fn push(&mut self, slot: Slot) -> usize {
        self.slots.push(slot);
        self.slots.len() - 1
    }

    /// Adds an omitted optional.
    pub fn push_none(&mut self) -> usize {
        self.push(Slot::None)
    }

    /// Adds a number.
    pub fn push_scalar(&mut self, scalar: Scalar) -> usize {
        self.push(Slot::Scalar(scalar))
    }

    /// Adds a string.
    pub fn push_text(&mut self, text: &str) -> usize {
        self.texts.push(text.into());
        self.push(Slot::Text(self.texts.len() - 1))
    }

    /// Adds a list of the ints with these value numbers.
    pub fn push_ints(&mut self, items: impl IntoIterator<Item = usize>) -> usize {
        let span = Span::append(&mut self.int_items, items);
        self.push(Slot::Ints(span))
    }

    /// Adds a list of floats.
    pub fn push_doubles(&mut self, items: impl IntoIterator<Item = f64>) -> usize {
        let span = Span::append(&mut self.doubles, items);
        self.push(Slot::Doubles(span))
    }

    /// Adds a list of bools.
    pub fn push_bools(&mut self, items: impl IntoIterator<Item = bool>) -> usize {
        let span = Span::append(&mut self.bools, items);
        self.push(Slot::Bools(span))
    }

    /// Adds a list of the tensors with these value numbers.
    pub fn push_tensors(&mut self, items: impl IntoIterator<Item = Option<usize>>) -> usize {
        let span = Span::append(&mut self.tensor_items, items);
        self.push(Slot::Tensors(span))
    }

    /// Adds a tensor. A dynamic one may take any shape of its rank that has no more elements.
    pub fn push_tensor(&mut self, layout: Layout, dynamic: bool, storage: Storage) -> usize {
        let (buffer, offset) = match storage {
            Storage::None => (Buffer::None, 0),
            Storage::Arena { arena, offset } => (Buffer::Arena(arena), offset),
            Storage::Constant(bytes) => {
                self.constants.push(bytes);
                (Buffer::Constant(self.constants.len() - 1), 0)
            }
        };
        let (len, element_size) = (layout.byte_len(), layout.dtype().size());
        self.places.push(Place { buffer, offset, len, capacity: len, element_size });
        self.layouts.push(layout);
        self.dynamic.push(dynamic);
        self.push(Slot::Tensor(self.places.len() - 1))
    }
}

/// The values of one instance of a method as they are now, with its arenas.
pub struct Store {
    pub(crate) initial: Arc<Values>,
    pub(crate) slots: Box<[Cell<Slot>]>,
    pub(crate) layouts: Box<[RefCell<Layout>]>,
    pub(crate) places: Box<[Cell<Place>]>,
    pub(crate) arenas: Box<[Arena]>,
    /// What `int_items` stood for when an instruction last took them.
    pub(crate) ints: Box<[i64]>,
    /// The ranges that the current instruction writes, sorted.
    pub(crate) writes: Vec<Write>,
    /// No other store has this number.
    id: u64,
    /// How often a value has come to have another layout.
    changes: Cell<u64>,
}

impl Store {
    /// Starts from `initial`, with these arenas.
    pub fn new(initial: Arc<Values>, arenas: Vec<Arena>) -> Self {
        static STORES: AtomicU64 = AtomicU64::new(0);
        Self {
            slots: initial.slots.iter().copied().map(Cell::new).collect(),
            layouts: initial.layouts.iter().copied().map(RefCell::new).collect(),
            places: initial.places.iter().copied().map(Cell::new).collect(),
            arenas: arenas.into(),
            ints: vec![0; initial.int_items.len()].into(),
            writes: Vec::new(),
            id: STORES.fetch_add(1, Ordering::Relaxed),
            changes: Cell::new(0),
            initial,
        }
    }

    /// Puts back every number, shape and alias. The bytes in the arenas stay.
    pub fn restore(&mut self) {
        self.slots.iter().zip(&self.initial.slots).for_each(|(slot, &first)| slot.set(first));
        self.places.iter().zip(&self.initial.places).for_each(|(place, &first)| place.set(first));
        for (layout, first) in self.layouts.iter_mut().zip(&self.initial.layouts) {
            *layout.get_mut() = *first;
        }
        self.note_change();
    }

    pub(crate) fn note_change(&self) {
        self.changes.set(self.changes.get() + 1);
    }

    #[inline]
    pub(crate) fn stamp(&self, arguments: &[Argument]) -> Stamp {
        Stamp { store: self.id, changes: self.changes.get(), arguments: arguments.as_ptr().addr() }
    }

    /// Makes value `to` another name for value `from`.
    pub fn alias(&mut self, from: usize, to: usize) -> Result<(), TensorError> {
        let slot = |position, value| {
            let missing = TensorError::Inaccessible { position, problem: "names no value" };
            self.slots.get::<usize>(value).ok_or(missing)
        };
        slot(1, to)?.set(slot(0, from)?.get());
        self.note_change();
        Ok(())
    }

    /// The arenas, to initialise or exchange.
    pub fn arenas_mut(&mut self) -> &mut [Arena] {
        &mut self.arenas
    }
}
