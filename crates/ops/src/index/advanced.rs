//! Indexing with several tensors at once, as in `x[rows, :, columns]`.

use unladen_backend_api::{Parameters, Result};
use unladen_tensor::{ScalarType, Shape, TensorList};

use super::mask::true_positions;
use crate::support::{Call, Grid, Int, View, ViewMut, dims, ensure};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::index.Tensor_out", 2, index),
    Row::out("aten::index_put.out", 4, |call| {
        let input = call.input(0)?;
        let mut out = call.result(input.shape())?;
        call.copy(&input, out.reborrow())?;
        put(call, out)
    }),
    Row::new("aten::index_put_", Parameters::new().update(1).read(3), |call| {
        put(call, call.in_place(0)?.into())
    }),
];

/// What a list of indices picks from a tensor.
struct Selection<'a> {
    /// The shape of the picked elements.
    shape: Shape,
    /// The offset in the tensor for each position of the broadcast indices.
    picks: View<'a>,
    /// The sizes and strides of the dimensions that are not indexed, up to the last that is.
    free: [Shape; 2],
    /// Whether the indices are neighbours. Otherwise their dimensions come first in `shape`.
    is_adjacent: bool,
    /// The elements in the dimensions after the last index.
    run: usize,
}

impl<'a> Selection<'a> {
    fn new(call: &Call<'a>, sizes: &Shape, list: TensorList<'a>) -> Result<Self> {
        let strides = dims::row_major_strides(sizes);
        let [mut free_sizes, mut free_strides] = [Shape::SCALAR; 2];
        let (mut picks, mut is_adjacent) = (None, true);
        // The next dimension, and the one after the last that was indexed.
        let (mut dim, mut end) = (0, 0);
        for item in 0..list.len() {
            let Some(index) = list.optional(item)?.map(View::from) else {
                dim += 1;
                continue;
            };
            let is_mask = matches!(index.dtype, ScalarType::Bool | ScalarType::U8);
            let covered = if is_mask { index.rank() } else { 1 };
            ensure!(dim + covered <= sizes.len(), "there are too many indices for shape {sizes}");
            is_adjacent &= picks.is_none() || dim == end;
            for free in end..dim {
                free_sizes.push(sizes[free])?;
                free_strides.push(strides[free])?;
            }
            let offsets = match is_mask {
                true => mask_offsets(call, &index, sizes, dim)?,
                false => index_offsets(call, &index, dim, sizes[dim], strides[dim])?,
            };
            picks = Some(picks.map_or(Ok(offsets), |picks| add(call, [picks, offsets]))?);
            dim += covered;
            end = dim;
        }
        let picks = picks.map_or_else(|| call.number(0), Ok)?;
        let shape = match is_adjacent {
            true => dims::concat(&[&free_sizes, picks.shape(), &sizes[end..]])?,
            false => dims::concat(&[picks.shape(), &free_sizes, &sizes[end..]])?,
        };
        let (free, run) = ([free_sizes, free_strides], dims::product(&sizes[end..]));
        Ok(Self { shape, picks, free, is_adjacent, run })
    }

    /// The positions of the picked elements, of which there are some.
    fn grid(&self, call: &Call<'a>) -> Result<Grid<'a>> {
        let picks = call.indices(&self.picks)?;
        let picks = &*call.tabulate(picks.len(), |index| picks[index] as usize)?;
        let [sizes, strides] = &self.free;
        let free = &*call.offsets(sizes, &|dim, index| index * strides[dim])?;
        let (rows, columns) = if self.is_adjacent { (free, picks) } else { (picks, free) };
        Ok(Grid { rows, columns, run: self.run })
    }
}

fn index_offsets<'a>(
    call: &Call<'a>,
    index: &View<'a>,
    dim: usize,
    size: usize,
    stride: usize,
) -> Result<View<'a>> {
    let offsets = call.take(index.numel())?;
    for (offset, &index) in offsets.iter_mut().zip(call.indices(index)?) {
        *offset = (dims::wrap_index(index, dim, size)? * stride) as i64;
    }
    Ok(View::of_slice(offsets, index.shape()))
}

/// A mask stands for the indices of its true elements, in as many dimensions as it has.
fn mask_offsets<'a>(
    call: &Call<'a>,
    mask: &View<'a>,
    sizes: &Shape,
    dim: usize,
) -> Result<View<'a>> {
    let (covered, after) = sizes[dim..].split_at(mask.rank());
    mask.require_shape("the mask", covered)?;
    let (positions, stride) = (true_positions(call, mask)?, dims::product(after));
    let offsets = call.tabulate(positions.len(), |index| (positions[index] * stride) as i64)?;
    Ok(View::of_slice(offsets, &[positions.len()].into()))
}

fn add<'a>(call: &Call<'a>, terms: [View<'a>; 2]) -> Result<View<'a>> {
    let shape = dims::broadcast(terms.iter().map(|term| &**term.shape()))?;
    let sums: &mut [i64] = call.take(shape.numel())?;
    call.map(&terms, ViewMut::of_slice(sums, &shape), |[a, b]: [Int; 2]| a + b)?;
    Ok(View::of_slice(sums, &shape))
}

fn index(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let selection = Selection::new(call, input.shape(), call.tensors(1)?)?;
    let out = call.result(&selection.shape)?;
    if out.is_empty() {
        return Ok(());
    }
    selection.grid(call)?.gather(call, &input, out)
}

fn put(call: &Call<'_>, out: ViewMut<'_>) -> Result<()> {
    let selection = Selection::new(call, out.shape(), call.tensors(1)?)?;
    let mut values = call.input(2)?;
    while values.rank() > selection.shape.len() && values.shape()[0] == 1 {
        values = values.selected(0, 0);
    }
    let values = values.expanded(&selection.shape)?;
    if values.is_empty() {
        return Ok(());
    }
    let grid = selection.grid(call)?;
    if call.bool(3)? { grid.add(call, &values, out) } else { grid.scatter(call, &values, out) }
}
