//! Operators that read or write at positions given by a tensor.

use unladen_tensor::ScalarType;

use super::{Call, Checked, Types, broadcast, require, tensor};
use crate::graph::size::SymbolSource;
use crate::graph::types::may_equal;
use crate::graph::{Arg, Size, TensorType};

fn positions<'a>(call: &Call<'a>, position: usize) -> Checked<&'a TensorType> {
    call.read(position, "an int64 tensor", |arg| {
        call.type_of(arg.as_value()?).filter(|ty| ty.dtype == ScalarType::I64)
    })
}

pub(in crate::graph) fn embedding(call: &Call<'_>) -> Types {
    let (table, indices) = (call.tensor(0)?, positions(call, 1)?);
    require(table.rank() == 2, "the table must be a matrix")?;
    tensor(table.dtype, [&indices.sizes[..], &table.sizes[1..]].concat())
}

pub(in crate::graph) fn index_select(call: &Call<'_>) -> Types {
    let (input, index) = (call.tensor(0)?, positions(call, 2)?);
    require(index.rank() == 1, "the index must be a vector")?;
    let mut sizes = input.sizes.clone();
    sizes[call.dim(1, input)?] = index.numel();
    tensor(input.dtype, sizes)
}

pub(in crate::graph) fn gather(call: &Call<'_>) -> Types {
    let (input, index) = (call.tensor(0)?, positions(call, 2)?);
    call.dim(1, input)?;
    require(index.rank() == input.rank(), "the index must have the rank of the input")?;
    tensor(input.dtype, index.sizes.clone())
}

pub(in crate::graph) fn scatter(call: &Call<'_>) -> Types {
    gather(call)?;
    let (input, source) = call.pair(0, 3)?;
    require(source.rank() == input.rank(), "the source must have the rank of the input")?;
    Ok(vec![input.clone().into()])
}

/// NumPy's rule: the indices broadcast together, and their sizes stand where they did if they are
/// adjacent, or else in front.
fn indexed(call: &Call<'_>, input: &TensorType) -> Checked<Vec<Size>> {
    let Arg::OptionalTensors(indices) = &call.args[1] else {
        return Err("`indices` must be a list of optional tensors".into());
    };
    require(indices.len() <= input.rank(), "there are more indices than dimensions")?;
    let (mut shared, mut kept, mut used) = (Vec::new(), Vec::new(), Vec::new());
    for (dim, size) in input.sizes.iter().enumerate() {
        if let Some(&Some(index)) = indices.get(dim) {
            let index = call.type_of(index).filter(|ty| ty.dtype == ScalarType::I64);
            shared = broadcast(&shared, &index.ok_or("indices must be int64 tensors")?.sizes)?;
            used.push(dim);
        } else {
            kept.push(size.clone());
        }
    }
    let first = *used.first().ok_or("there is no index")?;
    let place = if used.last() == Some(&(first + used.len() - 1)) { first } else { 0 };
    kept.splice(place..place, shared);
    Ok(kept)
}

pub(in crate::graph) fn index(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    tensor(input.dtype, indexed(call, input)?)
}

pub(in crate::graph) fn index_put(call: &Call<'_>) -> Types {
    let (input, values) = call.pair(0, 2)?;
    let target = indexed(call, input)?;
    require(may_equal(&broadcast(&target, &values.sizes)?, &target), "the values do not fit")?;
    Ok(vec![input.clone().into()])
}

pub(in crate::graph) fn masked_scatter(call: &Call<'_>) -> Types {
    let ((input, _), mask) = (call.pair(0, 2)?, call.tensor(1)?);
    require(mask.dtype == ScalarType::Bool, "the mask must be a bool tensor")?;
    tensor(input.dtype, broadcast(&input.sizes, &mask.sizes)?)
}

pub(in crate::graph) fn nonzero(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    let count = Size::symbol(SymbolSource::Extent(call.result, 0), 0, input.numel().upper());
    tensor(ScalarType::I64, vec![count, input.rank().into()])
}

pub(in crate::graph) fn bucketize(call: &Call<'_>) -> Types {
    let (input, boundaries) = call.pair(0, 1)?;
    require(boundaries.rank() == 1, "the boundaries must be a vector")?;
    tensor(if call.flag(2)? { ScalarType::I32 } else { ScalarType::I64 }, input.sizes.clone())
}
