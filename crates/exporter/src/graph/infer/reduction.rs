//! Operators that combine the elements along some dimensions.

use unladen_tensor::ScalarType;

use super::{Call, Checked, Types, require, tensor, with_indices};
use crate::graph::Size;

fn reduced(call: &Call<'_>) -> Checked<Vec<Size>> {
    let input = call.tensor(0)?;
    let (dims, keep) = (call.dims(1, input)?, call.flag(2)?);
    require(!dims.is_empty(), "no dimension is given")?;
    let sizes = input.sizes.iter().enumerate().filter_map(|(dim, size)| {
        if dims.contains(&dim) { keep.then(|| 1.into()) } else { Some(size.clone()) }
    });
    Ok(sizes.collect())
}

pub(in crate::graph) fn reduce(call: &Call<'_>) -> Types {
    tensor(call.tensor(0)?.dtype, reduced(call)?)
}

pub(in crate::graph) fn position(call: &Call<'_>) -> Types {
    tensor(ScalarType::I64, reduced(call)?)
}

pub(in crate::graph) fn along(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    call.dim(1, input)?;
    Ok(vec![input.clone().into()])
}

pub(in crate::graph) fn cummin(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    call.dim(1, input)?;
    with_indices(input.dtype, input.sizes.clone())
}

pub(in crate::graph) fn topk(call: &Call<'_>) -> Types {
    let (input, count) = (call.tensor(0)?, call.size(1)?);
    let (dim, mut sizes) = (call.dim(2, input)?, input.sizes.clone());
    require(count.lower() <= sizes[dim].upper(), "`k` exceeds the size of the dimension")?;
    sizes[dim] = count.clone();
    with_indices(input.dtype, sizes)
}
