//! Storing a tensor in another dim order.

use unladen_tensor::{Bytes, Layout, TensorError, TensorMut, TensorView};

/// The tensor that `bytes` are in the layout `from`, in the layout `to`. It is copied only if its
/// elements have to move.
pub(crate) fn reorder(bytes: &Bytes, from: &Layout, to: &Layout) -> Result<Bytes, TensorError> {
    if from.is_stored_like(to) {
        return Ok(bytes.clone());
    }
    let (source, mut outcome) = (TensorView::from_bytes(*from, bytes)?, Ok(()));
    let copy = Bytes::build(to.byte_len(), |room| {
        outcome = TensorMut::from_bytes(*to, room).and_then(|mut copy| copy.copy_from(&source));
    });
    outcome.and(copy)
}

/// Whether two layouts differ in their dim order at most.
pub(crate) fn is_same_tensor(a: &Layout, b: &Layout) -> bool {
    a.to_row_major() == b.to_row_major()
}
