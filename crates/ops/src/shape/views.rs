//! Copies of what PyTorch would return as a view, and writes through such views.

use unladen_backend_api::{Args, Result};
use unladen_tensor::ScalarType;

use crate::lift;
use crate::support::dims::{self, DimSet};
use crate::support::{Call, Strided, View, ViewMut, ensure, refuse_dtype};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::view_copy.out", 2, view).lifted_as_view(lift::view),
    Row::out("aten::view_as_real_copy.out", 1, view_as_real),
    Row::out("aten::unsqueeze_copy.out", 2, unsqueeze).lifted_as_view(lift::unsqueeze),
    Row::out("aten::squeeze_copy.dim_out", 2, |call| squeeze(call, &[call.int(1)?]))
        .lifted_as_view(|it| lift::squeeze(it, &[it.int(1)?])),
    Row::out("aten::squeeze_copy.dims_out", 2, |call| squeeze(call, call.ints(1)?))
        .lifted_as_view(|it| lift::squeeze(it, &it.ints(1)?)),
    Row::out("aten::permute_copy.out", 2, permute).lifted_as_view(lift::permute),
    Row::out("aten::transpose_copy.int_out", 3, |call| transpose(call, call.int(1)?, call.int(2)?))
        .lifted_as_view(|it| lift::transpose(it, it.int(1)?, it.int(2)?)),
    Row::out("aten::t_copy.out", 1, |call| transpose(call, 0, -1))
        .lifted_as_view(|it| lift::transpose(it, 0, -1)),
    Row::out("aten::expand_copy.out", 3, expand).lifted_as_view(lift::expand),
    Row::out("aten::slice_copy.Tensor_out", 5, |call| emit(call, &slice(call, call.input(0)?, 1)?))
        .lifted_as_view(lift::slice),
    Row::out("aten::select_copy.int_out", 3, |call| emit(call, &select(call, call.input(0)?, 1)?))
        .lifted_as_view(lift::select),
    Row::out("aten::narrow_copy.out", 4, narrow),
    Row::out("aten::diagonal_copy.out", 4, diagonal),
    Row::out("aten::unfold_copy.out", 4, unfold),
    Row::out("aten::as_strided_copy.out", 4, as_strided),
    Row::out("aten::slice_scatter.out", 6, |call| embed(call, |call, out| slice(call, out, 2))),
    Row::out("aten::select_scatter.out", 4, |call| embed(call, |call, out| select(call, out, 2))),
];

fn emit(call: &Call<'_>, view: &View<'_>) -> Result<()> {
    call.copy(view, call.result(view.shape())?)
}

fn view(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let shape = dims::reshaped(input.shape(), call.ints(1)?)?;
    emit(call, &View::dense(input.dtype, &shape, call.dense_bytes(&input, input.dtype)?))
}

fn view_as_real(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let dtype = match input.dtype {
        ScalarType::C32 => ScalarType::F16,
        ScalarType::C64 => ScalarType::F32,
        ScalarType::C128 => ScalarType::F64,
        other => return refuse_dtype(other),
    };
    let shape = dims::concat(&[input.shape(), &[2]])?;
    emit(call, &View::dense(dtype, &shape, call.dense_bytes(&input, input.dtype)?))
}

fn unsqueeze(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    emit(call, &input.with_dim(call.dim(1, input.rank() + 1)?, 1, 0)?)
}

fn squeeze(call: &Call<'_>, dims: &[i64]) -> Result<()> {
    let mut view = call.input(0)?;
    let dims = DimSet::new(dims, view.rank())?;
    for dim in (0..view.rank()).rev() {
        if dims.contains(dim) && view.shape()[dim] == 1 {
            view = view.selected(dim, 0);
        }
    }
    emit(call, &view)
}

fn permute(call: &Call<'_>) -> Result<()> {
    let (input, order) = (call.input(0)?, call.ints(1)?);
    let rank = input.rank();
    ensure!(order.len() == rank, "{order:?} does not name each dimension of {input}");
    DimSet::new(order, rank)?;
    emit(call, &input.permuted(order.iter().map(|&dim| dim.rem_euclid(rank as i64) as usize)))
}

fn transpose(call: &Call<'_>, first: i64, second: i64) -> Result<()> {
    let input = call.input(0)?;
    let (first, second) = (dims::wrap(first, input.rank())?, dims::wrap(second, input.rank())?);
    emit(call, &if first == second { input } else { input.transposed(first, second) })
}

