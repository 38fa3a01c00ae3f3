//! Gathering and scattering along one dimension.

use unladen_backend_api::Result;

use crate::support::{Call, Grid, View, dims, ensure};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::embedding.out", 5, embedding).looking_up(1, 1),
    Row::out("aten::index_select.out", 3, index_select),
    Row::out("aten::gather.out", 4, gather),
    Row::out("aten::scatter.src_out", 4, |call| scatter(call, false)),
    Row::out("aten::scatter.value_out", 4, |call| scatter(call, false)),
    Row::out("aten::scatter_add.out", 4, |call| scatter(call, true)),
];

fn embedding(call: &Call<'_>) -> Result<()> {
    let (table, indices) = (call.input(0)?, call.input(1)?);
    let [_, width] = table.sizes("the table")?;
    take_slices(call, &table, 0, &indices, &dims::concat(&[indices.shape(), &[width]])?)
}

fn index_select(call: &Call<'_>) -> Result<()> {
    let (input, indices) = (call.input(0)?, call.input(2)?);
    let (dim, mut shape) = (call.dim(1, input.rank())?, *input.shape());
    ensure!(
        indices.rank() <= 1 && (input.rank() > 0 || indices.numel() == 1),
        "{input} cannot be indexed with {indices}"
    );
    if let Some(size) = shape.get_mut(dim) {
        *size = indices.numel();
    }
    take_slices(call, &input.at_least_1d(), dim, &indices, &shape)
}

/// Writes the slices of `input` at each of `indices` along `dim` to a result of `shape`.
fn take_slices<'a>(
    call: &Call<'a>,
    input: &View<'a>,
    dim: usize,
    indices: &View<'a>,
    shape: &[usize],
) -> Result<()> {
    let (size, run) = (input.shape()[dim], dims::product(&input.shape()[dim + 1..]));
    let (indices, out) = (call.indices(indices)?, call.result(shape)?);
    let columns = call.take(indices.len())?;
    for (column, &index) in columns.iter_mut().zip(indices) {
        *column = dims::check_index(index, dim, size)? * run;
    }
    if out.is_empty() {
        return Ok(());
    }
    let rows = call.tabulate(dims::product(&input.shape()[..dim]), |row| row * size * run)?;
    Grid { rows, columns, run }.gather(call, input, out)
}

/// The positions in `input` that the second and third argument, a dimension and indices, name.
fn positions<'a>(call: &Call<'a>, input: &View<'a>) -> Result<Grid<'a>> {
    let (input, index) = (input.at_least_1d(), call.input(2)?.at_least_1d());
    let dim = call.dim(1, input.rank())?;
    if index.is_empty() {
        return Ok(Grid::points(&[]));
    }
    let fits = |other: usize| other == dim || index.shape()[other] <= input.shape()[other];
    ensure!(
        index.rank() == input.rank() && (0..input.rank()).all(fits),
        "{input} cannot be indexed with {index} along dimension {dim}"
    );
    let strides = dims::row_major_strides(input.shape());
    let offsets = call.offsets(index.shape(), &|other, at| match other == dim {
        true => 0,
        false => at * strides[other],
    })?;
    for (offset, &index) in offsets.iter_mut().zip(call.indices(&index)?) {
        *offset += dims::check_index(index, dim, input.shape()[dim])? * strides[dim];
    }
    Ok(Grid::points(offsets))
}

fn gather(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    positions(call, &input)?.gather(call, &input, call.result(call.layout(2)?.shape())?)
}

fn scatter(call: &Call<'_>, accumulate: bool) -> Result<()> {
    let (input, index, source) = (call.input(0)?, call.input(2)?.at_least_1d(), call.operand(3)?);
    let (grid, mut out) = (positions(call, &input)?, call.result(input.shape())?);
    call.copy(&input, out.reborrow())?;
    if index.is_empty() {
        return Ok(());
    }
    let mut values = source.at_least_1d();
    if source.is_number() {
        values = source.expanded(index.shape())?;
    }
    let covers = values.shape().iter().zip(index.shape().iter()).all(|(have, need)| have >= need);
    ensure!(covers && values.rank() == index.rank(), "{source} has no value for each of {index}");
    for (dim, &len) in index.shape().iter().enumerate() {
        values = values.narrowed(dim, 0, len);
    }
    if accumulate { grid.add(call, &values, out) } else { grid.scatter(call, &values, out) }
}
