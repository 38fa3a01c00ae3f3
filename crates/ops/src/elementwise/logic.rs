//! Logical and bitwise operators.

use std::num::Wrapping;

use unladen_backend_api::Result;
use unladen_kernels::elementwise::Binary;
use unladen_tensor::ScalarType;

use super::{Operands, pair};
use crate::lift;
use crate::support::{Call, Domain, Int, Truth, refuse_dtype};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::logical_not.out", 1, logical_not).lifted(lift::not),
    Row::out("aten::logical_and.out", 2, |call| logical(call, Gate::And))
        .lifted(|it| lift::gate(it, Binary::Minimum)),
    Row::out("aten::logical_or.out", 2, |call| logical(call, Gate::Or))
        .lifted(|it| lift::gate(it, Binary::Maximum)),
    Row::out("aten::logical_xor.out", 2, |call| logical(call, Gate::Xor))
        .lifted(|it| lift::gate(it, Binary::NotEqual)),
    Row::out("aten::bitwise_not.out", 1, bitwise_not).lifted(lift::not),
    Row::out("aten::bitwise_and.Tensor_out", 2, |call| bitwise(call, Gate::And))
        .lifted(|it| lift::gate(it, Binary::Minimum)),
    Row::out("aten::bitwise_and.Scalar_out", 2, |call| bitwise(call, Gate::And)),
    Row::out("aten::bitwise_or.Tensor_out", 2, |call| bitwise(call, Gate::Or))
        .lifted(|it| lift::gate(it, Binary::Maximum)),
    Row::out("aten::bitwise_or.Scalar_out", 2, |call| bitwise(call, Gate::Or)),
    Row::out("aten::bitwise_xor.Tensor_out", 2, |call| bitwise(call, Gate::Xor))
        .lifted(|it| lift::gate(it, Binary::NotEqual)),
    Row::out("aten::bitwise_xor.Scalar_out", 2, |call| bitwise(call, Gate::Xor)),
    Row::out("aten::bitwise_left_shift.Tensor_out", 2, shift_left),
    Row::out("aten::bitwise_left_shift.Tensor_Scalar_out", 2, shift_left),
    Row::out("aten::bitwise_right_shift.Tensor_out", 2, shift_right),
    Row::out("aten::bitwise_right_shift.Tensor_Scalar_out", 2, shift_right),
];

#[derive(Clone, Copy)]
enum Gate {
    And,
    Or,
    Xor,
}

fn logical_not(call: &Call<'_>) -> Result<()> {
    let inputs = [call.input(0)?];
    call.map(&inputs, call.broadcast_result(&inputs)?, |[a]: [Truth; 1]| Truth::new(!a.get()))
}

fn logical(call: &Call<'_>, gate: Gate) -> Result<()> {
    let inputs = pair(call)?;
    let out = call.broadcast_result(&inputs)?;
    match gate {
        Gate::And => call.map(&inputs, out, |[a, b]: [Truth; 2]| Truth::new(a.get() & b.get())),
        Gate::Or => call.map(&inputs, out, |[a, b]: [Truth; 2]| Truth::new(a.get() | b.get())),
        Gate::Xor => call.map(&inputs, out, |[a, b]: [Truth; 2]| Truth::new(a.get() ^ b.get())),
    }
}

fn bitwise_not(call: &Call<'_>) -> Result<()> {
    let inputs = [call.input(0)?];
    match inputs[0].dtype {
        ScalarType::Bool => logical_not(call),
        dtype if dtype.is_integer() => {
            call.map(&inputs, call.broadcast_result(&inputs)?, |[a]: [Int; 1]| !a)
        }
        dtype => refuse_dtype(dtype),
    }
}

fn bitwise(call: &Call<'_>, gate: Gate) -> Result<()> {
    if pair(call)?.iter().all(|input| input.dtype == ScalarType::Bool) {
        return logical(call, gate);
    }
    match gate {
        Gate::And => integers(call, |a, b| a & b),
        Gate::Or => integers(call, |a, b| a | b),
        Gate::Xor => integers(call, |a, b| a ^ b),
    }
}

/// A count that is negative or too large shifts every bit out.
fn shift_left(call: &Call<'_>) -> Result<()> {
    integers(call, |a, count| a.unbounded_shl(count.try_into().unwrap_or(u32::MAX)))
}

fn shift_right(call: &Call<'_>) -> Result<()> {
    integers(call, |a, count| a.unbounded_shr(count.try_into().unwrap_or(u32::MAX)))
}

fn integers(call: &Call<'_>, function: impl Fn(i64, i64) -> i64 + Sync) -> Result<()> {
    let Operands { inputs, dtype, out } = Operands::promoted(call, pair(call)?)?;
    match Domain::of(dtype)? {
        Domain::Int => call.map(&inputs, out, |[a, b]: [Int; 2]| Wrapping(function(a.0, b.0))),
        _ => refuse_dtype(dtype),
    }
}
