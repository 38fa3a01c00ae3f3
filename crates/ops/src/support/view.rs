//! Strided views of tensors, which slice, permute and broadcast without moving an element.

use std::cmp::Reverse;
use std::fmt;

use unladen_backend_api::Result;
use unladen_tensor::{Layout, ScalarType, Shape, TensorMut, TensorView};

use super::dims::{self, DimSet};
use super::{Element, ensure};

/// Bytes, and where in them each element of a tensor lies.
///
/// Every element is inside the bytes, which are aligned for the dtype. Methods keep that so, as
/// long as the dimensions and ranges that they are given have been checked against the shape.
#[derive(Clone, Copy)]
pub(crate) struct Strided<D> {
    pub(crate) dtype: ScalarType,
    shape: Shape,
    /// In elements, like the offset.
    strides: Shape,
    offset: usize,
    data: D,
    is_number: bool,
}

pub(crate) type View<'a> = Strided<&'a [u8]>;
pub(crate) type ViewMut<'a> = Strided<&'a mut [u8]>;

impl<D> Strided<D> {
    #[inline]
    pub(super) fn of(layout: &Layout, data: D) -> Self {
        let (dtype, shape, strides) = (layout.dtype(), *layout.shape(), layout.strides());
        Self { dtype, shape, strides, offset: 0, data, is_number: false }
    }

    /// A row-major view of `data`, which holds all the elements of `shape`.
    pub(crate) fn dense(dtype: ScalarType, shape: &Shape, data: D) -> Self {
        let strides = dims::row_major_strides(shape);
        Self { dtype, shape: *shape, strides, offset: 0, data, is_number: false }
    }

    /// The same elements, which have to be dense, in another shape.
    pub(crate) fn reshaped(self, shape: &Shape) -> Self {
        Self { offset: self.offset, ..Self::dense(self.dtype, shape, self.data) }
    }

    fn with_data<E>(&self, data: E) -> Strided<E> {
        let Self { dtype, shape, strides, offset, is_number, .. } = *self;
        Strided { dtype, shape, strides, offset, data, is_number }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    pub(crate) fn strides(&self) -> &Shape {
        &self.strides
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn numel(&self) -> usize {
        self.shape.numel()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether this stands for a Python number, which yields to tensors in type promotion.
    pub(crate) fn is_number(&self) -> bool {
        self.is_number
    }

    /// Whether the elements lie side by side in logical order.
    pub(crate) fn is_dense(&self) -> bool {
        let mut expected = 1;
        let dense = self.shape.iter().zip(self.strides.iter()).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == expected;
            expected = expected.saturating_mul(size);
            fits
        });
        dense || self.is_empty()
    }

    /// The sizes of a tensor that has to be of rank `N`.
    pub(crate) fn sizes<const N: usize>(&self, what: &str) -> Result<[usize; N]> {
        ensure!(self.rank() == N, "{what} should have {N} dimensions, but is {self}");
        Ok(std::array::from_fn(|dim| self.shape[dim]))
    }

    pub(crate) fn require_shape(&self, what: &str, shape: &[usize]) -> Result<()> {
        ensure!(*self.shape == *shape, "{what} should have shape {shape:?}, but is {self}");
        Ok(())
    }

    /// Keeps `len` positions of `dim` from `start` on.
    #[inline]
    pub(crate) fn narrowed(mut self, dim: usize, start: usize, len: usize) -> Self {
        if len > 0 {
            self.offset += start * self.strides[dim];
        }
        self.shape[dim] = len;
        self
    }

    /// Keeps every `step`th position of `dim`.
    #[inline]
    pub(crate) fn stepped(mut self, dim: usize, step: usize) -> Self {
        if step > 1 {
            self.shape[dim] = self.shape[dim].div_ceil(step);
            self.strides[dim] *= if self.shape[dim] > 1 { step } else { 1 };
        }
        self
    }

    /// Keeps one position of `dim`, and drops the dimension.
    #[inline]
    pub(crate) fn selected(mut self, dim: usize, index: usize) -> Self {
        self.shape.remove(dim);
        self.offset += index * self.strides.remove(dim);
        self
    }

    /// Adds a dimension before `dim`, whose neighbours lie `stride` elements apart.
    #[inline]
    pub(crate) fn with_dim(mut self, dim: usize, size: usize, stride: usize) -> Result<Self> {
        self.shape.insert(dim, size)?;
        self.strides.insert(dim, stride)?;
        Ok(self)
    }

    /// Gives a tensor of rank zero one dimension.
    pub(crate) fn at_least_1d(mut self) -> Self {
        if self.rank() == 0 {
            (self.shape, self.strides) = ([1].into(), [1].into());
        }
        self
    }

    /// Replaces `dim` with two dimensions of `sizes`, whose product is its size.
    pub(crate) fn unflattened(mut self, dim: usize, [outer, inner]: [usize; 2]) -> Result<Self> {
        self.shape[dim] = inner;
        let stride = self.strides[dim].saturating_mul(inner);
        self.with_dim(dim, outer, stride)
    }

    /// Takes the dimensions in `order`, which names each once.
    pub(crate) fn permuted(mut self, order: impl IntoIterator<Item = usize>) -> Self {
        let (shape, strides) = (self.shape, self.strides);
        for (dim, from) in order.into_iter().enumerate() {
            (self.shape[dim], self.strides[dim]) = (shape[from], strides[from]);
        }
        self
    }

    pub(crate) fn transposed(mut self, first: usize, second: usize) -> Self {
        self.shape.swap(first, second);
        self.strides.swap(first, second);
        self
    }

    /// Moves `dims` to the end. Both they and the others keep their order.
    pub(crate) fn with_last(self, dims: DimSet) -> Self {
        let rank = self.rank();
        self.permuted(dims.complement().iter(rank).chain(dims.iter(rank)))
    }

    /// The dimensions as they lie in memory, outermost first.
    pub(super) fn storage_order(&self) -> Shape {
        let mut order = self.shape;
        order.iter_mut().enumerate().for_each(|(index, dim)| *dim = index);
        order.sort_unstable_by_key(|&dim| Reverse(self.strides[dim]));
        order
    }

    /// Where the first element starts, and how many bytes all of them take.
    fn byte_range(&self) -> (usize, usize) {
        let size = self.dtype.size();
        if self.is_empty() { (0, 0) } else { (self.offset * size, self.numel() * size) }
    }
}

impl<'a> View<'a> {
    pub(super) fn number(dtype: ScalarType, data: &'a [u8]) -> Self {
        Self { is_number: true, ..Self::dense(dtype, &Shape::SCALAR, data) }
    }

