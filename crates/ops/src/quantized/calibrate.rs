//! Choosing a scale and a zero point that cover a tensor's values, and zero.

use unladen_backend_api::Result;

use crate::support::{Call, ensure};

/// `(input, quant_min, quant_max, eps, dtype, scale_out, zero_point_out)`
pub(super) fn per_tensor(call: &Call<'_>) -> Result<()> {
    let (lowest, highest) = (call.int(1)?, call.int(2)?);
    ensure!(lowest < highest, "quant_min {lowest} is not below quant_max {highest}");
    let (lowest, highest) = (lowest as f32, highest as f32);
    let [min, max] = extremes(call.dense(&call.input(0)?)?);
    let scale = ((max - min) / (highest - lowest)).max(call.double(3)? as f32);
    let zero_point = (lowest - (min / scale).round_ties_even()).clamp(lowest, highest);
    call.copy(&call.number(f64::from(scale))?, call.in_place(5)?.into())?;
    call.copy(&call.number(zero_point as i64)?, call.in_place(6)?.into())
}

/// `(input, dtype, scale_out, zero_point_out)`, for int8 and for each row.
pub(super) fn per_token(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let (values, mut shape) = (call.dense::<f32>(&input)?, *input.shape());
    let len = shape.last_mut().map_or(1, |size| std::mem::replace(size, 1));
    call.produce_pair(
        [call.out(2, &shape)?, call.out(3, &shape)?],
        |scales: &mut [f32], zeros: &mut [f32]| {
            call.for_each_row_pair((scales, zeros), [1; 2], len, |row, scale, zero_point| {
                let [min, max] = extremes(&values[row * len..][..len]);
                scale[0] = ((max - min) / 255.0).max(f32::EPSILON);
                let (low, high) = (min / scale[0], max / scale[0]);
                let zero =
                    if (low - 128.0) + (high + 127.0) > 0.0 { -128.0 - low } else { 127.0 - high };
                zero_point[0] = zero.clamp(-128.0, 127.0).round_ties_even();
            });
            Ok(())
        },
    )
}

/// The least and the greatest of `values` and zero.
fn extremes(values: &[f32]) -> [f32; 2] {
    values.iter().fold([0.0; 2], |[min, max], &value| [min.min(value), max.max(value)])
}
