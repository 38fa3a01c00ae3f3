//! Operators that write at positions that a tensor gives.

use super::index::{is_mask, plain_indices};
use super::shared::{dims_after, index_at, one_on_dim, positions, with_rank, with_trailing};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("index_put _unsafe_index_put _index_put_impl", One(index_put)),
    ("index_copy", One(|b, a| put_rows(b, a, a.arg("source"), false))),
    ("index_fill", One(|b, a| put_rows(b, a, a.arg("value"), false))),
    (
        "index_add",
        One(|b, a| {
            let source = shared::scaled(b, a.arg("source"), a.arg_or("alpha", 1), a.dtype()?)?;
            put_rows(b, a, source, true)
        }),
    ),
    ("index_reduce", One(index_reduce)),
    ("put", One(put)),
    ("scatter scatter_reduce", One(|b, a| scatter(b, a, a.text("reduce", "")))),
    ("scatter_add", One(|b, a| scatter(b, a, "sum"))),
    (
        "masked_scatter",
        One(|b, a| {
            let both = movement::broadcast_all(b, &[a.x()?, a.tensor("mask")?])?;
            b.call(Op::MaskedScatter, args![both[0], both[1], a.tensor("source")?])
        }),
    ),
    ("bincount", One(bin_count)),
    ("histc", One(histogram)),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reduction {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

impl Reduction {
    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "sum" | "add" => Self::Sum,
            "mean" => Self::Mean,
            "prod" | "multiply" => Self::Product,
            "amax" => Self::Max,
            "amin" => Self::Min,
            _ => return Err(invalid(format!("the reduction {name:?} is unknown"))),
        })
    }
}

fn index_put(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, indices) = (a.ignore(&["unsafe"]).x()?, a.optional_tensors("indices"));
    let (values, accumulate) = (b.operand(a.arg("values"), b.dtype(x)?)?, a.flag("accumulate"));
    // Leading dimensions of size 1 may exceed the rank of what is indexed.
    let values = b.view(values, b.sizes(values)?.into_iter().skip_while(|n| *n == 1).collect())?;
    let mut used = indices.iter().enumerate().filter_map(|(dim, index)| Some((dim, (*index)?)));
    if let (Some((dim, mask)), None) = (used.next(), used.next())
        && is_mask(b, mask)
        && let Some(trailing) = b.rank(x)?.checked_sub(dim + b.rank(mask)?)
        && b.rank(values)? <= trailing
    {
        // The same values go everywhere, so no size need depend on the mask.
        let values = if accumulate { b.add(x, values)? } else { values };
        return b.choose(with_trailing(b, mask, trailing)?, values, x);
    }
    b.call(Op::IndexPut, args![x, plain_indices(b, &indices)?, values, accumulate])
}

fn put_rows(b: &Builder, a: &Arguments, values: Arg, accumulate: bool) -> Result<Value> {
    one_on_dim(b, a.x()?, a.int("dim", 0), |x, dim| {
        let index = b.flatten(b.cast(a.tensor("index")?, ScalarType::I64)?, 0, -1)?;
        let values = b.operand(values, b.dtype(x)?)?;
        b.call(Op::IndexPut, args![x, index_at(dim, index), values, accumulate])
    })
}

fn put(b: &Builder, a: &Arguments) -> Result<Value> {
    let [x, index, source] = ["self", "index", "source"].map(|it| b.flatten(a.tensor(it)?, 0, -1));
    let flat =
        b.call(Op::IndexPut, args![x?, index_at(0, index?), source?, a.flag("accumulate")])?;
    b.view(flat, b.sizes(a.x()?)?)
}

fn index_reduce(b: &Builder, a: &Arguments) -> Result<Value> {
    let (index, source) = (b.flatten(a.tensor("index")?, 0, -1)?, a.tensor("source")?);
    let (reduction, keep) =
        (Reduction::named(a.text("reduce", ""))?, a.flag_or("include_self", true));
    one_on_dim(b, a.x()?, a.int("dim", 0), |x, dim| {
        reduce_rows(b, x, dim, index, with_rank(b, source, 1)?, reduction, keep)
    })
}

/// Combines each position of `source` along `dim` into the one of `x` that the vector `index` gives.
pub(super) fn reduce_rows(
    b: &Builder,
    x: Value,
    dim: usize,
    index: Value,
    source: Value,
    reduction: Reduction,
    include_own: bool,
) -> Result<Value> {
    let index = with_trailing(b, b.cast(index, ScalarType::I64)?, dims_after(b, x, dim)?)?;
    reduce_into(b, x, dim, b.expand(index, b.sizes(source)?)?, source, reduction, include_own)
}

fn scatter(b: &Builder, a: &Arguments, reduction: &str) -> Result<Value> {
    let index = with_rank(b, b.cast(a.tensor("index")?, ScalarType::I64)?, 1)?;
    let (source, include_own) = (a.arg_or("src", a.arg("value")), a.flag_or("include_self", true));
    one_on_dim(b, a.x()?, a.int("dim", 0), |x, dim| {
        let (source, sizes) = (b.operand(source, b.dtype(x)?)?, b.sizes(index)?);
        if Size::product(&sizes) == 0 {
            return Ok(x);
        }
        let source = match b.rank(source)? {
            0 => b.expand(source, sizes)?,
            _ => sizes.iter().enumerate().try_fold(source, |x, (dim, n)| b.narrow(x, dim, 0, n))?,
        };
        match reduction {
            "" => b.call(Op::Scatter, args![x, dim, index, source]),
            name => reduce_into(b, x, dim, index, source, Reduction::named(name)?, include_own),
        }
    })
}

