//! Matrix products, convolution, norms, pooling and resizing.

use unladen_tensor::ScalarType;

use super::{Call, Checked, Types, broadcast, require, tensor, with_indices};
use crate::graph::types::may_equal;
use crate::graph::{Op, Size, TensorType};

fn product_sizes(call: &Call<'_>, first: usize) -> Checked<Vec<Size>> {
    let (a, b) = call.pair(first, first + 1)?;
    let ([batch @ .., rows, inner], [other_batch @ .., other_inner, columns]) =
        (&a.sizes[..], &b.sizes[..])
    else {
        return Err("both operands need two dimensions".into());
    };
    let rank_fits = *call.op == Op::MatMul || batch.len() == usize::from(*call.op == Op::Bmm);
    require(rank_fits && may_equal(batch, other_batch), "the batch sizes do not fit")?;
    require(!inner.differs_from(other_inner), "the inner sizes differ")?;
    Ok(batch.iter().chain([rows, columns]).cloned().collect())
}

pub(in crate::graph) fn product(call: &Call<'_>) -> Types {
    tensor(call.tensor(0)?.dtype, product_sizes(call, 0)?)
}

pub(in crate::graph) fn addmm(call: &Call<'_>) -> Types {
    let ((addend, _), sizes) = (call.pair(0, 1)?, product_sizes(call, 1)?);
    require(may_equal(&broadcast(&sizes, &addend.sizes)?, &sizes), "the addend does not fit")?;
    tensor(addend.dtype, sizes)
}

/// Checks that each optional tensor at `positions` has the input's element type and `sizes`.
pub(super) fn parameters(
    call: &Call<'_>,
    positions: std::ops::Range<usize>,
    sizes: &[Size],
) -> Checked<()> {
    let expected = TensorType::new(call.tensor(0)?.dtype, sizes);
    for position in positions {
        if call.optional_tensor(position)?.is_some_and(|ty| !ty.may_equal(&expected)) {
            return Err(format!("`{}` must be {expected}", call.op.parameters()[position]));
        }
    }
    Ok(())
}

pub(in crate::graph) fn linear(call: &Call<'_>) -> Types {
    let (input, weight) = (call.tensor(0)?, call.tensor(1)?);
    require(takes(input.dtype, weight.dtype), "the element types differ")?;
    let ([batch @ .., inner], [outputs, inputs]) = (&input.sizes[..], &weight.sizes[..]) else {
        return Err("the input needs a dimension, and the weight must be a matrix".into());
    };
    require(!inner.differs_from(inputs), "the inner sizes differ")?;
    parameters(call, 2..3, &weight.sizes[..1])?;
    tensor(input.dtype, batch.iter().chain([outputs]).cloned().collect())
}

/// Whether a layer on `input` computes with such a `weight`.
fn takes(input: ScalarType, weight: ScalarType) -> bool {
    input == weight || input == ScalarType::F32 && weight.is_float() && weight.size() == 2
}

/// A fixed number of at least `least` for each of `count` spatial dimensions.
fn spatial(call: &Call<'_>, position: usize, count: usize, least: i64) -> Checked<Vec<i64>> {
    call.read(position, &format!("{count} integers of at least {least}"), |arg| {
        arg.as_ints().filter(|ints| ints.len() == count && ints.iter().all(|n| *n >= least))
    })
}

pub(in crate::graph) fn convolution(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    let weight = call.tensor(1)?;
    let is_quantized = *call.op == Op::QuantizedConvolution;
    let types_fit = match is_quantized {
        true => (input.dtype, weight.dtype) == (ScalarType::F32, ScalarType::I8),
        false => takes(input.dtype, weight.dtype),
    };
    require(types_fit, "the element types differ")?;
    let ranks_fit = matches!(input.rank(), 3 | 4) && weight.rank() == input.rank();
    require(ranks_fit, "the input and the weight must both have rank 3 or 4")?;
    let count = input.rank() - 2;
    let (stride, padding) = (spatial(call, 3, count, 1)?, spatial(call, 4, count, 0)?);
    let (dilation, extra) = (spatial(call, 5, count, 1)?, spatial(call, 7, count, 0)?);
    let (transposed, groups) = (call.flag(6)?, call.positive(8)?);
    let (whole, grouped) = (weight.sizes[0].clone(), &weight.sizes[1] * groups);
    let channels_fit = whole.modulo(groups).lower() == 0;
    let (inputs, outputs) = if transposed { (whole, grouped) } else { (grouped, whole) };
    require(channels_fit && !inputs.differs_from(&input.sizes[1]), "the channels do not fit")?;
    parameters(call, 2..3, std::slice::from_ref(&outputs))?;
    if is_quantized {
        call.tensor(9)?;
        parameters(call, 9..10, std::slice::from_ref(&outputs))?;
        super::quantized::require_encodings(call, 10)?;
    }
    let mut sizes = vec![input.sizes[0].clone(), outputs];
    for axis in 0..count {
        let (size, reach) =
            (&input.sizes[axis + 2], (&weight.sizes[axis + 2] - 1) * dilation[axis]);
        let border = Size::from(padding[axis]) * 2;
        sizes.push(if transposed {
            (size - 1) * stride[axis] - border + reach + extra[axis] + 1
        } else {
            (size + border - reach - 1).floor_div(stride[axis]) + 1
        });
    }
    tensor(input.dtype, sizes)
}

