//! Comparisons, and operators that choose between their operands.

use unladen_backend_api::Result;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_tensor::ScalarType;

use super::{Operands, pair, round_together, vector};
use crate::lift;
use crate::support::{Call, Domain, Ordered, Truth, View, ensure, refuse, with_domain};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::eq.Tensor_out", 2, |call| equal(call, true))
        .lifted(|it| lift::compare(it, Binary::Equal, [0, 1])),
    Row::out("aten::eq.Scalar_out", 2, |call| equal(call, true))
        .lifted(|it| lift::compare(it, Binary::Equal, [0, 1])),
    Row::out("aten::ne.Tensor_out", 2, |call| equal(call, false))
        .lifted(|it| lift::compare(it, Binary::NotEqual, [0, 1])),
    Row::out("aten::ne.Scalar_out", 2, |call| equal(call, false))
        .lifted(|it| lift::compare(it, Binary::NotEqual, [0, 1])),
    Row::out("aten::lt.Tensor_out", 2, |call| less(call, [0, 1], Strict::Yes))
        .lifted(|it| lift::compare(it, Binary::Less, [0, 1])),
    Row::out("aten::lt.Scalar_out", 2, |call| less(call, [0, 1], Strict::Yes))
        .lifted(|it| lift::compare(it, Binary::Less, [0, 1])),
    Row::out("aten::le.Tensor_out", 2, |call| less(call, [0, 1], Strict::No))
        .lifted(|it| lift::compare(it, Binary::LessEqual, [0, 1])),
    Row::out("aten::le.Scalar_out", 2, |call| less(call, [0, 1], Strict::No))
        .lifted(|it| lift::compare(it, Binary::LessEqual, [0, 1])),
    Row::out("aten::gt.Tensor_out", 2, |call| less(call, [1, 0], Strict::Yes))
        .lifted(|it| lift::compare(it, Binary::Less, [1, 0])),
    Row::out("aten::gt.Scalar_out", 2, |call| less(call, [1, 0], Strict::Yes))
        .lifted(|it| lift::compare(it, Binary::Less, [1, 0])),
    Row::out("aten::ge.Tensor_out", 2, |call| less(call, [1, 0], Strict::No))
        .lifted(|it| lift::compare(it, Binary::LessEqual, [1, 0])),
    Row::out("aten::ge.Scalar_out", 2, |call| less(call, [1, 0], Strict::No))
        .lifted(|it| lift::compare(it, Binary::LessEqual, [1, 0])),
    Row::out("aten::maximum.out", 2, |call| extreme(call, pair(call)?, Binary::Maximum))
        .lifted(|it| lift::binary(it, Binary::Maximum)),
    Row::out("aten::minimum.out", 2, |call| extreme(call, pair(call)?, Binary::Minimum))
        .lifted(|it| lift::binary(it, Binary::Minimum)),
    Row::out("aten::clamp.out", 3, clamp).lifted(lift::clamp),
    Row::out("aten::clamp.Tensor_out", 3, clamp),
    Row::out("aten::hardtanh.out", 3, hardtanh).lifted(lift::clamp),
    Row::out("aten::where.self_out", 3, |call| {
        let mut choices = [call.input(1)?, call.input(2)?];
        let dtype = round_together(call, &mut choices)?;
        select(call, call.input(0)?, choices, dtype)
    })
    .lifted(lift::choose),
    Row::out("aten::masked_fill.Scalar_out", 3, |call| {
        let input = call.input(0)?;
        let value = call.rounded(&call.operand(2)?, input.dtype)?;
        select(call, call.input(1)?, [value, input], input.dtype)
    })
    .lifted(lift::masked_fill),
];

enum Strict {
    Yes,
    No,
}

fn equal(call: &Call<'_>, wanted: bool) -> Result<()> {
    let mut inputs = pair(call)?;
    let (dtype, out) = (round_together(call, &mut inputs)?, call.broadcast_result(&inputs)?);
    with_domain!(any dtype, |T| {
        call.map(&inputs, out, move |[a, b]: [T; 2]| Truth::new((a == b) == wanted))
    })
}

fn less(call: &Call<'_>, [low, high]: [usize; 2], strict: Strict) -> Result<()> {
    let mut inputs = [call.operand(low)?, call.operand(high)?];
    let (dtype, out) = (round_together(call, &mut inputs)?, call.broadcast_result(&inputs)?);
    with_domain!(ordered dtype, |T| match strict {
        Strict::Yes => call.map(&inputs, out, |[a, b]: [T; 2]| Truth::new(a < b)),
        Strict::No => call.map(&inputs, out, |[a, b]: [T; 2]| Truth::new(a <= b)),
    })
}

fn extreme<'a>(call: &Call<'a>, inputs: [View<'a>; 2], function: Binary) -> Result<()> {
    let mut operands = Operands::promoted(call, inputs)?;
    if operands.try_vector(call, function)? {
        return Ok(());
    }
    let Operands { inputs, dtype, out } = operands;
    with_domain!(ordered dtype, |T| match function {
        Binary::Maximum => call.map(&inputs, out, |[a, b]: [T; 2]| a.maximum_of(b)),
        _ => call.map(&inputs, out, |[a, b]: [T; 2]| a.minimum_of(b)),
    })
}

fn clamp(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    match (call.is_none(1), call.is_none(2)) {
        (false, false) => limit(call, [input, call.operand(1)?, call.operand(2)?]),
        (false, true) => extreme(call, [input, call.operand(1)?], Binary::Maximum),
        (true, false) => extreme(call, [input, call.operand(2)?], Binary::Minimum),
        (true, true) => refuse!("needs a lower or an upper bound"),
    }
}

/// Unlike `clamp`, this keeps the dtype of an integer input.
fn hardtanh(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let bound = |position| match call.scalar(position)? {
        bound if input.dtype.is_integer() => call.number(bound.to_i64()),
        bound => call.number(bound),
    };
    limit(call, [input, bound(1)?, bound(2)?])
}

fn limit<'a>(call: &Call<'a>, inputs: [View<'a>; 3]) -> Result<()> {
    let Operands { inputs, dtype, out } = Operands::promoted(call, inputs)?;
    if let ([input, low, high], Domain::Single) = (&inputs, Domain::of(dtype)?)
        && (low.numel(), high.numel()) == (1, 1)
    {
        let (min, max): (f32, f32) = (call.dense(low)?[0], call.dense(high)?[0]);
        if !min.is_nan() && !max.is_nan() {
            return vector(call, Unary::Clamp(Clamp { min, max }), input, out);
        }
    }
    with_domain!(ordered dtype, |T| {
        call.map(&inputs, out, |[x, low, high]: [T; 3]| x.maximum_of(low).minimum_of(high))
    })
}

fn select<'a>(
    call: &Call<'a>,
    condition: View<'a>,
    [yes, no]: [View<'a>; 2],
    dtype: ScalarType,
) -> Result<()> {
    ensure!(
        matches!(condition.dtype, ScalarType::Bool | ScalarType::U8),
        "the condition should be bool, but is {condition}"
    );
    let Operands { inputs, out, .. } = Operands::new(call, [condition, yes, no], dtype)?;
    with_domain!(any dtype, |T| {
        call.map(&inputs, out, |[condition, yes, no]: [T; 3]| {
            if num_traits::Zero::is_zero(&condition) { no } else { yes }
        })
    })
}
