//! Operators that rank elements: sorting, extremes with their positions, and searching.

use super::shared::{on_dim, one_on_dim};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("argmax", One(|b, a| position(b, a, Op::Argmax))),
    ("argmin", One(|b, a| position(b, a, Op::Argmin))),
    ("max.dim", Many(|b, a| extreme(b, a, Op::Amax, Op::Argmax))),
    ("min.dim", Many(|b, a| extreme(b, a, Op::Amin, Op::Argmin))),
    (
        "topk",
        Many(|b, a| {
            let largest = a.ignore(&["sorted"]).flag_or("largest", true);
            top(b, a.x()?, a.size_or("k", 1), a.int("dim", -1), largest)
        }),
    ),
    ("sort", Many(|b, a| sort(b, a, -1))),
    ("argsort", One(|b, a| Ok(sort(b, a, -1)?[1]))),
    ("msort", One(|b, a| Ok(sort(b, a, 0)?[0]))),
    ("kthvalue", Many(|b, a| ranked(b, a, a.x()?, |_| a.size_or("k", 1)))),
    ("median", Many(median)),
    ("quantile", One(quantile)),
    ("_unique2", Many(|b, a| unique(b, a, true))),
    ("unique_consecutive", Many(|b, a| unique(b, a, false))),
    ("cummin", Many(|b, a| running_minimum(b, a.x()?, a.int("dim", 0)))),
    ("cummax", Many(running_maximum)),
    ("bucketize", One(|b, a| search(b, a.tensor("boundaries")?, a.arg("self"), is_right(a)))),
    ("searchsorted", One(search_sorted)),
    ("isin", One(is_in)),
];

fn position(b: &Builder, a: &Arguments, op: Op) -> Result<Value> {
    let (x, keep) = (a.x()?, a.flag("keepdim"));
    if a.has("dim") {
        return one_on_dim(b, x, a.int("dim", 0), |x, dim| {
            b.call(op, args![numeric(b, x)?, dim, keep])
        });
    }
    let position = b.call(op, args![b.flatten(x, 0, -1)?, 0, false])?;
    b.view(position, vec![1.into(); if keep { b.rank(x)? } else { 0 }])
}

/// The kernels that rank do not take bools.
fn numeric(b: &Builder, x: Value) -> Result<Value> {
    if b.dtype(x)? == ScalarType::Bool { b.cast(x, ScalarType::U8) } else { Ok(x) }
}

fn extreme(b: &Builder, a: &Arguments, value: Op, place: Op) -> Result<Vec<Value>> {
    Ok(vec![
        b.reduce(value, a.x()?, &[a.int("dim", 0)], a.flag("keepdim"))?,
        position(b, a, place)?,
    ])
}

/// The `count` first elements in order, and their positions.
pub(super) fn top(
    b: &Builder,
    x: Value,
    count: Size,
    dim: i64,
    largest: bool,
) -> Result<Vec<Value>> {
    on_dim(b, numeric(b, x)?, dim, |x, dim| b.call_all(Op::Topk, args![x, count, dim, largest]))
}

fn sort(b: &Builder, a: &Arguments, default_dim: i64) -> Result<Vec<Value>> {
    let descending = a.ignore(&["stable"]).flag("descending");
    on_dim(b, a.x()?, a.int("dim", default_dim), |x, dim| {
        top(b, x, b.size(x, dim)?, dim as i64, descending)
    })
}

/// The element whose rank, counted from 1, `rank` gives for the length, and its position.
fn ranked(b: &Builder, a: &Arguments, x: Value, rank: impl Fn(Size) -> Size) -> Result<Vec<Value>> {
    let keep = a.flag("keepdim");
    on_dim(b, x, a.int("dim", -1), |x, dim| {
        let last = |all| if keep { b.narrow(all, dim, -1, 1) } else { b.select(all, dim, -1) };
        top(b, x, rank(b.size(x, dim)?), dim as i64, false)?.into_iter().map(last).collect()
    })
}

fn median(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    let x = if a.has("dim") { a.x()? } else { b.flatten(a.x()?, 0, -1)? };
    let middle = ranked(b, a, x, |length| length.ceil_div(2))?;
    // The greatest element is one that is not a number, if there is any, and then so is the median.
    let greatest = ranked(b, a, x, |length| length)?;
    let is_number = b.binary(Op::Eq, greatest[0], greatest[0])?;
    middle.into_iter().zip(greatest).map(|(own, nan)| b.choose(is_number, own, nan)).collect()
}

