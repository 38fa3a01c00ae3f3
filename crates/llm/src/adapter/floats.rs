//! Tensors of any floating-point type, as `f32`.

use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use unladen_tensor::{ScalarType, Tensor};

use crate::Result;

/// Fills `target` with the elements in `range`, which is as long.
pub(super) fn widen(tensor: &Tensor, range: Range<usize>, target: &mut [f32]) -> Result<()> {
    match tensor.dtype() {
        ScalarType::F16 => tensor.as_slice::<f16>()?[range].convert_to_f32_slice(target),
        ScalarType::BF16 => tensor.as_slice::<bf16>()?[range].convert_to_f32_slice(target),
        ScalarType::F64 => {
            for (target, &value) in target.iter_mut().zip(&tensor.as_slice::<f64>()?[range]) {
                *target = value as f32;
            }
        }
        _ => target.copy_from_slice(&tensor.as_slice::<f32>()?[range]),
    }
    Ok(())
}

pub(super) fn to_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    let mut values = vec![0.0; tensor.numel()];
    widen(tensor, 0..values.len(), &mut values)?;
    Ok(values)
}

/// Copies the rows of `matrix` into those of `target`, which are `width` long, from `column` on.
pub(super) fn place(
    matrix: &Tensor,
    target: &mut [f32],
    width: usize,
    column: usize,
) -> Result<()> {
    let [rows, len] = [matrix.shape()[0], matrix.shape()[1]];
    for (row, target) in target.chunks_exact_mut(width).take(rows).enumerate() {
        widen(matrix, row * len..(row + 1) * len, &mut target[column..column + len])?;
    }
    Ok(())
}
