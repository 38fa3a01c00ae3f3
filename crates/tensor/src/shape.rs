//! Sizes and dim orders, held inline so that changing one never allocates.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

use crate::TensorError;

/// The most dimensions that a tensor has, as in ExecuTorch.
pub const MAX_RANK: usize = 16;

/// One number for each dimension of a tensor: its sizes, or its strides.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    sizes: [usize; MAX_RANK],
    rank: u8,
}

impl Shape {
    /// The shape of a tensor with one element and no dimensions.
    pub const SCALAR: Self = Self { sizes: [0; MAX_RANK], rank: 0 };

    /// Fails on more than [`MAX_RANK`] sizes.
    #[inline]
    pub fn new(sizes: &[usize]) -> Result<Self, TensorError> {
        let mut shape = Self::SCALAR;
        let rank = sizes.len();
        shape
            .sizes
            .get_mut(..rank)
            .ok_or(TensorError::RankTooHigh { rank })?
            .copy_from_slice(sizes);
        shape.rank = rank as u8;
        Ok(shape)
    }

    /// Collects sizes of any integer type, refusing negative ones.
    pub fn from_sizes<T: Into<i128>>(
        sizes: impl IntoIterator<Item = T>,
    ) -> Result<Self, TensorError> {
        let (mut shape, mut sizes) = (Self::SCALAR, sizes.into_iter());
        for size in sizes.by_ref().take(MAX_RANK) {
            let size = size.into();
            shape.push(size.try_into().map_err(|_| TensorError::InvalidSize { size })?)?;
        }
        match sizes.count() {
            0 => Ok(shape),
            more => Err(TensorError::RankTooHigh { rank: MAX_RANK + more }),
        }
    }

    /// The product of the sizes, which saturates rather than overflows.
    #[inline]
    pub fn numel(&self) -> usize {
        self.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// Compares in line, since a call to the C library costs more than these few sizes do.
    #[inline]
    pub(crate) fn equals(&self, sizes: &[usize]) -> bool {
        self.len() == sizes.len() && self.iter().zip(sizes).all(|(own, other)| own == other)
    }

    /// Appends a dimension.
    #[inline]
    pub fn push(&mut self, size: usize) -> Result<(), TensorError> {
        let rank = self.len() + 1;
        *self.sizes.get_mut(rank - 1).ok_or(TensorError::RankTooHigh { rank })? = size;
        self.rank += 1;
        Ok(())
    }

    /// Adds a dimension before `dim`.
    ///
    /// # Panics
    /// If `dim` is above the rank.
    pub fn insert(&mut self, dim: usize, size: usize) -> Result<(), TensorError> {
        self.push(size)?;
        self[dim..].rotate_right(1);
        Ok(())
    }

    /// Takes out a dimension.
    ///
    /// # Panics
    /// If there is no such dimension.
    pub fn remove(&mut self, dim: usize) -> usize {
        let size = self[dim];
        self[dim..].rotate_left(1);
        self.rank -= 1;
        size
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.sizes[..usize::from(self.rank)]
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.sizes[..usize::from(self.rank)]
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    #[inline]
    fn from(sizes: [usize; N]) -> Self {
        const { assert!(N <= MAX_RANK) };
        let mut shape = Self { rank: N as u8, ..Self::SCALAR };
        shape.copy_from_slice(&sizes);
        shape
    }
}

impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        **self == *other
    }
}

impl Eq for Shape {}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The order in which a tensor's dimensions lie in memory, outermost first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DimOrder {
    /// Entries past the rank equal their index, so that orders compare as whole arrays.
    dims: [u8; MAX_RANK],
    rank: u8,
}

impl DimOrder {
    const IDENTITY: [u8; MAX_RANK] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

    /// An NCHW tensor stored as NHWC.
    pub const CHANNELS_LAST: Self = {
        let mut dims = Self::IDENTITY;
        (dims[1], dims[2], dims[3]) = (2, 3, 1);
        Self { dims, rank: 4 }
    };

    /// Fails unless `dims` is a permutation.
    pub fn new<T: Into<i64> + Copy>(dims: &[T]) -> Result<Self, TensorError> {
        let rank = dims.len();
        let mut order = Self::row_major(Shape::from_sizes(dims.iter().map(|_| 0))?.len());
        let mut seen = 0_u32;
        for (slot, dim) in order.dims.iter_mut().zip(dims.iter().map(|&dim| dim.into())) {
            if !(0..rank as i64).contains(&dim) || seen & (1 << dim) != 0 {
                let order = dims.iter().map(|&dim| dim.into()).collect();
                return Err(TensorError::InvalidDimOrder { order, rank });
            }
            seen |= 1 << dim;
            *slot = dim as u8;
        }
        Ok(order)
    }

    #[inline]
    pub(crate) const fn row_major(rank: usize) -> Self {
        Self { dims: Self::IDENTITY, rank: rank as u8 }
    }

    /// Whether this is `[0, 1, 2, ...]`.
    #[inline]
    pub fn is_identity(&self) -> bool {
        self.dims == Self::IDENTITY
    }
}

impl Deref for DimOrder {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.dims[..usize::from(self.rank)]
    }
}

impl fmt::Debug for DimOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}