fn quantile(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, dim) = (a.x()?, a.int("dim", 0));
    let rows = if a.has("dim") { shared::with_rank(b, x, 1)? } else { b.flatten(x, 0, -1)? };
    let (rows, length) = (b.move_dim(rows, dim, 0)?, b.size(rows, dim)?);
    let sorted = top(b, rows, length.clone(), 0, false)?[0];
    let place = b.mul(b.operand(a.arg("q"), b.dtype(x)?)?, length - 1)?;
    let at = |op| shared::pick(b, sorted, 0, b.unary(op, place)?);
    let fraction = b.sub(place, b.unary(Op::Floor, place)?)?;
    let fraction = shared::with_trailing(b, fraction, b.rank(rows)? - 1)?;
    let values = match a.text("interpolation", "linear") {
        "lower" => at(Op::Floor)?,
        "higher" => at(Op::Ceil)?,
        "nearest" => at(Op::Round)?,
        "midpoint" => pointwise::lerp(b, at(Op::Floor)?, at(Op::Ceil)?, 0.5)?,
        _ => pointwise::lerp(b, at(Op::Floor)?, at(Op::Ceil)?, fraction)?,
    };
    let greatest = b.select(sorted, 0, -1)?;
    let values = b.choose(b.unary(Op::IsNan, greatest)?, greatest, values)?;
    let dims = if a.has("dim") { vec![dim] } else { Vec::new() };
    let reduced = b.sizes(b.sum(x, &dims, a.flag("keepdim"))?)?;
    b.view(values, [b.sizes(place)?, reduced].concat())
}

/// The first element of each run of equal ones, each element's run, and the length of each run.
fn unique(b: &Builder, a: &Arguments, sorts: bool) -> Result<Vec<Value>> {
    let x = a.ignore(&["sorted"]).x()?;
    let (flat, length) = (b.flatten(x, 0, -1)?, b.tensor(x)?.numel());
    let ordered = if sorts { top(b, flat, length.clone(), 0, false)?[0] } else { flat };
    let differs =
        b.binary(Op::Ne, b.slice(ordered, 0, 1, &length, 1)?, b.slice(ordered, 0, 0, -1, 1)?)?;
    let begins = b.pad(b.cast(differs, ScalarType::I64)?, 0, length.at_most(1), 0, 1)?;
    let values = b.index_select(ordered, 0, b.call(Op::Nonzero, args![begins])?)?;
    let mut runs = b.sub(b.along(Op::Cumsum, begins, 0)?, 1)?;
    let ones = b.full(sizes![length], 1, ScalarType::I64)?;
    let counts = shared::accumulate(b, ones, 0, runs, b.size(values, 0)?)?;
    if sorts {
        runs = search(b, values, flat.into(), false)?;
    }
    let if_asked =
        |name, value| if a.flag(name) { Ok(value) } else { b.full(sizes![0], 0, ScalarType::I64) };
    Ok(vec![
        values,
        if_asked("return_inverse", b.view(runs, b.sizes(x)?)?)?,
        if_asked("return_counts", counts)?,
    ])
}

fn running_minimum(b: &Builder, x: Value, dim: i64) -> Result<Vec<Value>> {
    on_dim(b, x, dim, |x, dim| b.call_all(Op::Cummin, args![x, dim]))
}

fn running_maximum(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    // Negating the lowest integer would overflow, and inverting its bits reverses the order too.
    let reverse = if b.dtype(a.x()?)?.is_float() { Op::Neg } else { Op::BitwiseNot };
    let results = running_minimum(b, b.unary(reverse.clone(), a.x()?)?, a.int("dim", 0))?;
    Ok(vec![b.unary(reverse, results[0])?, results[1]])
}

fn is_right(a: &Arguments) -> bool {
    a.ignore(&["out_int32"]).flag("right") | (a.text("side", "left") == "right")
}

/// How many of the sorted `edges` lie below each value, or with `right` not above it.
pub(super) fn search(b: &Builder, edges: Value, values: Arg, right: bool) -> Result<Value> {
    let dtype = b.result_type(&Op::Bucketize, &[edges.into(), values.clone()])?;
    let (edges, values) = (b.cast(edges, dtype)?, b.operand(values, dtype)?);
    if b.rank(edges)? == 1 {
        return b.call(Op::Bucketize, args![values, edges, false, right]);
    }
    let op = if right { Op::Gt } else { Op::Ge };
    let above = b.binary(op, b.unsqueeze(edges, -2)?, b.unsqueeze(values, -1)?)?;
    b.sub(b.size(edges, -1)?, b.sum(b.cast(above, ScalarType::I64)?, &[-1], false)?)
}

fn search_sorted(b: &Builder, a: &Arguments) -> Result<Value> {
    let mut edges = a.x()?;
    if let Some(sorter) = a.optional("sorter") {
        edges = b.call(Op::Gather, args![edges, b.dim(edges, -1)?, sorter])?;
    }
    search(b, edges, a.arg("self"), is_right(a))
}

fn is_in(b: &Builder, a: &Arguments) -> Result<Value> {
    let both =
        [a.arg_or("elements", a.arg("element")), a.arg_or("test_elements", a.arg("test_element"))];
    let dtype = b.result_type(&Op::Eq, &both)?;
    let [x, known] = both.map(|operand| b.operand(operand, dtype));
    let equal = b.binary(Op::Eq, b.unsqueeze(x?, -1)?, b.flatten(known?, 0, -1)?)?;
    let found = b.reduce(Op::Any, equal, &[-1], false)?;
    if a.ignore(&["assume_unique"]).flag("invert") {
        b.unary(Op::LogicalNot, found)
    } else {
        Ok(found)
    }
}