pub(in crate::graph) fn per_channel(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    let channels = input.sizes.get(1..2).ok_or("the input needs a channel dimension")?;
    parameters(call, 1..call.args.len().min(5), channels)?;
    Ok(vec![input.clone().into()])
}

/// The normalised input, then a mean and a reciprocal deviation of `sizes`.
fn with_statistics(input: &TensorType, sizes: &[Size]) -> Types {
    let statistic = TensorType::new(input.dtype, sizes);
    Ok(vec![input.clone().into(), statistic.clone().into(), statistic.into()])
}

pub(in crate::graph) fn batch_norm_with_statistics(call: &Call<'_>) -> Types {
    per_channel(call)?;
    with_statistics(call.tensor(0)?, &[0.into()])
}

pub(in crate::graph) fn layer_norm(call: &Call<'_>) -> Types {
    let (input, shape) = (call.tensor(0)?, call.sizes(1)?);
    let (kept, normalized) = input.sizes.split_at(input.rank().saturating_sub(shape.len()));
    require(!shape.is_empty() && may_equal(normalized, shape), "the shape must end the input's")?;
    parameters(call, 2..4, shape)?;
    with_statistics(input, &[kept, &vec![1.into(); shape.len()]].concat())
}

pub(in crate::graph) fn group_norm(call: &Call<'_>) -> Types {
    let (input, groups) = (call.tensor(0)?, call.positive(6)?);
    let [batch, channels, ..] = &input.sizes[..] else {
        return Err("the input needs a channel dimension".into());
    };
    require(channels.modulo(groups).lower() == 0, "the groups must divide the channels")?;
    parameters(call, 1..3, &input.sizes[1..2])?;
    with_statistics(input, &[batch.clone(), groups.into()])
}

fn images<'a>(call: &Call<'a>) -> Checked<&'a TensorType> {
    call.read(0, "a tensor of rank 4", |arg| {
        call.type_of(arg.as_value()?).filter(|ty| ty.rank() == 4)
    })
}

pub(in crate::graph) fn pool(call: &Call<'_>) -> Types {
    let input = images(call)?;
    let (kernel, stride, padding) =
        (spatial(call, 1, 2, 1)?, spatial(call, 2, 2, 1)?, spatial(call, 3, 2, 0)?);
    let (dilation, round_up) = match call.op {
        Op::AvgPool2d => (vec![1, 1], call.flag(4)?),
        _ => (spatial(call, 4, 2, 1)?, call.flag(5)?),
    };
    let mut sizes = input.sizes.clone();
    for (axis, size) in sizes[2..].iter_mut().enumerate() {
        let padded = &*size + padding[axis];
        let room = &padded + padding[axis] - Size::from(kernel[axis] - 1) * dilation[axis] - 1;
        *size = if round_up {
            // The last window must start before the trailing padding.
            (room.ceil_div(stride[axis]) + 1).at_most(padded.ceil_div(stride[axis]))
        } else {
            room.floor_div(stride[axis]) + 1
        };
    }
    match call.op {
        Op::MaxPool2dWithIndices => with_indices(input.dtype, sizes),
        _ => tensor(input.dtype, sizes),
    }
}

pub(in crate::graph) fn resize(call: &Call<'_>) -> Types {
    let (input, output) = (images(call)?, call.sizes(1)?);
    require(output.len() == 2, "the output size must be a height and a width")?;
    tensor(input.dtype, [&input.sizes[..2], output].concat())
}

pub(in crate::graph) fn grid_sample(call: &Call<'_>) -> Types {
    let (input, (_, grid)) = (images(call)?, call.pair(0, 1)?);
    require(grid.rank() == 4 && grid.sizes[3] == 2, "the grid must be [batch, height, width, 2]")?;
    tensor(input.dtype, [&input.sizes[..2], &grid.sizes[1..3]].concat())
}
