//! Walks the leading dimensions of strided inputs that broadcast to one shape.

use crate::graph::{Dims, MAX_RANK};
use crate::kernel::Input;

/// Where each of `N` inputs starts, in elements, at one position after another.
pub(super) struct Positions<const N: usize> {
    /// Innermost first.
    axes: [Axis<N>; MAX_RANK],
    starts: [usize; N],
}

#[derive(Clone, Copy)]
struct Axis<const N: usize> {
    len: usize,
    at: usize,
    strides: [usize; N],
}

impl<const N: usize> Positions<N> {
    /// Counts through all but the last `inner` of `dims`, which has no zero, from `index` on.
    pub(super) fn new(
        inputs: [&Input<'_>; N],
        dims: &Dims,
        inner: usize,
        mut index: usize,
    ) -> Self {
        let (mut axes, mut starts) = ([Axis { len: 1, at: 0, strides: [0; N] }; MAX_RANK], [0; N]);
        for (slot, axis) in axes.iter_mut().zip((0..dims.len() - inner).rev()) {
            let strides = inputs.map(|input| input.broadcast_stride(dims.len(), axis));
            *slot = Axis { len: dims[axis], at: index % dims[axis], strides };
            index /= dims[axis];
            starts.iter_mut().zip(strides).for_each(|(start, stride)| *start += slot.at * stride);
        }
        Self { axes, starts }
    }

    pub(super) fn starts(&self) -> [usize; N] {
        self.starts
    }
}

/// Starts again after the last position.
impl<const N: usize> Iterator for Positions<N> {
    type Item = [usize; N];

    #[inline]
    fn next(&mut self) -> Option<[usize; N]> {
        let current = self.starts;
        for Axis { len, at, strides } in &mut self.axes {
            let pairs = self.starts.iter_mut().zip(*strides);
            if *at + 1 < *len {
                *at += 1;
                pairs.for_each(|(start, stride)| *start += stride);
                break;
            }
            pairs.for_each(|(start, stride)| *start -= *at * stride);
            *at = 0;
        }
        Some(current)
    }
}