    /// A row-major view of `values`, which has all the elements of `shape`.
    pub(crate) fn of_slice<T: Element>(values: &'a [T], shape: &Shape) -> Self {
        Self::dense(T::TYPE, shape, bytemuck::cast_slice(values))
    }

    /// Any view of the same bytes, which is refused if it reaches past them.
    pub(crate) fn restrided(self, shape: Shape, strides: Shape, offset: usize) -> Result<Self> {
        let available = self.data.len() / self.dtype.size();
        let reaches = shape.iter().zip(strides.iter());
        let last = reaches.fold(offset, |last, (size, &stride)| {
            last.saturating_add(size.saturating_sub(1).saturating_mul(stride))
        });
        ensure!(
            shape.len() == strides.len() && (shape.contains(&0) || last < available),
            "sizes {shape} with strides {strides} at offset {offset} do not fit {self}"
        );
        Ok(Self { shape, strides, offset, ..self })
    }

    /// Repeats the tensor along new dimensions and those of size one.
    pub(crate) fn expanded(&self, shape: &Shape) -> Result<Self> {
        let mut view = Self { shape: *shape, strides: *shape, ..*self };
        let mut own = self.shape.iter().zip(self.strides.iter()).rev();
        let fits = view.strides.iter_mut().rev().all(|slot| {
            let (&size, &stride) = own.next().unwrap_or((&1, &0));
            let fits = size == *slot || size == 1;
            *slot = if size == 1 { 0 } else { stride };
            fits
        });
        ensure!(fits && own.next().is_none(), "{self} does not broadcast to {shape}");
        Ok(view)
    }

    /// The bytes from the first element on.
    pub(crate) fn bytes(&self) -> &'a [u8] {
        &self.data[self.byte_range().0..]
    }

    /// The bytes of the elements, if they are dense.
    pub(crate) fn as_dense(&self) -> Option<&'a [u8]> {
        let (start, len) = self.is_dense().then(|| self.byte_range())?;
        Some(&self.data[start..][..len])
    }

    /// The elements, if they are dense and of type `T`.
    pub(crate) fn as_slice<T: Element>(&self) -> Option<&'a [T]> {
        self.as_dense().filter(|_| self.dtype == T::TYPE).map(bytemuck::cast_slice)
    }
}

impl<'a> ViewMut<'a> {
    /// A row-major view of `values`, which has all the elements of `shape`.
    pub(crate) fn of_slice<T: Element>(values: &'a mut [T], shape: &Shape) -> Self {
        Self::dense(T::TYPE, shape, bytemuck::cast_slice_mut(values))
    }

    pub(crate) fn view(&self) -> View<'_> {
        self.with_data(&*self.data)
    }

    pub(crate) fn reborrow(&mut self) -> ViewMut<'_> {
        self.with_data(()).with_data(&mut *self.data)
    }

    /// The bytes from the first element on.
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        let start = self.byte_range().0;
        &mut self.data[start..]
    }

    /// The bytes of the elements, which have to be dense.
    pub(crate) fn elements_mut(&mut self) -> &mut [u8] {
        let (start, len) = self.byte_range();
        &mut self.data[start..][..len]
    }

    /// The bytes of the elements, if they are dense.
    pub(crate) fn as_dense_mut(&mut self) -> Option<&mut [u8]> {
        self.is_dense().then(|| self.elements_mut())
    }

    /// The elements, if they are dense and of type `T`.
    pub(crate) fn as_slice_mut<T: Element>(&mut self) -> Option<&mut [T]> {
        let is_typed = self.dtype == T::TYPE;
        self.as_dense_mut().filter(|_| is_typed).map(bytemuck::cast_slice_mut)
    }
}

impl<'a> From<TensorView<'a>> for View<'a> {
    #[inline]
    fn from(tensor: TensorView<'a>) -> Self {
        Self::of(tensor.layout(), tensor.bytes())
    }
}

impl<'a> From<TensorMut<'a>> for ViewMut<'a> {
    #[inline]
    fn from(tensor: TensorMut<'a>) -> Self {
        let layout = *tensor.layout();
        Self::of(&layout, tensor.into_bytes())
    }
}

/// Such as `f32[2, 3]`.
impl<D> fmt::Display for Strided<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}
