//! A Python value as a tensor. A dense array is borrowed, whatever the order of its dimensions.

use std::cmp::Reverse;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use unladen::{Bytes, DimOrder, Layout, ScalarType, TensorView};

use crate::dlpack::Foreign;
use crate::dtype::Dtype;
use crate::error::{Failure, Result};

pub(crate) struct Input<'py> {
    array: Foreign<'py>,
    layout: Layout,
    /// The elements in row-major order, if the array has gaps, repeats or runs backwards.
    copy: Option<Bytes>,
}

impl<'py> Input<'py> {
    /// `expected` is the type that numbers and lists become. `label` names the value in an error.
    pub(crate) fn new(
        value: &Bound<'py, PyAny>,
        expected: Option<ScalarType>,
        label: impl FnOnce() -> String,
    ) -> Result<Self> {
        let py = value.py();
        Self::convert(value, expected).map_err(|failure| {
            let cause = PyErr::from(failure);
            if !cause.is_instance_of::<PyException>(py) {
                return cause.into();
            }
            Failure::input(format!("cannot use {}: {}", label(), cause.value(py)))
        })
    }

    fn convert(value: &Bound<'py, PyAny>, expected: Option<ScalarType>) -> Result<Self> {
        let expected = expected.map(Dtype::of).transpose()?;
        let (array, actual) = borrow(value, expected)?;
        // A quantized type is given as its integers.
        let dtype = expected.filter(|it| it.name == actual.name).unwrap_or(actual);
        let layout = Layout::new(dtype.scalar, &array.layout().shape()[..])?;
        Ok(match dense_order(&array) {
            Some(order) => Self { layout: layout.with_dim_order(order)?, copy: None, array },
            None => Self { layout, copy: Some(gather(&array)?), array },
        })
    }

    pub(crate) fn view(&self) -> Result<TensorView<'_>> {
        let bytes = self.copy.as_deref().unwrap_or(self.array.bytes());
        Ok(TensorView::from_bytes(self.layout, bytes)?)
    }
}

/// The array that `value` is or becomes, and the true type of its elements.
fn borrow<'py>(
    value: &Bound<'py, PyAny>,
    expected: Option<Dtype>,
) -> Result<(Foreign<'py>, Dtype)> {
    static TO_LENDER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = value.py();
    let mut true_name: Option<String> = None;
    let array = match Foreign::borrow(value) {
        Err(error) if error.is_instance_of::<PyException>(py) => {
            let to_lender = TO_LENDER.import(py, "unladen._arrays", "to_lender")?;
            let lender: Bound<'py, PyAny>;
            (lender, true_name) =
                to_lender.call1((value, expected.map(|it| it.name)))?.extract()?;
            Foreign::borrow(&lender)?
        }
        outcome => outcome?,
    };
    let dtype = match true_name {
        Some(name) => Dtype::named(&name)
            .ok_or_else(|| Failure::input(format!("no program takes the type {name}")))?,
        None => Dtype::of(array.layout().dtype())?,
    };
    Ok((array, dtype))
}

/// The order in which the dimensions are stored, if the elements fill their memory exactly.
fn dense_order(array: &Foreign<'_>) -> Option<DimOrder> {
    let layout = array.layout();
    let is_stored_in = |order: &DimOrder| {
        let mut dense_stride = layout.dtype().size();
        order.iter().rev().map(|&dim| usize::from(dim)).all(|dim| {
            let len = layout.shape()[dim];
            let fits = len == 1 || array.strides()[dim] == dense_stride as isize;
            dense_stride *= len;
            fits
        })
    };
    if layout.numel() == 0 || is_stored_in(&layout.dim_order()) {
        return Some(layout.dim_order());
    }
    let mut dims = layout.dim_order().to_vec();
    dims.sort_by_key(|&dim| Reverse(array.strides()[usize::from(dim)]));
    DimOrder::new(&dims).ok().filter(is_stored_in)
}

fn gather(array: &Foreign<'_>) -> Result<Bytes> {
    let layout = array.layout();
    let copy = |target: &mut [u8]| {
        copy_part(array.bytes(), array.start(), layout.shape(), array.strides(), target);
    };
    Ok(Bytes::build(layout.byte_len(), copy)?)
}

/// Fills `target` from the elements of this shape that begin at `start`. There is at least one.
fn copy_part(source: &[u8], start: usize, shape: &[usize], strides: &[isize], target: &mut [u8]) {
    let Some((&len, inner_shape)) = shape.split_first() else {
        return target.copy_from_slice(&source[start..start + target.len()]);
    };
    let part_len = target.len() / len;
    if inner_shape.is_empty() && strides[0] == part_len as isize {
        return target.copy_from_slice(&source[start..start + target.len()]);
    }
    for (index, part) in (0..).zip(target.chunks_exact_mut(part_len)) {
        let start = start.wrapping_add_signed(index * strides[0]);
        copy_part(source, start, inner_shape, &strides[1..], part);
    }
}
