//! Each thread's room for packing.
//!
//! It belongs to the thread, not to the model, so that it stays in that core's cache from one
//! product to the next, whichever model asks. It is too large for a small thread's stack.

use std::cell::Cell;

use crate::simd::MAX_LANES;

thread_local! {
    static IDLE: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// A loan of this thread's room, which is allocated on its first product.
pub(crate) struct Workspace(Vec<f32>);

impl Workspace {
    /// Floats of room. Only the pages in use become resident.
    pub(crate) const LEN: usize = 160 * 1024;

    pub(crate) fn borrow() -> Self {
        let idle = IDLE.try_with(Cell::take).unwrap_or_default();
        Self(if idle.is_empty() { vec![0.0; Self::LEN + MAX_LANES] } else { idle })
    }

    /// The room, which starts on a cache line and holds what was last put there.
    pub(crate) fn floats(&mut self) -> &mut [f32] {
        &mut aligned(&mut self.0)[..Self::LEN]
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // This fails only while the thread ends, and then the room is freed.
        let _ = IDLE.try_with(|idle| idle.set(std::mem::take(&mut self.0)));
    }
}

/// The floats that [`split`] needs. Saturates.
pub(crate) fn room_for<const N: usize>(lens: [usize; N]) -> usize {
    lens.into_iter().fold(0, |sum, len| sum.saturating_add(len).saturating_add(MAX_LANES))
}

/// Cuts buffers of these lengths from `room`. Each starts on a cache line.
pub(crate) fn split<const N: usize>(mut room: &mut [f32], lens: [usize; N]) -> [&mut [f32]; N] {
    lens.map(|len| {
        let (buffer, rest) = aligned(std::mem::take(&mut room)).split_at_mut(len);
        room = rest;
        buffer
    })
}

/// `floats` from its first cache line on, which skips fewer than [`MAX_LANES`].
fn aligned(floats: &mut [f32]) -> &mut [f32] {
    let skipped = floats.as_ptr().addr().wrapping_neg() / size_of::<f32>() % MAX_LANES;
    &mut floats[skipped..]
}
