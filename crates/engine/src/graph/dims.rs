//! A short list of sizes, held inline.

use std::fmt;
use std::ops::{Deref, DerefMut};

use unladen_tensor::Layout;

/// The most dimensions that a value has.
pub const MAX_RANK: usize = 6;
/// Leaves room to scale any element count to bytes, and to add a few, without overflow.
const MAX_ELEMENTS: usize = usize::MAX / 64;

/// A tensor's sizes in memory order, unless it is too large for a graph.
pub fn stored_dims(layout: &Layout) -> Option<Dims> {
    let dims = match layout.dim_order().is_identity() {
        true => Dims::new(layout.shape()),
        false => Dims::new(&layout.stored_shape()),
    };
    dims.filter(Dims::suits_a_graph)
}

/// One number for each dimension. Plans hold many, so this is a third the size of a `Shape`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Dims {
    /// Zero past the rank.
    sizes: [usize; MAX_RANK],
    rank: u8,
}

impl Dims {
    /// Returns `None` for more than [`MAX_RANK`] sizes.
    pub fn new(sizes: &[usize]) -> Option<Self> {
        (sizes.len() <= MAX_RANK).then(|| Self::from_fn(sizes.len(), |axis| sizes[axis]))
    }

    /// Panics if `rank` is above [`MAX_RANK`].
    pub fn from_fn(rank: usize, mut size: impl FnMut(usize) -> usize) -> Self {
        let mut dims = Self { sizes: [0; MAX_RANK], rank: rank as u8 };
        for axis in 0..rank {
            dims.sizes[axis] = size(axis);
        }
        dims
    }

    /// The number of elements. Saturates.
    pub fn numel(&self) -> usize {
        self.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// The product of the sizes other than zero, which bounds every stride. Saturates.
    pub fn extent(&self) -> usize {
        self.iter().fold(1, |product, &size| product.saturating_mul(size.max(1)))
    }

    /// Whether a value may be this large.
    pub fn suits_a_graph(&self) -> bool {
        self.extent() <= MAX_ELEMENTS
    }

    /// The size of the last dimension, or 1 if there is none.
    pub fn width(&self) -> usize {
        self.last().copied().unwrap_or(1)
    }

    /// The number of rows of [`width`](Self::width) elements.
    pub fn rows(&self) -> usize {
        self.iter().rev().skip(1).product()
    }

    /// The size at `axis` when these are aligned with the last of `rank` dimensions.
    pub fn aligned(&self, rank: usize, axis: usize) -> usize {
        (axis + self.len()).checked_sub(rank).map_or(1, |axis| self[axis])
    }

    /// The last `rank` sizes, after as many ones as that takes.
    pub fn with_rank(&self, rank: usize) -> Self {
        Self::from_fn(rank, |axis| self.aligned(rank, axis))
    }

    /// Entry `i` of the result is entry `permutation[i]` of this.
    pub fn permuted(&self, permutation: &Self) -> Self {
        Self::from_fn(permutation.len(), |axis| self[permutation[axis]])
    }

    /// The permutation that undoes this one.
    pub fn inverse(&self) -> Self {
        let mut inverse = *self;
        for (to, &from) in self.iter().enumerate() {
            inverse[from] = to;
        }
        inverse
    }

    /// The strides of a row-major tensor of these sizes.
    pub fn dense_strides(&self) -> Self {
        let mut strides = *self;
        let mut stride = 1;
        for axis in (0..self.len()).rev() {
            strides[axis] = stride;
            stride *= self[axis];
        }
        strides
    }
}

impl Deref for Dims {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.sizes[..usize::from(self.rank)]
    }
}

impl DerefMut for Dims {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.sizes[..usize::from(self.rank)]
    }
}

impl<const N: usize> From<[usize; N]> for Dims {
    fn from(sizes: [usize; N]) -> Self {
        const { assert!(N <= MAX_RANK) };
        Self::from_fn(N, |axis| sizes[axis])
    }
}

impl fmt::Debug for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}
