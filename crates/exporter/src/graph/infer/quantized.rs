//! Operators on integers that stand for floats.

use unladen_tensor::ScalarType;

use super::layers::parameters;
use super::{Call, Checked, Types, require, tensor};
use crate::graph::{Arg, Op, Size, TensorType};

fn require_encoding(scale: f64, zero_point: f64) -> Checked<()> {
    require(scale > 0.0 && (scale as f32).is_normal(), "a scale must be a positive number")?;
    let is_int8 = f64::from(zero_point as i8) == zero_point;
    require(is_int8, "a zero point must be an integer from -128 to 127")
}

pub(super) fn require_encodings(call: &Call<'_>, position: usize) -> Checked<()> {
    match &call.args[position] {
        Arg::None => Ok(()),
        Arg::Floats(numbers) if numbers.len() == 4 => {
            require(call.tensor(1)?.dtype == ScalarType::I8, "encodings need an `i8` weight")?;
            numbers.chunks(2).try_for_each(|pair| require_encoding(pair[0], pair[1]))
        }
        _ => Err("`encodings` must be none, or two scales with their zero points".into()),
    }
}

pub(in crate::graph) fn conversion(call: &Call<'_>) -> Types {
    let number = |position| call.read(position, "a number", Arg::as_float);
    let input = call.tensor(0)?;
    let scale = number(1)?;
    let zero_point = number(2)?;
    let takes_floats = *call.op != Op::Dequantize;
    require((input.dtype == ScalarType::F32) == takes_floats, "the input has the wrong type")?;
    let dtype = match (call.op, call.args.get(5)) {
        (Op::Quantize, Some(Arg::DType(dtype))) => *dtype,
        (Op::Quantize, _) => return Err("`dtype` must be an element type".into()),
        (Op::FakeQuantize, _) => require_encoding(scale, zero_point).map(|()| ScalarType::F32)?,
        _ => ScalarType::F32,
    };
    tensor(dtype, input.sizes.clone())
}

/// The rows and columns of a matrix of bytes or of nibbles, whose scales must fit it.
fn unpacked(weight: &TensorType, scales: &TensorType) -> Checked<[Size; 2]> {
    let [rows, bytes] = &weight.sizes[..] else { return Err("the weight must be a matrix".into()) };
    let columns = match weight.dtype {
        ScalarType::I8 => bytes.clone(),
        ScalarType::U8 => bytes * 2,
        _ => return Err("the weight must be `i8` or `u8`".into()),
    };
    let fits = match &scales.sizes[..] {
        [count] => count == rows,
        [count, groups] => count == rows && bytes.modulo(groups) == 0,
        _ => false,
    };
    require(fits && scales.dtype.is_float(), "the scales do not fit the weight")?;
    Ok([rows.clone(), columns])
}

pub(in crate::graph) fn linear(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    let weight = call.tensor(1)?;
    let scales = call.tensor(2)?;
    let [outputs, inputs] = unpacked(weight, scales)?;
    let fits = input.dtype == ScalarType::F32 && input.sizes.last() == Some(&inputs);
    require(fits, "the input does not fit the weight")?;
    if *call.op == Op::QuantizedLinear {
        let form = (weight.dtype, scales.dtype, scales.rank());
        let forms = [(ScalarType::I8, ScalarType::F32, 1), (ScalarType::U8, ScalarType::BF16, 2)];
        require(forms.contains(&form), "the scales have the wrong type")?;
        require_encodings(call, 4)?;
    } else if let Some(zero_points) = call.optional_tensor(3)? {
        require(zero_points.sizes == scales.sizes, "the zero points do not fit the scales")?;
    }
    if let Some(bias) = call.op.parameters().iter().position(|name| *name == "bias") {
        parameters(call, bias..bias + 1, std::slice::from_ref(&outputs))?;
    }
    let batch = &input.sizes[..input.rank() - 1];
    tensor(ScalarType::F32, [batch, &[outputs]].concat())
}

pub(in crate::graph) fn rows(call: &Call<'_>) -> Types {
    let scales = call.tensor(1)?;
    let [_, columns] = unpacked(call.tensor(0)?, scales)?;
    tensor(scales.dtype, [&call.tensor(5)?.sizes[..], &[columns]].concat())
}