/// `index` and `source` have the same sizes.
fn reduce_into(
    b: &Builder,
    x: Value,
    dim: usize,
    index: Value,
    source: Value,
    reduction: Reduction,
    include_own: bool,
) -> Result<Value> {
    let start = match reduction {
        _ if include_own => x,
        // Any of the values that arrive at a position is neutral for their extreme.
        Reduction::Max | Reduction::Min => b.call(Op::Scatter, args![x, dim, index, source])?,
        _ => {
            let neutral = i64::from(reduction == Reduction::Product);
            b.call(
                Op::Scatter,
                args![x, dim, index, b.full(b.sizes(index)?, neutral, b.dtype(x)?)?],
            )?
        }
    };
    let add = |start, source| b.call(Op::ScatterAdd, args![start, dim, index, source]);
    match reduction {
        Reduction::Sum => add(start, source),
        Reduction::Mean => {
            let own = b.full(b.sizes(x)?, i64::from(include_own), ScalarType::I64)?;
            let count = add(own, b.full(b.sizes(index)?, 1, ScalarType::I64)?)?;
            let divide = if b.dtype(x)?.is_float() { Op::Div } else { Op::DivRounded };
            b.binary(divide, add(start, source)?, b.binary(Op::Maximum, count, 1)?)
        }
        _ => compare_all_pairs(b, start, dim, index, source, reduction),
    }
}

/// No stock kernel scatters by product or extreme, so every source meets every position.
fn compare_all_pairs(
    b: &Builder,
    x: Value,
    dim: usize,
    mut index: Value,
    mut source: Value,
    reduction: Reduction,
) -> Result<Value> {
    if b.size(index, dim)? == 0 {
        return Ok(x);
    }
    for (other, size) in b.sizes(x)?.iter().enumerate().filter(|(other, _)| *other != dim) {
        let missing = size - b.size(index, other)?;
        index = b.pad(index, other, 0, &missing, -1)?;
        source = b.pad(source, other, 0, missing, 0)?;
    }
    let targets = positions(b, b.size(x, dim)?, dims_after(b, x, dim)?)?;
    let arrives = b.binary(Op::Eq, b.unsqueeze(index, dim + 1)?, targets)?;
    let source = b.unsqueeze(source, dim + 1)?;
    if reduction == Reduction::Product {
        let factors = b.choose(arrives, source, b.operand(1, b.dtype(x)?)?)?;
        return b.mul(x, b.call(Op::Prod, args![factors, dim, false])?);
    }
    let (all, pair) = match reduction {
        Reduction::Max => (Op::Amax, Op::Maximum),
        _ => (Op::Amin, Op::Minimum),
    };
    b.binary(
        pair,
        x,
        b.reduce(all, b.choose(arrives, source, b.unsqueeze(x, dim)?)?, &[dim], false)?,
    )
}

fn count_into(b: &Builder, length: Size, bins: Value, weights: Value) -> Result<Value> {
    shared::accumulate(b, b.expand(weights, b.sizes(bins)?)?, 0, bins, length)
}

fn bin_count(b: &Builder, a: &Arguments) -> Result<Value> {
    let bins = b.cast(a.x()?, ScalarType::I64)?;
    let highest =
        b.reduce(Op::Amax, b.pad(bins, 0, 1, 0, a.int("minlength", 0) - 1)?, &[0], false)?;
    let length = b.bound(b.call(Op::Item, args![b.add(highest, 1)?])?, a.result_range(0)?)?;
    count_into(b, length, bins, b.operand(a.arg_or("weights", 1), a.dtype()?)?)
}

/// The range of the bins. Unless it is given, it is the data's own, widened if that is one point.
fn histogram_range(b: &Builder, a: &Arguments, x: Value) -> Result<[Value; 2]> {
    let dtype = b.dtype(x)?;
    let low = a.arg_or("min", 0);
    let high = a.arg_or("max", 0);
    if low.as_float() != high.as_float() {
        return Ok([b.operand(low, dtype)?, b.operand(high, dtype)?]);
    }
    let least = b.reduce(Op::Amin, x, &[0], false)?;
    let most = b.reduce(Op::Amax, x, &[0], false)?;
    let is_one_point = b.binary(Op::Eq, least, most)?;
    let margin = b.cast(is_one_point, dtype)?;
    Ok([b.sub(least, margin)?, b.add(most, margin)?])
}

fn histogram(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = b.floating(b.flatten(a.x()?, 0, -1)?)?;
    let count = a.int("bins", 100);
    let [low, high] = histogram_range(b, a, x)?;

    // An element outside the range goes to the first bin, with a weight of zero.
    let inside = b.binary(Op::Eq, x, b.clamp(x, low, high)?)?;
    let offset = b.sub(b.choose(inside, x, low)?, low)?;
    let span = b.sub(high, low)?;
    let place = b.div(b.mul(offset, count)?, span)?;
    // The top of the range belongs to the last bin.
    let bins = b.binary(Op::Minimum, b.cast(place, ScalarType::I64)?, count - 1)?;
    count_into(b, count.into(), bins, b.cast(inside, a.dtype()?)?)
}
