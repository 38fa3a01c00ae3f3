//! Conversions to and from the arrays of `ndarray`.
//!
//! They are trait implementations, so that those for a later `ndarray` can stand beside them.

use std::cmp::Reverse;

use ndarray::{Array, ArrayView, Dimension, IxDyn, ShapeBuilder};

use crate::{DimOrder, Element, Tensor, TensorError, TensorView};

/// Borrows a dense array, with its axes in any order.
///
/// ```
/// use ndarray::{ArrayView2, array};
/// use unladen_tensor::TensorView;
///
/// let matrix = array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
/// let transposed = TensorView::try_from(matrix.t())?;
/// assert_eq!(*transposed.shape(), [3, 2]);
/// assert_eq!(ArrayView2::<f32>::try_from(transposed)?, matrix.t());
/// # Ok::<(), unladen_tensor::TensorError>(())
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for TensorView<'a> {
    type Error = TensorError;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self, TensorError> {
        if let Some(values) = array.to_slice() {
            return Self::new(values, array.shape());
        }
        let mut axes = Vec::from_iter(0..array.ndim());
        axes.sort_by_key(|&axis| Reverse(array.strides()[axis]));
        let order = DimOrder::new(&Vec::from_iter(axes.iter().map(|&axis| axis as i64)))?;
        let values = array.clone().into_dyn().permuted_axes(axes).to_slice().ok_or_else(|| {
            TensorError::NotDense { shape: array.shape().into(), strides: array.strides().into() }
        })?;
        Self::new(values, array.shape())?.with_dim_order(order)
    }
}

/// Borrows a dense array, with its axes in any order.
impl<'a, T: Element, D: Dimension> TryFrom<&'a Array<T, D>> for TensorView<'a> {
    type Error = TensorError;

    fn try_from(array: &'a Array<T, D>) -> Result<Self, TensorError> {
        array.view().try_into()
    }
}

/// Takes over any array as a row-major tensor. It is copied only if it is stored otherwise.
impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for Tensor {
    type Error = TensorError;

    fn try_from(array: Array<T, D>) -> Result<Self, TensorError> {
        let (shape, len) = (array.shape().to_vec(), array.len());
        if !array.is_standard_layout() {
            return Self::new(array.iter().copied().collect(), shape);
        }
        // An array that was sliced in place still owns the elements around its own.
        let (mut values, start) = array.into_raw_vec_and_offset();
        values.drain(..start.unwrap_or(0));
        values.truncate(len);
        Self::new(values, shape)
    }
}

/// Borrows a tensor of type `T` and of the rank of `D`, in any dim order.
impl<'a, T: Element, D: Dimension> TryFrom<TensorView<'a>> for ArrayView<'a, T, D> {
    type Error = TensorError;

    fn try_from(tensor: TensorView<'a>) -> Result<Self, TensorError> {
        let (layout, values) = (tensor.layout(), tensor.as_stored::<T>()?);
        let shape = IxDyn(layout.shape());
        let array = match values {
            // An empty tensor's strides may reach past its end, which `ndarray` refuses.
            [] => ArrayView::from_shape(shape, values),
            _ => ArrayView::from_shape(shape.strides(IxDyn(&layout.strides())), values),
        };
        // A layout is dense and fits an `isize`, so only the rank can be wrong.
        array.and_then(ArrayView::into_dimensionality).map_err(|_| TensorError::WrongRank {
            expected: D::NDIM.unwrap_or(layout.rank()),
            found: layout.rank(),
        })
    }
}

/// Borrows a tensor of type `T` and of the rank of `D`, in any dim order.
impl<'a, T: Element, D: Dimension> TryFrom<&'a Tensor> for ArrayView<'a, T, D> {
    type Error = TensorError;

    fn try_from(tensor: &'a Tensor) -> Result<Self, TensorError> {
        tensor.view().try_into()
    }
}
