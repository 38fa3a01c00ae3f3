//! The caller's memory, which stands in for some arenas during one call.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::store::Store;

/// The bytes that an arena's number stands for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Memory {
    pub(super) start: *mut u8,
    pub(super) len: usize,
    pub(super) is_writable: bool,
}

/// What the caller lends in place of each arena, if anything.
#[derive(Debug, Default)]
pub struct Loans<'a> {
    by_arena: Vec<Option<Memory>>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: loans are borrows of bytes, which any thread may hold.
unsafe impl Send for Loans<'_> {}

impl<'a> Loans<'a> {
    /// Ends every loan, and keeps the allocation for the next call.
    pub fn end<'next>(mut self) -> Loans<'next> {
        self.by_arena.clear();
        Loans { by_arena: self.by_arena, borrow: PhantomData }
    }

    /// Has instructions read `bytes` in place of an arena.
    pub fn lend(&mut self, arena: usize, bytes: &'a [u8]) {
        let start = bytes.as_ptr().cast_mut();
        self.insert(arena, Memory { start, len: bytes.len(), is_writable: false });
    }

    /// Has instructions read and write `bytes` in place of an arena.
    pub fn lend_mut(&mut self, arena: usize, bytes: &'a mut [u8]) {
        let start = bytes.as_mut_ptr();
        self.insert(arena, Memory { start, len: bytes.len(), is_writable: true });
    }

    fn insert(&mut self, arena: usize, memory: Memory) {
        if self.by_arena.len() <= arena {
            self.by_arena.resize(arena + 1, None);
        }
        self.by_arena[arena] = Some(memory);
    }
}

/// A store with the loans of one call.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) store: &'a Store,
    loans: &'a [Option<Memory>],
}

impl<'a> Frame<'a> {
    pub(super) fn new(store: &'a Store, loans: Option<&'a Loans<'_>>) -> Self {
        Self { store, loans: loans.map_or(&[], |loans| &loans.by_arena) }
    }

    #[inline]
    pub(super) fn memory(&self, arena: usize) -> Option<Memory> {
        if let Some(&Some(lent)) = self.loans.get(arena) {
            return Some(lent);
        }
        let own = self.store.arenas.get(arena)?;
        Some(Memory { start: own.start(), len: own.size(), is_writable: true })
    }
}
