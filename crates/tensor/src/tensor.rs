//! Owned, borrowed and writable tensors.

use std::fmt;

use crate::{Bytes, DimOrder, Element, Layout, MAX_RANK, ScalarType, Shape, TensorError};

/// A tensor that owns a handle to its bytes. Clones share them.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    layout: Layout,
    bytes: Bytes,
}

/// A tensor that borrows its bytes.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    pub(crate) layout: Layout,
    pub(crate) bytes: &'a [u8],
}

/// A tensor that may be written.
pub struct TensorMut<'a> {
    pub(crate) layout: Layout,
    pub(crate) bytes: &'a mut [u8],
}

macro_rules! describe {
    ($($tensor:ty),+) => {$(
        impl $tensor {
            /// The type, shape and dim order.
            #[inline]
            pub fn layout(&self) -> &Layout {
                &self.layout
            }

            /// The type of the elements.
            #[inline]
            pub fn dtype(&self) -> ScalarType {
                self.layout.dtype()
            }

            /// The logical sizes.
            #[inline]
            pub fn shape(&self) -> &Shape {
                self.layout.shape()
            }

            /// The number of elements.
            #[inline]
            pub fn numel(&self) -> usize {
                self.layout.numel()
            }
        }

        impl fmt::Debug for $tensor {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.layout.fmt(f)
            }
        }
    )+};
}

describe!(Tensor, TensorView<'_>, TensorMut<'_>);

impl Tensor {
    /// Takes over row-major `values`.
    ///
    /// # Errors
    /// [`TensorError::WrongLength`] unless `shape` has as many elements as there are values.
    pub fn new<T: Element>(
        values: Vec<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self, TensorError> {
        Self::from_bytes(Layout::new(T::TYPE, shape)?, Bytes::from_vec(values))
    }

    /// Shares `bytes`, which are copied only if they are misaligned for the layout's type.
    pub fn from_bytes(layout: Layout, bytes: Bytes) -> Result<Self, TensorError> {
        layout.require_len(bytes.len())?;
        Ok(Self { layout, bytes: bytes.aligned(layout.dtype().size())? })
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { layout: self.layout, bytes: &self.bytes }
    }

    /// The bytes as they are stored.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The elements in logical order; see [`TensorView::as_slice`].
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        self.view().as_slice()
    }
}

impl<'a> TensorView<'a> {
    /// Borrows row-major `values`.
    ///
    /// # Errors
    /// [`TensorError::WrongLength`] unless `shape` has as many elements as there are values.
    pub fn new<T: Element>(
        values: &'a [T],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self, TensorError> {
        Self::from_bytes(Layout::new(T::TYPE, shape)?, bytemuck::cast_slice(values))
    }

    /// Borrows row-major booleans.
    pub fn from_bools(values: &'a [bool], shape: impl AsRef<[usize]>) -> Result<Self, TensorError> {
        Self::from_bytes(Layout::new(ScalarType::Bool, shape)?, bytemuck::cast_slice(values))
    }

    /// Borrows bytes at any alignment.
    pub fn from_bytes(layout: Layout, bytes: &'a [u8]) -> Result<Self, TensorError> {
        layout.require_len(bytes.len())?;
        Ok(Self { layout, bytes })
    }

    /// Says that the bytes are stored in `dim_order`. Nothing moves.
    pub fn with_dim_order(self, dim_order: DimOrder) -> Result<Self, TensorError> {
        Ok(Self { layout: self.layout.with_dim_order(dim_order)?, ..self })
    }

    /// The bytes as they are stored.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements in logical order.
    ///
    /// # Errors
    /// [`TensorError::WrongType`] unless the tensor is of type `T`. [`TensorError::NotRowMajor`] or
    /// [`TensorError::Misaligned`] if it cannot be borrowed so; [`to_tensor`](Self::to_tensor)
    /// mends both.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T], TensorError> {
        require_row_major(&self.layout)?;
        self.as_stored()
    }

    /// The elements in the tensor's dim order. Fails unless the tensor is of type `T`.
    #[inline]
    pub fn as_stored<T: Element>(&self) -> Result<&'a [T], TensorError> {
        let dtype = require_type::<T>(&self.layout)?;
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::try_cast_slice(self.bytes).map_err(|_| TensorError::Misaligned { dtype })
    }

    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor, TensorError> {
        let layout = self.layout.to_row_major();
        let bytes = Bytes::build(layout.byte_len(), |bytes| reorder(self, &layout, bytes))?;
        Ok(Tensor { layout, bytes })
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl<'a> From<&TensorView<'a>> for TensorView<'a> {
    fn from(view: &TensorView<'a>) -> Self {
        *view
    }
}

