//! Copies between strided views: transposes, slices, concatenation, padding and broadcasts.
//!
//! Data is plain bytes at any alignment, in elements of 1, 2, 4, 8 or 16 bytes.

mod block;
mod tile;
mod walk;

use unladen_threads::Threads;

pub use walk::MAX_RANK;
use walk::Walk;

/// Bytes, and the distance in elements between neighbours along each dimension.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a, D> {
    /// Starts at the view's first element.
    pub data: D,
    /// One stride for each dimension. A source stride of zero repeats an element.
    pub strides: &'a [usize],
}

/// Copies every element of `shape` from one view to the other.
///
/// # Panics
/// If a view reaches past its data, if the target's dimensions do not nest (each stride must
/// step over all that the smaller ones cover), or if the element size is not supported.
pub fn copy(
    threads: &Threads,
    element_size: usize,
    shape: &[usize],
    source: Strided<'_, &[u8]>,
    target: Strided<'_, &mut [u8]>,
) {
    if let Some(walk) = Walk::new(element_size, shape, source.strides, target.strides) {
        block::run(threads, &walk, source.data, target.data);
    }
}

/// Permutes a row-major tensor of `shape`: dimension `i` of the result is `permutation[i]`.
pub fn transpose(
    threads: &Threads,
    element_size: usize,
    shape: &[usize],
    permutation: &[usize],
    source: &[u8],
    target: &mut [u8],
) {
    let rank = shape.len();
    let dense = dense_strides(shape);
    let (mut permuted, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
    for (index, &axis) in permutation.iter().enumerate() {
        (permuted[index], strides[index]) = (shape[axis], dense[axis]);
    }
    let permuted = &permuted[..rank];
    let source = Strided { data: source, strides: &strides[..rank] };
    let target = Strided { data: target, strides: &dense_strides(permuted)[..rank] };
    copy(threads, element_size, permuted, source, target);
}

/// The strides of a row-major tensor, in the first `shape.len()` places.
pub fn dense_strides(shape: &[usize]) -> [usize; MAX_RANK] {
    let mut strides = [0; MAX_RANK];
    let mut stride = 1_usize;
    for (axis, &len) in shape.iter().enumerate().rev() {
        strides[axis] = stride;
        // Only an empty tensor can overflow, and its strides are never used.
        stride = stride.wrapping_mul(len);
    }
    strides
}

#[cfg(test)]
mod tests;
