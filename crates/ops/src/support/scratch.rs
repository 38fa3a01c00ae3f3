//! Working memory, handed out piece by piece.
//!
//! Operators do not add up their needs beforehand. A piece that does not fit the context's scratch
//! is allocated for this call alone, and the scratch is then grown so that the next call fits.

use std::cell::Cell;

use unladen_backend_api::{Limit, Limits, Result};
use unladen_tensor::store::Arena;

/// A chain of the pieces that did not fit.
#[derive(Default)]
pub(super) struct Overflow(Option<Box<(Arena, Overflow)>>);

pub(super) struct Pieces<'a> {
    free: Cell<&'a mut [u8]>,
    /// The empty end of the chain.
    overflow: Cell<Option<&'a mut Overflow>>,
    /// The bytes that would hold every piece in use, and the most that this has been.
    total: Cell<usize>,
    peak: Cell<usize>,
    limits: &'a Limits,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(free: &'a mut [u8], overflow: &'a mut Overflow, limits: &'a Limits) -> Self {
        let (free, overflow) = (Cell::new(free), Cell::new(Some(overflow)));
        Self { free, overflow, total: Cell::new(0), peak: Cell::new(0), limits }
    }

    /// The bytes that would have held every piece so far.
    pub(super) fn peak(&self) -> usize {
        self.peak.get().max(self.total.get())
    }

    /// Lends what is free to `user`, which returns the peak of the pieces that it was given.
    /// `owner` is passed through, to prove that it outlives them.
    pub(super) fn lend<O>(
        &self,
        owner: &O,
        user: impl for<'p> FnOnce(&'p O, Pieces<'p>) -> Result<usize>,
    ) -> Result<()> {
        let (free, mut overflow) = (self.free.take(), Overflow::default());
        let pieces = Pieces::new(free, &mut overflow, self.limits);
        pieces.total.set(self.total.get());
        let peak = user(owner, pieces);
        self.free.set(free);
        self.peak.set(self.peak().max(peak?));
        Ok(())
    }

    /// `len` bytes with arbitrary contents, starting on a cache line.
    pub(super) fn take(&self, len: usize) -> Result<&'a mut [u8]> {
        let padded = len.checked_next_multiple_of(Arena::ALIGN).unwrap_or(usize::MAX);
        self.total.set(self.total.get().saturating_add(padded));
        let free = self.free.take();
        if padded > free.len() {
            self.free.set(free);
            return self.allocate(len);
        }
        let (piece, rest) = free.split_at_mut(padded);
        self.free.set(rest);
        Ok(&mut piece[..len])
    }

    #[cold]
    fn allocate(&self, len: usize) -> Result<&'a mut [u8]> {
        self.limits.check(Limit::ArenaBytes, self.total.get(), "bytes of scratch memory")?;
        let link = Box::new((Arena::new(len)?, Overflow::default()));
        let Some(end) = self.overflow.take() else { unreachable!("the end is always put back") };
        let (arena, next) = &mut **end.0.insert(link);
        self.overflow.set(Some(next));
        Ok(arena)
    }
}

/// Unlinks in a loop, since a file decides how long the chain is.
impl Drop for Overflow {
    fn drop(&mut self) {
        while let Some(mut link) = self.0.take() {
            self.0 = link.1.0.take();
        }
    }
}
