//! Matrix products.

use unladen_engine::graph::{Op, ValueId};
use unladen_kernels::elementwise::Binary;

use super::Lifter;

/// `a · b`, where `b` is `[inputs, outputs]`.
const PRODUCT: Op = Op::FullyConnected { transposed: true };

pub(crate) fn product(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let [left, right] = factors(lifter, 0, 2)?;
    if is_layer_on_columns(lifter, [left, right]) {
        return layer_on_columns(lifter, &[right, left]);
    }
    lifter.finish(PRODUCT, &[left, right])
}

pub(crate) fn batched_product(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let [left, right] = factors(lifter, 0, 3)?;
    // The node would broadcast.
    if lifter.dims(left)[0] != lifter.dims(right)[0] {
        return None;
    }
    lifter.finish(Op::BatchMatMul { transposed: false }, &[left, right])
}

pub(crate) fn add_product(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    if [lifter.scalar(3)?.to_f64(), lifter.scalar(4)?.to_f64()] != [1.0; 2] {
        return None;
    }
    let addend = lifter.floats(0)?;
    let is_static = lifter.is_static();
    let [left, right] = factors(lifter, 1, 2)?;
    if is_static && *lifter.dims(addend) == [lifter.dims(right).width()] {
        return lifter.finish(PRODUCT, &[left, right, addend]);
    }
    let outputs = lifter.dims(left)[0];
    if is_static
        && is_layer_on_columns(lifter, [left, right])
        && *lifter.dims(addend) == [outputs, 1]
    {
        let bias = lifter.relabelled(addend, [outputs].into())?;
        return layer_on_columns(lifter, &[right, left, bias]);
    }
    let product = lifter.apply(PRODUCT, &[left, right])?;
    lifter.finish(Op::Binary(Binary::Add), &[product, addend])
}

pub(crate) fn linear(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let mut inputs = vec![lifter.floats(0)?, lifter.floats(1)?];
    if !lifter.is_none(2) {
        let bias = lifter.floats(2)?;
        inputs.push(bias);
        lifter.dims(inputs[1]).first().filter(|&&outputs| *lifter.dims(bias) == [outputs])?;
    }
    lifter.finish(Op::FullyConnected { transposed: false }, &inputs)
}

/// A program without `linear` can spare its weights a transpose by transposing the activations.
fn is_layer_on_columns(lifter: &Lifter<'_, '_>, [left, right]: [ValueId; 2]) -> bool {
    lifter.is_weight(left) && !lifter.is_weight(right)
}

/// Undoes that, so that the transposes cancel. `inputs` are the columns, the weights and the bias.
fn layer_on_columns(lifter: &mut Lifter<'_, '_>, inputs: &[ValueId]) -> Option<()> {
    let transpose = Op::Transpose { permutation: [1, 0].into() };
    let mut inputs = inputs.to_vec();
    inputs[0] = lifter.apply(transpose, &inputs[..1])?;
    let rows = lifter.apply(Op::FullyConnected { transposed: false }, &inputs)?;
    lifter.finish(transpose, &[rows])
}

/// The two tensors from `first` on, if both have `rank`.
fn factors(lifter: &mut Lifter<'_, '_>, first: usize, rank: usize) -> Option<[ValueId; 2]> {
    let factors = [lifter.floats(first)?, lifter.floats(first + 1)?];
    factors.iter().all(|&factor| lifter.dims(factor).len() == rank).then_some(factors)
}