fn expand(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let shape = dims::expanded(input.shape(), call.ints(1)?)?;
    call.copy(&input, call.result(&shape)?)
}

/// A dimension that `view` really has, unlike the one that reductions grant a tensor of rank zero.
pub(super) fn existing_dim<D>(
    call: &Call<'_>,
    view: &Strided<D>,
    position: usize,
) -> Result<usize> {
    ensure!(view.rank() > 0, "{view} has no dimensions");
    call.dim(position, view.rank())
}

/// Applies the dimension, start, end and step that are the arguments from `first` on.
fn slice<D>(call: &Call<'_>, view: Strided<D>, first: usize) -> Result<Strided<D>> {
    let dim = existing_dim(call, &view, first)?;
    let size = view.shape()[dim] as i64;
    let resolve = |at: i64| (if at < 0 { at + size } else { at }).clamp(0, size) as usize;
    let start = resolve(call.optional(first + 1, Args::int)?.unwrap_or(0));
    let end = resolve(call.optional(first + 2, Args::int)?.unwrap_or(size));
    let step = call.count(first + 3, "the step", 1)?;
    Ok(view.narrowed(dim, start, end.saturating_sub(start)).stepped(dim, step))
}

/// Applies the dimension and index that are the arguments from `first` on.
fn select<D>(call: &Call<'_>, view: Strided<D>, first: usize) -> Result<Strided<D>> {
    let dim = existing_dim(call, &view, first)?;
    let index = dims::wrap_index(call.int(first + 1)?, dim, view.shape()[dim])?;
    Ok(view.selected(dim, index))
}

/// Copies the first argument, and overwrites `part` of the copy with the second.
fn embed(
    call: &Call<'_>,
    part: for<'o> fn(&Call<'_>, ViewMut<'o>) -> Result<ViewMut<'o>>,
) -> Result<()> {
    let input = call.input(0)?;
    let mut out = call.result(input.shape())?;
    call.copy(&input, out.reborrow())?;
    call.copy(&call.input(1)?, part(call, out)?)
}

fn narrow(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let dim = existing_dim(call, &input, 1)?;
    let (size, start, len) = (input.shape()[dim], call.int(2)?, call.count(3, "the length", 0)?);
    let first = if start == size as i64 { size } else { dims::wrap_index(start, dim, size)? };
    ensure!(
        len <= size - first,
        "{len} elements from {start} pass the end of dimension {dim} of {input}"
    );
    emit(call, &input.narrowed(dim, first, len))
}

fn diagonal(call: &Call<'_>) -> Result<()> {
    let (input, offset) = (call.input(0)?, call.int(1)?);
    let (rows, columns) = (call.dim(2, input.rank())?, call.dim(3, input.rank())?);
    ensure!(rows != columns, "a diagonal needs two dimensions, but both are {rows}");
    let (shifted, other) = if offset < 0 { (rows, columns) } else { (columns, rows) };
    let start = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
    let len = input.shape()[shifted].saturating_sub(start).min(input.shape()[other]);
    let stride = input.strides()[rows] + input.strides()[columns];
    let corner = input.narrowed(shifted, start, len);
    let corner = corner.selected(rows.max(columns), 0).selected(rows.min(columns), 0);
    emit(call, &corner.with_dim(corner.rank(), len, stride)?)
}

fn unfold(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let (lifted, dim) = (input.at_least_1d(), call.dim(1, input.rank())?);
    let (len, step) = (call.count(2, "the size", 0)?, call.count(3, "the step", 1)?);
    let size = lifted.shape()[dim];
    ensure!(len <= size, "a window of {len} does not fit dimension {dim} of {input}");
    let starts = lifted.narrowed(dim, 0, size - len + 1).stepped(dim, step);
    let starts = if input.rank() == 0 { input } else { starts };
    emit(call, &starts.with_dim(starts.rank(), len, lifted.strides()[dim])?)
}

/// The strides count elements as they lie in memory, whatever the input's dim order.
fn as_strided(call: &Call<'_>) -> Result<()> {
    let offset = if call.is_none(3) { 0 } else { call.count(3, "the offset", 0)? };
    emit(call, &call.input(0)?.restrided(call.sizes(1)?, call.sizes(2)?, offset)?)
}