impl<'a> TensorMut<'a> {
    /// Borrows bytes at any alignment.
    pub fn from_bytes(layout: Layout, bytes: &'a mut [u8]) -> Result<Self, TensorError> {
        layout.require_len(bytes.len())?;
        Ok(Self { layout, bytes })
    }

    /// Borrows the tensor for reading.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView { layout: self.layout, bytes: self.bytes }
    }

    /// The bytes as they are stored.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// The bytes as they are stored, for as long as the tensor could have lived.
    #[inline]
    pub fn into_bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    /// The elements in logical order. Fails unless the tensor is row-major and of type `T`.
    #[inline]
    pub fn as_slice_mut<T: Element>(&mut self) -> Result<&mut [T], TensorError> {
        require_row_major(&self.layout)?;
        self.as_stored_mut()
    }

    /// The elements in the tensor's dim order. Fails unless the tensor is of type `T`.
    #[inline]
    pub fn as_stored_mut<T: Element>(&mut self) -> Result<&mut [T], TensorError> {
        let dtype = require_type::<T>(&self.layout)?;
        if self.bytes.is_empty() {
            return Ok(&mut []);
        }
        bytemuck::try_cast_slice_mut(self.bytes).map_err(|_| TensorError::Misaligned { dtype })
    }

    /// Copies a tensor of the same type and shape, in any dim order.
    pub fn copy_from(&mut self, source: &TensorView<'_>) -> Result<(), TensorError> {
        if source.dtype() != self.dtype() {
            return Err(TensorError::WrongType { expected: self.dtype(), found: source.dtype() });
        }
        if source.shape() != self.shape() {
            let (shape, declared) = (source.shape().to_vec(), self.shape().to_vec());
            return Err(TensorError::FixedShape { shape, declared });
        }
        reorder(source, &self.layout, self.bytes);
        Ok(())
    }
}

#[inline]
fn require_type<T: Element>(layout: &Layout) -> Result<ScalarType, TensorError> {
    match layout.dtype() {
        found if found == T::TYPE || (found, T::TYPE) == (ScalarType::Bool, ScalarType::U8) => {
            Ok(found)
        }
        found => Err(TensorError::WrongType { expected: T::TYPE, found }),
    }
}

#[inline]
fn require_row_major(layout: &Layout) -> Result<(), TensorError> {
    if !layout.is_row_major() {
        return Err(TensorError::NotRowMajor { order: layout.dim_order() });
    }
    Ok(())
}

/// Copies `source` to `bytes`, which have its type and shape and the dim order of `layout`.
fn reorder(source: &TensorView<'_>, layout: &Layout, bytes: &mut [u8]) {
    if source.layout.is_stored_like(layout) {
        return bytes.copy_from_slice(source.bytes);
    }
    let (source_strides, mut strides) = (source.layout.strides(), *layout.shape());
    for (stride, &dim) in strides.iter_mut().zip(layout.dim_order().iter()) {
        *stride = source_strides[usize::from(dim)];
    }
    let gather = match layout.dtype().size() {
        1 => gather::<1>,
        2 => gather::<2>,
        4 => gather::<4>,
        8 => gather::<8>,
        _ => gather::<16>,
    };
    gather(source.bytes, &layout.stored_shape(), &strides, bytes);
}

/// Fills `target` in order with the `SIZE`-byte elements of `source` that lie `strides` apart.
fn gather<const SIZE: usize>(source: &[u8], sizes: &[usize], strides: &[usize], target: &mut [u8]) {
    let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
    let last = sizes.len() - 1;
    let (mut index, mut start) = ([0; MAX_RANK], 0);
    for row in target.chunks_exact_mut(sizes[last]) {
        let column = source[start..].iter().step_by(strides[last]);
        row.iter_mut().zip(column).for_each(|(to, from)| *to = *from);
        for dim in (0..last).rev() {
            index[dim] += 1;
            start += strides[dim];
            if index[dim] < sizes[dim] {
                break;
            }
            start -= strides[dim] * std::mem::take(&mut index[dim]);
        }
    }
}
