//! Views, copies, casts, joins and fills.

use unladen_backend_api::internal::Known;
use unladen_engine::graph::{Datatype, Dims, MAX_INPUTS, Op, Size, Sizes, ValueId};

use super::Lifter;
use super::lifter::axis_among;

/// A copy, to another dim order or type of float too. The engine converts where a reader needs it.
pub(crate) fn copy(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.tensor(0)?;
    let to = lifter.result_datatype()?;
    if to == Datatype::Bool && lifter.datatype(input) != to {
        return None;
    }
    lifter.write(lifter.result(), to, Op::Copy, &[input])
}

pub(crate) fn view(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let mut inputs = vec![lifter.tensor(0)?];
    let sizes = sizes(lifter, 1, &mut inputs)?;
    lifter.finish(Op::View(sizes), &inputs)
}

pub(crate) fn expand(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let mut inputs = vec![lifter.tensor(0)?];
    let sizes = sizes(lifter, 1, &mut inputs)?;
    lifter.finish(Op::Expand(sizes), &inputs)
}

fn sizes(lifter: &mut Lifter<'_, '_>, position: usize, inputs: &mut Vec<ValueId>) -> Option<Sizes> {
    let items = lifter.list(position)?.iter();
    Sizes::new(&items.map(|&item| lifter.size(item, inputs)).collect::<Option<Vec<_>>>()?)
}

pub(crate) fn unsqueeze(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.tensor(0)?;
    let axis = axis_among(lifter.int(1)?, lifter.dims(input).len() + 1)?;
    lifter.finish(Op::Unsqueeze { axis }, &[input])
}

pub(crate) fn squeeze(lifter: &mut Lifter<'_, '_>, dims: &[i64]) -> Option<()> {
    let mut value = lifter.tensor(0)?;
    let shape = lifter.dims(value);
    let axes: Vec<_> =
        dims.iter().map(|&dim| axis_among(dim, shape.len())).collect::<Option<_>>()?;
    for axis in (0..shape.len()).rev().filter(|axis| axes.contains(axis) && shape[*axis] == 1) {
        value = lifter.apply(Op::Squeeze { axis }, &[value])?;
    }
    lifter.finish(Op::Copy, &[value])
}

pub(crate) fn permute(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.tensor(0)?;
    let rank = lifter.dims(input).len();
    let order = lifter.ints(1)?.into_iter().map(|dim| axis_among(dim, rank));
    let permutation = Dims::new(&order.collect::<Option<Vec<_>>>()?)?;
    if permutation.len() != rank || !(0..rank).all(|axis| permutation.contains(&axis)) {
        return None;
    }
    lifter.finish(Op::Transpose { permutation }, &[input])
}

pub(crate) fn transpose(lifter: &mut Lifter<'_, '_>, first: i64, second: i64) -> Option<()> {
    let input = lifter.tensor(0)?;
    let rank = lifter.dims(input).len();
    let permutation = swap(rank, axis_among(first, rank)?, axis_among(second, rank)?);
    lifter.finish(Op::Transpose { permutation }, &[input])
}

/// The permutation that exchanges two axes.
pub(super) fn swap(rank: usize, first: usize, second: usize) -> Dims {
    let mut permutation = Dims::from_fn(rank, |axis| axis);
    permutation.swap(first, second);
    permutation
}

pub(crate) fn slice(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let mut inputs = vec![lifter.tensor(0)?];
    let axis = lifter.axis(1, inputs[0])?;
    let start = if lifter.is_none(2) { 0 } else { lifter.int(2)? };
    let end = match lifter.known(3) {
        Known::None => Size::Fixed(i64::MAX),
        _ => lifter.size(lifter.argument(3), &mut inputs)?,
    };
    let step = usize::try_from(lifter.int(4)?).ok().filter(|&step| step > 0)?;
    lifter.finish(Op::Narrow { axis, start, end, step }, &inputs)
}

pub(crate) fn select(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.tensor(0)?;
    let axis = lifter.axis(1, input)?;
    let start = lifter.int(2)?;
    let end = if start == -1 { i64::MAX } else { start.checked_add(1)? };
    let row = lifter.apply(narrow(axis, start, end), &[input])?;
    lifter.finish(Op::Squeeze { axis }, &[row])
}

fn narrow(axis: usize, start: i64, end: i64) -> Op {
    Op::Narrow { axis, start, end: Size::Fixed(end), step: 1 }
}

pub(crate) fn split_with_sizes(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.tensor(0)?;
    let axis = lifter.axis(2, input)?;
    let lens = lifter.ints(1)?;
    let pieces = lifter.list(3).filter(|pieces| pieces.len() == lens.len())?;
    let mut start = 0_i64;
    for (&piece, len) in pieces.iter().zip(lens) {
        let end = start.checked_add(len).filter(|_| len > 0)?;
        lifter.write(piece, lifter.datatype(input), narrow(axis, start, end), &[input])?;
        start = end;
    }
    (start == lifter.dims(input)[axis] as i64).then_some(())
}

pub(crate) fn cat(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let mut parts: Vec<_> =
        lifter.list(0)?.iter().map(|&it| lifter.read(it)).collect::<Option<_>>()?;
    let &first = parts.first()?;
    if parts.iter().any(|&part| lifter.datatype(part) != lifter.datatype(first)) {
        return None;
    }
    let join = Op::Concat { axis: lifter.axis(1, first)? };
    while parts.len() > MAX_INPUTS {
        parts =
            parts.chunks(MAX_INPUTS).map(|some| lifter.apply(join, some)).collect::<Option<_>>()?;
    }
    lifter.finish(if parts.len() == 1 { Op::Copy } else { join }, &parts)
}

pub(crate) fn pad(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    let rank = lifter.dims(input).len();
    let amounts = lifter.ints(1)?;
    let (pairs, []) = amounts.as_chunks::<2>() else { return None };
    let mut before = Dims::from_fn(rank, |_| 0);
    let mut after = before;
    for (from_end, &[first, last]) in pairs.iter().enumerate() {
        let axis = rank.checked_sub(from_end + 1)?;
        before[axis] = first.try_into().ok()?;
        after[axis] = last.try_into().ok()?;
    }
    lifter.finish(Op::Pad { before, after, value: lifter.number(2)? }, &[input])
}

pub(crate) fn full_like(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let like = lifter.tensor(0)?;
    let (datatype, number) = fill(lifter, 1)?;
    lifter.write(lifter.result(), datatype, Op::ExpandLike, &[number, like])
}

pub(crate) fn full(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let (datatype, number) = fill(lifter, 1)?;
    let mut inputs = vec![number];
    let sizes = sizes(lifter, 0, &mut inputs)?;
    lifter.write(lifter.result(), datatype, Op::Expand(sizes), &inputs)
}

pub(crate) fn scalar_tensor(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let (datatype, number) = fill(lifter, 0)?;
    lifter.write(lifter.result(), datatype, Op::Copy, &[number])
}

/// The type of the result, and the number at `position` as one of its elements.
fn fill(lifter: &mut Lifter<'_, '_>, position: usize) -> Option<(Datatype, ValueId)> {
    let datatype = lifter.result_datatype()?;
    let number = match datatype {
        Datatype::F32 => lifter.number(position)?,
        Datatype::Bool => lifter.flag(position)?.into(),
        _ => return None,
    };
    Some((datatype, lifter.literal(number)))
}
