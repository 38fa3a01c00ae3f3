//! Assertions, which become checks in each call.

use std::ops::RangeInclusive;

use super::*;
use crate::graph::Type;

pub(super) const OPERATORS: Table = &[
    // Element types are settled at export, and there is one device.
    ("_assert_tensor_metadata _print", Skip),
    ("_assert_scalar", Scalar(|b, a| assert(b, a, a.arg("self")))),
    (
        "_assert_async",
        Scalar(|b, a| {
            let flag = b.call(Op::Item, args![b.cast(a.x()?, ScalarType::Bool)?])?;
            assert(b, a, flag.into())
        }),
    ),
    ("sym_constrain_range", Scalar(|b, a| constrain(b, a, i64::MIN))),
    ("sym_constrain_range_for_size", Scalar(|b, a| constrain(b, a, 0))),
];

fn assert(b: &Builder, a: &Arguments, condition: Arg) -> Result<Arg> {
    let message = a.text("assert_msg", "a tensor is true");
    // PyTorch wraps a condition in words that mean nothing without its graph.
    let wrapped = message.strip_prefix("Runtime assertion failed for expression ");
    let bare = wrapped.and_then(|rest| rest.rsplit_once(" on node ")).map(|(bare, _)| bare);
    let flag = match condition {
        Arg::Bool(_) => condition,
        Arg::Value(value) if b.ty(value)? == Type::Bool => condition,
        number => b.call(Op::Item, args![b.operand(number, ScalarType::Bool)?])?.into(),
    };
    b.assert(flag, &a.spell_out(bare.unwrap_or(message)))?;
    Ok(Arg::None)
}

fn constrain(b: &Builder, a: &Arguments, least: i64) -> Result<Arg> {
    let size = a.size("size").ok_or_else(|| invalid("`size` must be an integer"))?;
    let bound = |name, default| a.size(name).and_then(|size| size.fixed()).unwrap_or(default);
    let range = bound("min", least)..=bound("max", i64::MAX);
    assert_within(b, &size, range, "an integer that comes from data")?;
    Ok(Arg::None)
}

/// Fails a call in which `size`, which messages know as `name`, is not in `range`.
pub(in crate::pt2) fn assert_within(
    b: &Builder,
    size: &Size,
    range: RangeInclusive<i64>,
    name: &str,
) -> Result<()> {
    let (least, most) = range.into_inner();
    if least > i64::MIN {
        b.assert(b.call(Op::ScalarGe, args![size, least])?.into(), &format!("{name} >= {least}"))?;
    }
    if most < i64::MAX {
        b.assert(b.call(Op::ScalarLe, args![size, most])?.into(), &format!("{name} <= {most}"))?;
    }
    Ok(())
}
