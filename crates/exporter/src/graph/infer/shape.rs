//! Operators that make, cut and rearrange tensors.

use super::{Call, Checked, Types, broadcast, require, tensor};
use crate::graph::types::may_equal;
use crate::graph::{Arg, Op, Size, TensorType};

pub(in crate::graph) fn filled(call: &Call<'_>) -> Types {
    tensor(call.wanted_dtype()?, call.sizes(0)?.to_vec())
}

pub(in crate::graph) fn arange(call: &Call<'_>) -> Types {
    let (start, end, step) = (call.size(0)?, call.size(1)?, call.positive(2)?);
    tensor(call.wanted_dtype()?, vec![(end - start).ceil_div(step).at_least(0)])
}

pub(in crate::graph) fn view(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    let sizes = input.resolve_view(call.sizes(1)?);
    require(!Size::product(&sizes).differs_from(&input.numel()), "the element counts differ")?;
    tensor(input.dtype, sizes)
}

pub(in crate::graph) fn permute(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    let dims = call.dims(1, input)?;
    require(dims.len() == input.rank(), "every dimension must be listed")?;
    tensor(input.dtype, dims.iter().map(|&dim| input.sizes[dim].clone()).collect())
}

pub(in crate::graph) fn expand(call: &Call<'_>) -> Types {
    let (input, sizes) = (call.tensor(0)?, call.sizes(1)?);
    require(may_equal(&broadcast(&input.sizes, sizes)?, sizes), "only a size of 1 can grow")?;
    tensor(input.dtype, sizes.to_vec())
}

/// The sizes of a slice whose dimension, start, end and step are the arguments from `first` on.
fn sliced(call: &Call<'_>, input: &TensorType, first: usize) -> Checked<Vec<Size>> {
    let dim = call.dim(first, input)?;
    let bound =
        |position| (call.args[position] != Arg::None).then(|| call.size(position)).transpose();
    let (start, end) = input.sizes[dim].clamp_range(bound(first + 1)?, bound(first + 2)?);
    let mut sizes = input.sizes.clone();
    sizes[dim] = (end - start).at_least(0).ceil_div(call.positive(first + 3)?);
    Ok(sizes)
}

pub(in crate::graph) fn slice(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    tensor(input.dtype, sliced(call, input, 1)?)
}

pub(in crate::graph) fn slice_scatter(call: &Call<'_>) -> Types {
    let (input, source) = call.pair(0, 1)?;
    require(may_equal(&sliced(call, input, 2)?, &source.sizes), "the source must fill the slice")?;
    Ok(vec![input.clone().into()])
}

pub(in crate::graph) fn cat(call: &Call<'_>) -> Types {
    let parts: Vec<_> = call.read(0, "a list of tensors", |arg| match arg {
        Arg::Tensors(values) => values.iter().map(|value| call.type_of(*value)).collect(),
        _ => None,
    })?;
    let (first, rest) = parts.split_first().ok_or("the list is empty")?;
    let (dim, mut sizes) = (call.dim(1, first)?, first.sizes.clone());
    for part in rest {
        let mut expected = (*first).clone();
        expected.sizes[dim] = part.sizes.get(dim).ok_or("the ranks differ")?.clone();
        require(part.may_equal(&expected), "the element types or the other sizes differ")?;
        sizes[dim] = &sizes[dim] + &part.sizes[dim];
    }
    tensor(first.dtype, sizes)
}

pub(in crate::graph) fn pad(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    let (pairs, odd) = call.sizes(1)?.as_chunks::<2>();
    let fits = if *call.op == Op::ConstantPad {
        pairs.len() <= input.rank()
    } else {
        pairs.len() == 2 && input.rank() == 4
    };
    require(odd.is_empty() && fits, "the padding must be one pair for each padded dimension")?;
    let mut sizes = input.sizes.clone();
    for (size, [before, after]) in sizes.iter_mut().rev().zip(pairs) {
        *size = &*size + before + after;
    }
    tensor(input.dtype, sizes)
}
