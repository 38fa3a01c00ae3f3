//! Softmax, norms and reductions.

use unladen_engine::graph::{Datatype, Dims, Op, Sizes, ValueId};
use unladen_kernels::elementwise::{Binary, Unary};

use super::lifter::axis_among;
use super::moves::swap;
use super::{Lifter, images};

const ADD: Op = Op::Binary(Binary::Add);
const MULTIPLY: Op = Op::Binary(Binary::Multiply);

pub(crate) fn softmax(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    let result = along(lifter, Op::Softmax, input, lifter.axis(1, input)?)?;
    lifter.finish(Op::Copy, &[result])
}

/// Applies a node that works along the last axis to another.
fn along(lifter: &mut Lifter<'_, '_>, op: Op, input: ValueId, axis: usize) -> Option<ValueId> {
    let rank = lifter.dims(input).len();
    let permutation = swap(rank, axis, rank - 1);
    let rows = lifter.transposed(input, permutation)?;
    let result = lifter.apply(op, &[rows])?;
    lifter.transposed(result, permutation)
}

fn reduce(lifter: &mut Lifter<'_, '_>, op: Op, input: ValueId, axis: usize) -> Option<()> {
    let result = along(lifter, op, input, axis)?;
    lifter.finish(if lifter.flag(2)? { Op::Copy } else { Op::Squeeze { axis } }, &[result])
}

pub(crate) fn any(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.flags(0)?;
    reduce(lifter, Op::Any, input, lifter.axis(1, input)?)
}

/// Along one axis, or over each plane of a batch of images.
pub(crate) fn mean(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    let rank = lifter.dims(input).len();
    let axes = lifter.ints(1)?.into_iter().map(|dim| axis_among(dim, rank));
    match axes.collect::<Option<Vec<_>>>()?[..] {
        [axis] => reduce(lifter, Op::Mean, input, axis),
        [2, 3] | [3, 2] if rank == 4 => images::plane_means(lifter, input, lifter.flag(2)?),
        _ => None,
    }
}

/// Leaves out the statistics.
pub(crate) fn layer_norm(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    let &width = lifter.dims(input).last()?;
    if lifter.ints(1)? != [width as i64] {
        return None;
    }
    let norm = Op::LayerNorm { epsilon: lifter.number(4)? };
    let (op, inputs) = match [vector(lifter, 2, width)?, vector(lifter, 3, width)?] {
        [Some(scale), Some(bias)] => (norm, vec![input, scale, bias]),
        [Some(scale), None] => (MULTIPLY, vec![lifter.apply(norm, &[input])?, scale]),
        [None, Some(bias)] => (ADD, vec![lifter.apply(norm, &[input])?, bias]),
        [None, None] => (norm, vec![input]),
    };
    lifter.write(lifter.argument(5), Datatype::F32, op, &inputs)
}

/// With given statistics, a batch norm is a scale and a shift for each channel.
pub(crate) fn batch_norm(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    let dims = lifter.dims(input);
    let &channels = dims.get(1)?;
    let mean = vector(lifter, 3, channels)??;
    let variance = vector(lifter, 4, channels)??;
    let epsilon = lifter.literal(lifter.number(6)?);

    let variance = lifter.apply(ADD, &[variance, epsilon])?;
    let mut scale = lifter.apply(Op::Unary(Unary::Rsqrt), &[variance])?;
    if let Some(weight) = vector(lifter, 1, channels)? {
        scale = lifter.apply(MULTIPLY, &[scale, weight])?;
    }
    let scaled_mean = lifter.apply(MULTIPLY, &[mean, scale])?;
    let shift = match vector(lifter, 2, channels)? {
        Some(bias) => lifter.apply(Op::Binary(Binary::Subtract), &[bias, scaled_mean])?,
        None => lifter.apply(Op::Unary(Unary::Negate), &[scaled_mean])?,
    };

    let per_channel = Dims::from_fn(dims.len() - 1, |axis| if axis == 0 { channels } else { 1 });
    let per_channel = Op::View(Sizes::fixed(&per_channel));
    let scale = lifter.apply(per_channel, &[scale])?;
    let shift = lifter.apply(per_channel, &[shift])?;
    let scaled = lifter.apply(MULTIPLY, &[input, scale])?;
    lifter.write(lifter.argument(7), Datatype::F32, ADD, &[scaled, shift])
}

/// An optional tensor of `len` elements. The outer `None` is for any other argument.
pub(super) fn vector(
    lifter: &mut Lifter<'_, '_>,
    position: usize,
    len: usize,
) -> Option<Option<ValueId>> {
    if lifter.is_none(position) {
        return Some(None);
    }
    lifter.floats(position).filter(|&id| *lifter.dims(id) == [len]).map(Some)
}
