//! A tensor as a window on a buffer, so that most moves need no copy.

use std::cmp::Reverse;

use crate::graph::{Datatype, Dims};
use crate::kernel::Order;

/// An index into [`Plan::buffers`](super::Plan::buffers).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BufferId(pub(crate) usize);

#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub(crate) buffer: BufferId,
    /// In bytes, as is `len`.
    pub(crate) offset: usize,
    /// From the first element to the end of the last.
    pub(crate) len: usize,
    pub(crate) datatype: Datatype,
    pub(crate) dims: Dims,
    /// In elements.
    pub(crate) strides: Dims,
    /// Whether its one reader is the only one that the buffer has left, and so may overwrite it.
    pub(super) exclusive: bool,
}

impl View {
    /// All `len` bytes of a buffer, in row-major order.
    pub(super) fn whole(buffer: BufferId, len: usize, datatype: Datatype, dims: Dims) -> Self {
        let strides = dims.dense_strides();
        Self { buffer, offset: 0, len, datatype, dims, strides, exclusive: false }
    }

    pub(crate) fn element_size(&self) -> usize {
        self.datatype.storage().size()
    }

    /// The size and stride of each dimension that has more than one element, innermost first.
    fn long_axes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.dims.iter().copied().zip(self.strides.iter().copied()).rev().filter(|axis| axis.0 != 1)
    }

    /// Whether the elements lie in row-major order without gaps.
    pub(super) fn is_dense(&self) -> bool {
        let next = |expected, (size, stride)| (stride == expected).then_some(size * stride);
        self.len == 0 || self.long_axes().try_fold(1, next).is_some()
    }

    pub(super) fn is_in(&self, order: Order) -> bool {
        let lines = match order {
            Order::Dense => 0,
            Order::DenseRows => 1,
            Order::DenseRowsOrColumns => 2,
        };
        let inner = || self.dims.iter().zip(self.strides.iter()).rev().take(lines);
        let repeats = inner().any(|(&size, &stride)| size > 1 && stride == 0);
        self.is_dense() || !repeats && inner().any(|(_, &stride)| stride == 1)
    }

    /// The same elements, repeated along each axis where `dims` has more.
    pub(super) fn expanded(self, dims: Dims) -> Self {
        let mut view = self.with_rank(dims.len());
        for axis in 0..dims.len() {
            if view.dims[axis] != dims[axis] {
                view.strides[axis] = 0;
            }
        }
        let len = if dims.contains(&0) { 0 } else { view.len };
        Self { dims, len, ..view }
    }

    /// Undoes [`expanded`](Self::expanded), for a reader that broadcasts by itself.
    pub(super) fn unexpanded(mut self) -> Self {
        for axis in 0..self.dims.len() {
            if self.strides[axis] == 0 && self.len != 0 {
                self.dims[axis] = 1;
            }
        }
        self
    }

    /// Every `step`th element along `axis` from `start` on, `count` in all.
    pub(super) fn stepped(mut self, axis: usize, start: usize, count: usize, step: usize) -> Self {
        self.offset += start * self.strides[axis] * self.element_size();
        if count > 1 {
            self.strides[axis] *= step;
        }
        self.dims[axis] = count;
        self.sliced(&Dims::from_fn(self.dims.len(), |_| 0), self.dims)
    }

    /// The permutation that would make this dense, if it needs one and there is one.
    pub(super) fn storage_order(&self) -> Option<Dims> {
        if self.is_dense() {
            return None;
        }
        let mut order = Dims::from_fn(self.dims.len(), |axis| axis);
        order.sort_unstable_by_key(|&axis| {
            (self.dims[axis] != 1, Reverse(self.strides[axis]), axis)
        });
        self.transposed(&order).is_dense().then_some(order)
    }

    /// With leading dimensions of size one, up to `rank`.
    pub(super) fn with_rank(self, rank: usize) -> Self {
        Self { dims: self.dims.with_rank(rank), strides: self.strides.with_rank(rank), ..self }
    }

    pub(super) fn transposed(self, permutation: &Dims) -> Self {
        let (dims, strides) = (self.dims.permuted(permutation), self.strides.permuted(permutation));
        Self { dims, strides, ..self }
    }

    /// With the last two dimensions exchanged.
    pub(super) fn with_matrices_transposed(mut self) -> Self {
        let rank = self.dims.len();
        self.dims.swap(rank - 2, rank - 1);
        self.strides.swap(rank - 2, rank - 1);
        self
    }

    /// The box of `dims` that starts at `offsets`.
    pub(super) fn sliced(self, offsets: &Dims, dims: Dims) -> Self {
        if dims.contains(&0) {
            return Self { offset: 0, len: 0, dims, ..self };
        }
        let (mut first, mut span) = (0, 1);
        for (axis, stride) in self.strides.iter().enumerate() {
            first += offsets[axis] * stride;
            span += (dims[axis] - 1) * stride;
        }
        let size = self.element_size();
        Self { offset: self.offset + first * size, len: span * size, dims, ..self }
    }

    /// The same elements under `dims`, unless that merges dimensions whose strides do not follow on.
    pub(super) fn reshaped(self, dims: Dims) -> Option<Self> {
        let mut strides = dims.dense_strides();
        if !self.is_dense() {
            // A run of evenly spaced elements that is not yet shared out: its length and stride.
            let (mut run, mut step) = (1, 1);
            let mut axes = self.long_axes();
            for (&size, stride) in dims.iter().zip(strides.iter_mut()).rev() {
                while run % size != 0 {
                    match axes.next()? {
                        axis if run == 1 => (run, step) = axis,
                        (len, spacing) if spacing == run * step => run *= len,
                        _ => return None,
                    }
                }
                *stride = step;
                (run, step) = (run / size, step * size);
            }
        }
        Some(Self { dims, strides, ..self })
    }
}
