//! Quantizing and dequantizing with one scale and zero point for a tensor, a channel or a token.
//!
//! Each takes `(input, scales, zero_points, .., out)`, where the parameters are numbers or tensors.

use unladen_backend_api::Result;
use unladen_tensor::{ScalarType, Shape};

use crate::support::{Call, View, ensure};

/// With parameters for the whole tensor, or for each token: each index of all but the last axis.
pub(super) fn quantize(call: &Call<'_>) -> Result<()> {
    to_integers(call, operands(call, None)?, bounds(call, 3)?)
}

pub(super) fn quantize_per_channel(call: &Call<'_>) -> Result<()> {
    to_integers(call, operands(call, Some(3))?, bounds(call, 4)?)
}

/// The inverse of [`quantize`].
pub(super) fn dequantize(call: &Call<'_>) -> Result<()> {
    to_reals(call, operands(call, None)?)
}

pub(super) fn dequantize_per_channel(call: &Call<'_>) -> Result<()> {
    to_reals(call, operands(call, Some(3))?)
}

/// `(a, scale, zero_point, min, max, b, ..the same, ..the same for the result, out)`
pub(super) fn add(call: &Call<'_>) -> Result<()> {
    let number = |position| call.double(position).map(|value| value as f32);
    let (a_scale, a_zero, b_scale, b_zero) = (number(1)?, number(2)?, number(6)?, number(7)?);
    let (inverse, zero, bounds) = (call.double(10)?.recip() as f32, number(11)?, bounds(call, 12)?);
    let inputs = [call.input(0)?, call.input(5)?];
    call.map(&inputs, call.broadcast_result(&inputs)?, |[a, b]: [f32; 2]| {
        quantized(((a - a_zero) * a_scale + (b - b_zero) * b_scale) * inverse, zero, bounds)
    })
}

fn to_integers(
    call: &Call<'_>,
    [input, scales, zeros]: [View<'_>; 3],
    bounds: [f32; 2],
) -> Result<()> {
    // PyTorch multiplies by the inverse, and takes that before it rounds a scale to `f32`.
    let mut inverses = call.temporary(ScalarType::F32, scales.shape())?;
    call.map(&[scales], inverses.reborrow(), |[scale]: [f64; 1]| scale.recip())?;
    let (out, inputs) = (call.result(input.shape())?, [input, inverses.view(), zeros]);
    call.map(&inputs, out, |[real, inverse, zero]: [f32; 3]| {
        quantized(real * inverse, zero, bounds)
    })
}

fn to_reals(call: &Call<'_>, inputs: [View<'_>; 3]) -> Result<()> {
    let out = call.result(inputs[0].shape())?;
    call.map(&inputs, out, |[value, scale, zero]: [f32; 3]| (value - zero) * scale)
}

#[inline(always)]
fn quantized(steps: f32, zero_point: f32, [min, max]: [f32; 2]) -> f32 {
    (steps.round_ties_even() + zero_point).max(min).min(max)
}

fn bounds(call: &Call<'_>, position: usize) -> Result<[f32; 2]> {
    let (min, max) = (call.int(position)?, call.int(position + 1)?);
    ensure!(min <= max, "quant_min {min} is above quant_max {max}");
    Ok([min as f32, max as f32])
}

/// The input, with its scales and zero points shaped to broadcast over it.
fn operands<'a>(call: &Call<'a>, axis_at: Option<usize>) -> Result<[View<'a>; 3]> {
    let input = call.input(0)?;
    let axis = axis_at.map(|position| call.dim(position, input.rank())).transpose()?;
    let mut shape = *input.shape();
    for (dim, size) in shape.iter_mut().enumerate() {
        if axis.map_or(dim + 1 == input.rank(), |axis| dim != axis) {
            *size = 1;
        }
    }
    let parameters = |position: usize, what: &str| {
        let given = if call.is_none(position) { call.number(0)? } else { call.operand(position)? };
        let shape = if given.numel() == 1 { Shape::SCALAR } else { shape };
        ensure!(
            given.numel() == shape.numel(),
            "{input} needs {shape} {what}, but they are {given}"
        );
        Ok(call.cast(&given, given.dtype)?.reshaped(&shape))
    };
    Ok([input, parameters(1, "scales")?, parameters(2, "zero points")?])
}
