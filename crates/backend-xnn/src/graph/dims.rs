//! A short list of sizes, held inline.

use std::fmt;
use std::ops::{Deref, DerefMut};

/// The most dimensions that an XNNPACK value has.
pub(crate) const MAX_RANK: usize = 6;

/// One number for each dimension. Plans hold many, so this is a third the size of a `Shape`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Dims {
    /// Zero past the rank.
    sizes: [usize; MAX_RANK],
    rank: u8,
}

impl Dims {
    /// Returns `None` for more than [`MAX_RANK`] sizes.
    pub(crate) fn new(sizes: &[usize]) -> Option<Self> {
        (sizes.len() <= MAX_RANK).then(|| Self::from_fn(sizes.len(), |axis| sizes[axis]))
    }

    /// Panics if `rank` is above [`MAX_RANK`].
    pub(crate) fn from_fn(rank: usize, mut size: impl FnMut(usize) -> usize) -> Self {
        let mut dims = Self { sizes: [0; MAX_RANK], rank: rank as u8 };
        dims.iter_mut().enumerate().for_each(|(axis, slot)| *slot = size(axis));
        dims
    }

    /// The number of elements. Saturates.
    pub(crate) fn numel(&self) -> usize {
        self.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// The product of the sizes other than zero, which bounds every stride. Saturates.
    pub(crate) fn extent(&self) -> usize {
        self.iter().fold(1, |product, &size| product.saturating_mul(size.max(1)))
    }

    /// The size of the last dimension, or 1 if there is none.
    pub(crate) fn width(&self) -> usize {
        self.last().copied().unwrap_or(1)
    }

    /// The number of rows of [`width`](Self::width) elements.
    pub(crate) fn rows(&self) -> usize {
        self.iter().rev().skip(1).product()
    }

    /// The size at `axis` when these are aligned with the last of `rank` dimensions.
    pub(crate) fn aligned(&self, rank: usize, axis: usize) -> usize {
        (axis + self.len()).checked_sub(rank).map_or(1, |axis| self[axis])
    }

    /// Entry `i` of the result is entry `permutation[i]` of this.
    pub(crate) fn permuted(&self, permutation: &Self) -> Self {
        Self::from_fn(permutation.len(), |axis| self[permutation[axis]])
    }

    /// The permutation that undoes this one.
    pub(crate) fn inverse(&self) -> Self {
        let mut inverse = *self;
        self.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        inverse
    }

    /// The strides of a row-major tensor of these sizes.
    pub(crate) fn dense_strides(&self) -> Self {
        let (mut strides, mut stride) = (*self, 1);
        for slot in strides.iter_mut().rev() {
            stride *= std::mem::replace(slot, stride);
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
