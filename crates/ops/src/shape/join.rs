//! Joining a list of tensors into one, and cutting one into a list.

use unladen_backend_api::Result;
use unladen_tensor::TensorList;

use super::views::existing_dim;
use crate::lift;
use crate::support::{Call, View, ensure, promote};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::cat.out", 2, cat).lifted(lift::cat),
    Row::out("aten::stack.out", 2, stack),
    Row::out("aten::split_copy.Tensor_out", 3, split_evenly).writing_list(),
    Row::out("aten::split_with_sizes_copy.out", 3, split_with_sizes)
        .lifted_as_view(lift::split_with_sizes)
        .writing_list(),
    Row::out("aten::unbind_copy.int_out", 2, unbind).writing_list(),
];

fn cat(call: &Call<'_>) -> Result<()> {
    let list = call.tensors(0)?;
    // PyTorch skips a part of shape [0], whatever the rank of the others.
    let parts = || {
        (0..list.len())
            .filter(|&index| list.layout(index).map_or(true, |part| **part.shape() != [0]))
    };
    let Some(first) = parts().next() else { return call.result(&[0]).map(drop) };
    let first = list.layout(first)?;
    ensure!(first.rank() > 0, "tensors of rank zero cannot be concatenated");
    let (mut shape, dim) = (*first.shape(), call.dim(1, first.rank())?);
    shape[dim] = 0;
    for index in parts() {
        let part = list.layout(index)?;
        let agrees = |other: usize| other == dim || part.shape()[other] == shape[other];
        ensure!(
            part.rank() == shape.len() && (0..shape.len()).all(agrees),
            "{first} and {part} cannot be concatenated along dimension {dim}"
        );
        shape[dim] = shape[dim].saturating_add(part.shape()[dim]);
    }
    let (mut out, mut start) = (call.result(&shape)?, 0);
    for index in parts() {
        let part = View::from(list.tensor(index)?);
        promote::require_fits(part.dtype, out.dtype)?;
        call.copy(&part, out.reborrow().narrowed(dim, start, part.shape()[dim]))?;
        start += part.shape()[dim];
    }
    Ok(())
}

fn stack(call: &Call<'_>) -> Result<()> {
    let list = call.tensors(0)?;
    let first = list.layout(0)?;
    let (mut shape, dim) = (*first.shape(), call.dim(1, first.rank() + 1)?);
    shape.insert(dim, list.len())?;
    let mut out = call.result(&shape)?;
    for index in 0..list.len() {
        let part = View::from(list.tensor(index)?);
        part.require_shape("each tensor", first.shape())?;
        promote::require_fits(part.dtype, out.dtype)?;
        call.copy(&part, out.reborrow().selected(dim, index))?;
    }
    Ok(())
}

/// The list of outputs, which has to have `count` items.
fn pieces<'a>(call: &Call<'a>, count: usize) -> Result<TensorList<'a>> {
    let list = call.tensors(call.len() - 1)?;
    ensure!(list.len() == count, "there are {count} pieces, but {} outputs", list.len());
    Ok(list)
}

fn emit(call: &Call<'_>, list: &TensorList<'_>, index: usize, piece: &View<'_>) -> Result<()> {
    call.copy(piece, list.output(index, piece.shape())?.into())
}

fn split_evenly(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let dim = existing_dim(call, &input, 2)?;
    let size = input.shape()[dim];
    let len = call.count(1, "the size of a piece", size.min(1))?;
    let list = pieces(call, if size == 0 { 1 } else { size.div_ceil(len) })?;
    (0..list.len()).try_for_each(|index| {
        emit(call, &list, index, &input.narrowed(dim, index * len, len.min(size - index * len)))
    })
}

fn split_with_sizes(call: &Call<'_>) -> Result<()> {
    let (input, lens) = (call.input(0)?, call.ints(1)?);
    let (dim, list) = (existing_dim(call, &input, 2)?, pieces(call, lens.len())?);
    let total: i128 = lens.iter().map(|&len| i128::from(len)).sum();
    ensure!(
        total == input.shape()[dim] as i128 && lens.iter().all(|&len| len >= 0),
        "sizes {lens:?} do not add up to dimension {dim} of {input}"
    );
    let mut start = 0;
    for (index, &len) in lens.iter().enumerate() {
        emit(call, &list, index, &input.narrowed(dim, start, len as usize))?;
        start += len as usize;
    }
    Ok(())
}

fn unbind(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let dim = existing_dim(call, &input, 1)?;
    let list = pieces(call, input.shape()[dim])?;
    (0..list.len()).try_for_each(|index| emit(call, &list, index, &input.selected(dim, index)))
}
