//! Where the tensors of a plan lie.

use unladen_tensor::store::{Lifetime, Placer};

use crate::graph::ConstantId;

pub(crate) struct Buffer {
    pub(crate) home: Home,
    pub(super) len: usize,
    /// The first and the last step that touch it.
    pub(super) first: usize,
    pub(super) last: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// Of the graph's inputs, followed by its outputs.
    Argument(usize),
    Constant(ConstantId),
    /// At this offset.
    Arena(usize),
}

/// Sets the offsets of the buffers in the arena, and returns its length.
pub(super) fn place(buffers: &mut [Buffer], placer: &mut Placer) -> usize {
    let is_in_arena = |buffer: &Buffer| matches!(buffer.home, Home::Arena(_));
    let lifetimes = buffers.iter().filter(|buffer| is_in_arena(buffer));
    let len = placer.place(lifetimes.map(|&Buffer { len, first, last, .. }| Lifetime {
        len,
        first,
        last,
    }));
    let in_arena = buffers.iter_mut().filter(|buffer| is_in_arena(buffer));
    for (buffer, &offset) in in_arena.zip(placer.offsets()) {
        buffer.home = Home::Arena(offset);
    }
    len
}
