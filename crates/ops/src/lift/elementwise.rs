//! Arithmetic, activations, comparisons and masks.

use unladen_backend_api::internal::Known;
use unladen_engine::graph::{Datatype, Op};
use unladen_kernels::elementwise::{Binary, Clamp, Unary};

use super::Lifter;

pub(crate) fn unary(lifter: &mut Lifter<'_, '_>, function: Unary) -> Option<()> {
    let input = lifter.floats(0)?;
    lifter.finish(Op::Unary(function), &[input])
}

pub(crate) fn gelu(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    match lifter.known(1) {
        Known::Text("none") => unary(lifter, Unary::Gelu),
        Known::Text("tanh") => unary(lifter, Unary::GeluTanh),
        _ => None,
    }
}

pub(crate) fn elu(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    if [lifter.number(2)?, lifter.number(3)?] != [1.0; 2] {
        return None;
    }
    unary(lifter, Unary::Elu(lifter.number(1)?))
}

pub(crate) fn power(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    match lifter.scalar(1)?.to_f64() {
        2.0 => unary(lifter, Unary::Square),
        0.5 => unary(lifter, Unary::Sqrt),
        -0.5 => unary(lifter, Unary::Rsqrt),
        -1.0 => unary(lifter, Unary::Reciprocal),
        3.0 => {
            let base = lifter.floats(0)?;
            let square = lifter.apply(Op::Unary(Unary::Square), &[base])?;
            lifter.finish(Op::Binary(Binary::Multiply), &[square, base])
        }
        _ => None,
    }
}

pub(crate) fn relu(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    lifter.finish_clamp(input, Clamp { min: 0.0, ..Clamp::NONE })
}

pub(crate) fn clamp(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let bound = |position, default: f32| match lifter.known(position) {
        Known::None => Some(default),
        _ => lifter.number(position).filter(|bound| !bound.is_nan()),
    };
    let clamp = Clamp { min: bound(1, Clamp::NONE.min)?, max: bound(2, Clamp::NONE.max)? };
    let input = lifter.floats(0).filter(|_| clamp != Clamp::NONE)?;
    lifter.finish_clamp(input, clamp)
}

pub(crate) fn binary(lifter: &mut Lifter<'_, '_>, function: Binary) -> Option<()> {
    let operands = [lifter.floats(0)?, lifter.operand(1)?];
    lifter.finish(Op::Binary(function), &operands)
}

/// A sum or a difference, unless its second operand has a factor.
pub(crate) fn sum(lifter: &mut Lifter<'_, '_>, function: Binary) -> Option<()> {
    lifter.scalar(2).filter(|alpha| alpha.to_f64() == 1.0)?;
    binary(lifter, function)
}

pub(crate) fn reversed_difference(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    lifter.scalar(2).filter(|alpha| alpha.to_f64() == 1.0)?;
    let operands = [lifter.operand(1)?, lifter.floats(0)?];
    lifter.finish(Op::Binary(Binary::Subtract), &operands)
}

/// Compares the arguments at these positions, of which the first argument is a tensor.
pub(crate) fn compare(
    lifter: &mut Lifter<'_, '_>,
    function: Binary,
    order: [usize; 2],
) -> Option<()> {
    let operands = [lifter.floats(0)?, lifter.operand(1)?];
    let operands = order.map(|position| operands[position]);
    lifter.write(lifter.result(), Datatype::Bool, Op::Binary(function), &operands)
}

pub(crate) fn not(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let operands = [lifter.flags(0)?, lifter.literal(0.0)];
    lifter.finish(Op::Binary(Binary::Equal), &operands)
}

/// `function` of truth values as 0 and 1, such as their minimum for `and`.
pub(crate) fn gate(lifter: &mut Lifter<'_, '_>, function: Binary) -> Option<()> {
    let operands = [lifter.flags(0)?, lifter.flags(1)?];
    lifter.finish(Op::Binary(function), &operands)
}

pub(crate) fn choose(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let inputs = [lifter.flags(0)?, lifter.floats(1)?, lifter.floats(2)?];
    lifter.write(lifter.result(), Datatype::F32, Op::Where, &inputs)
}

pub(crate) fn masked_fill(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let inputs = [lifter.flags(1)?, lifter.operand(2)?, lifter.floats(0)?];
    lifter.write(lifter.result(), Datatype::F32, Op::Where, &inputs)
}
