//! What a run of bytes means.

use std::fmt;

use crate::{DimOrder, ScalarType, Shape, TensorError};

/// A tensor's type, logical shape and dim order. Tensors are always dense.
///
/// No product of a layout's sizes and its element size overflows `isize`, even if it is empty.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: ScalarType,
    shape: Shape,
    dim_order: DimOrder,
    numel: usize,
}

impl Layout {
    /// A row-major layout.
    ///
    /// # Errors
    /// The rank is above [`MAX_RANK`](crate::MAX_RANK), or the length in bytes overflows.
    #[inline]
    pub fn new(dtype: ScalarType, shape: impl AsRef<[usize]>) -> Result<Self, TensorError> {
        Self::row_major(dtype, shape.as_ref())
    }

    fn row_major(dtype: ScalarType, sizes: &[usize]) -> Result<Self, TensorError> {
        let shape = Shape::new(sizes)?;
        let span = sizes.iter().fold(dtype.size(), |span, &size| span.saturating_mul(size.max(1)));
        if isize::try_from(span).is_err() {
            return Err(TensorError::TooLarge { dtype, shape: sizes.to_vec() });
        }
        Ok(Self { dtype, shape, dim_order: DimOrder::row_major(sizes.len()), numel: shape.numel() })
    }

    /// The same type and shape, stored in another order.
    #[inline]
    pub fn with_dim_order(self, dim_order: DimOrder) -> Result<Self, TensorError> {
        if dim_order.len() != self.rank() {
            let order = dim_order.iter().map(|&dim| dim.into()).collect();
            return Err(TensorError::InvalidDimOrder { order, rank: self.rank() });
        }
        Ok(Self { dim_order, ..self })
    }

    /// The same type and dim order with another shape of the same rank.
    pub(crate) fn with_shape(&self, shape: &[usize]) -> Result<Self, TensorError> {
        Self::row_major(self.dtype, shape)?.with_dim_order(self.dim_order)
    }

    /// The same type and shape, row-major.
    pub fn to_row_major(self) -> Self {
        Self { dim_order: DimOrder::row_major(self.rank()), ..self }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> ScalarType {
        self.dtype
    }

    /// The logical sizes, which the dim order does not change.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The order of the dimensions in memory.
    #[inline]
    pub fn dim_order(&self) -> DimOrder {
        self.dim_order
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.numel
    }

    /// The number of bytes.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.numel * self.dtype.size()
    }

    /// The distance in elements between neighbours along each logical dimension.
    #[inline]
    pub fn strides(&self) -> Shape {
        let (mut strides, mut stride) = (self.shape, 1);
        for dim in self.dim_order.iter().rev().map(|&dim| usize::from(dim)) {
            strides[dim] = stride;
            stride *= self.shape[dim].max(1);
        }
        strides
    }

    /// The sizes in the order in which they lie in memory.
    pub fn stored_shape(&self) -> Shape {
        let mut stored = self.shape;
        for (size, &dim) in stored.iter_mut().zip(self.dim_order.iter()) {
            *size = self.shape[usize::from(dim)];
        }
        stored
    }

    /// Whether the elements lie in logical order, as they do in any dim order that moves only
    /// dimensions of size one.
    #[inline]
    pub fn is_row_major(&self) -> bool {
        self.dim_order.is_identity() || self.numel == 0 || self.long_dims().is_sorted()
    }

    /// Whether both have one shape and keep its elements in the same order, whatever their types.
    pub fn is_stored_like(&self, other: &Self) -> bool {
        self.shape == other.shape
            && (self.dim_order == other.dim_order
                || self.numel == 0
                || self.long_dims().eq(other.long_dims()))
    }

    fn long_dims(&self) -> impl Iterator<Item = &u8> {
        self.dim_order.iter().filter(|&&dim| self.shape[usize::from(dim)] != 1)
    }

    #[inline]
    pub(crate) fn require_len(&self, found: usize) -> Result<(), TensorError> {
        let expected = self.byte_len();
        if found != expected {
            return Err(TensorError::WrongLength { layout: self.to_string(), expected, found });
        }
        Ok(())
    }
}

/// Such as `f32[1, 3, 8, 8]`, followed by the dim order unless that is the identity.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)?;
        if !self.dim_order.is_identity() {
            write!(f, " in dim order {:?}", self.dim_order)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
