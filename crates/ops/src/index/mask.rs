//! Operators for which the number of true elements, or a sum of counts, decides a size.

use unladen_backend_api::{Args, Result};

use crate::support::{Call, Grid, Truth, View, dims, ensure};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::nonzero.out", 1, nonzero),
    Row::out("aten::masked_select.out", 2, masked_select),
    Row::out("aten::masked_scatter.out", 3, masked_scatter),
    Row::out("aten::repeat_interleave.Tensor_out", 2, repeat_interleave),
];

/// The row-major positions of the elements that are not zero.
pub(super) fn true_positions<'a>(call: &Call<'a>, mask: &View<'a>) -> Result<&'a [usize]> {
    let mask = call.dense::<Truth>(mask)?;
    // Room for all keeps the need for scratch the same whatever the values.
    let (positions, mut count) = (call.take(mask.len())?, 0);
    for (position, flag) in mask.iter().enumerate() {
        positions[count] = position;
        count += usize::from(flag.get());
    }
    Ok(&positions[..count])
}

fn nonzero(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let positions = true_positions(call, &input)?;
    call.produce(call.result(&[positions.len(), input.rank()])?, |indices: &mut [i64]| {
        for (row, mut position) in indices.chunks_mut(input.rank()).zip(positions.iter().copied()) {
            for (index, &size) in row.iter_mut().zip(input.shape().iter()).rev() {
                (*index, position) = ((position % size) as i64, position / size);
            }
        }
        Ok(())
    })
}

/// The first argument broadcast with the second, a mask, and the places that the mask picks.
fn masked<'a>(call: &Call<'a>) -> Result<(View<'a>, &'a [usize])> {
    let (input, mask) = (call.input(0)?, call.input(1)?);
    let shape = dims::broadcast([&**input.shape(), mask.shape()])?;
    Ok((input.expanded(&shape)?, true_positions(call, &mask.expanded(&shape)?)?))
}

fn masked_select(call: &Call<'_>) -> Result<()> {
    let (input, positions) = masked(call)?;
    Grid::points(positions).gather(call, &input, call.result(&[positions.len()])?)
}

fn masked_scatter(call: &Call<'_>) -> Result<()> {
    let ((input, positions), source) = (masked(call)?, call.input(2)?);
    let count = positions.len();
    ensure!(count <= source.numel(), "the mask picks {count} places, but the source is {source}");
    let mut out = call.result(input.shape())?;
    call.copy(&input, out.reborrow())?;
    Grid::points(positions).scatter(call, &source, out)
}

fn repeat_interleave(call: &Call<'_>) -> Result<()> {
    let counts = call.indices(&call.input(0)?)?;
    let total = counts.iter().try_fold(0_usize, |total, &count| {
        dims::at_least(count, "a count", 0).map(|count| total.saturating_add(count))
    })?;
    if let Some(expected) = call.optional(1, Args::int)? {
        ensure!(expected.try_into() == Ok(total), "the counts add up to {total}, not {expected}");
    }
    call.produce(call.result(&[total])?, |mut indices: &mut [i64]| {
        for (index, &count) in (0..).zip(counts) {
            let run;
            (run, indices) = indices.split_at_mut(count as usize);
            run.fill(index);
        }
        Ok(())
    })
}
