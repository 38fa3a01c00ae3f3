//! Sums, extremes, moments and norms over dimensions, and their running forms.

use super::pointwise::{log_add_exp, power};
use super::shared::{one_on_dim, square, unrolled, with_rank};
use super::view::diagonal;
use super::*;

pub(super) const OPERATORS: Table = &[
    ("sum", One(|b, a| over_dims(b, a, Op::Sum, b.cast(a.x()?, a.dtype()?)?))),
    ("mean", One(|b, a| over_dims(b, a, Op::Mean, b.cast(a.x()?, a.dtype()?)?))),
    ("nansum", One(|b, a| over_dims(b, a, Op::Sum, b.cast(without_nan(b, a.x()?)?, a.dtype()?)?))),
    ("nanmean", Wide(mean_without_nan)),
    ("prod", One(product)),
    ("amax max.default", One(|b, a| over_dims(b, a, Op::Amax, a.x()?))),
    ("amin min.default", One(|b, a| over_dims(b, a, Op::Amin, a.x()?))),
    (
        "aminmax",
        Many(|b, a| {
            [Op::Amin, Op::Amax].map(|op| over_dims(b, a, op, a.x()?)).into_iter().collect()
        }),
    ),
    ("any", One(|b, a| any(b, a, b.cast(a.x()?, ScalarType::Bool)?))),
    ("all", One(|b, a| b.unary(Op::LogicalNot, any(b, a, b.unary(Op::LogicalNot, a.x()?)?)?))),
    ("count_nonzero", One(count_nonzero)),
    ("sum_to_size", One(sum_to_size)),
    ("trace", One(|b, a| b.sum(b.cast(diagonal(b, a.x()?, 0, 0, 1)?, a.dtype()?)?, &[0], false))),
    ("var prims.var.default", Wide(|b, a| Ok(moments(b, a)?[0]))),
    ("var_mean", WideMany(|b, a| Ok(moments(b, a)?.into()))),
    ("std", Wide(|b, a| b.unary(Op::Sqrt, moments(b, a)?[0]))),
    (
        "std_mean",
        WideMany(|b, a| {
            let [variance, mean] = moments(b, a)?;
            Ok(vec![b.unary(Op::Sqrt, variance)?, mean])
        }),
    ),
    ("logsumexp special_logsumexp", Wide(log_sum_exp)),
    ("norm frobenius_norm", Wide(|b, a| norm_over_dims(b, a, a.float("p", 2.0)))),
    ("linalg_vector_norm", Wide(|b, a| norm_over_dims(b, a, a.float("ord", 2.0)))),
    ("linalg_norm", Wide(|b, a| vector_or_matrix_norm(b, a, false))),
    ("linalg_matrix_norm", Wide(|b, a| vector_or_matrix_norm(b, a, true))),
    ("cumsum", One(|b, a| b.along(Op::Cumsum, b.cast(a.x()?, a.dtype()?)?, a.int("dim", 0)))),
    (
        "cumprod",
        Wide(|b, a| {
            let x = if a.dtype()?.is_float() {
                b.floating(a.x()?)?
            } else {
                b.cast(a.x()?, a.dtype()?)?
            };
            running(b, x, a.int("dim", 0), 1.0, |b, x, y| b.mul(x, y))
        }),
    ),
    (
        "logcumsumexp _logcumsumexp",
        Wide(|b, a| running(b, a.x()?, a.int("dim", 0), f64::NEG_INFINITY, log_add_exp)),
    ),
    ("diff", One(difference)),
];

fn over_dims(b: &Builder, a: &Arguments, op: Op, x: Value) -> Result<Value> {
    b.reduce(op, x, &a.ints("dim"), a.flag("keepdim"))
}

/// Unlike other reductions, this one takes an empty list of dimensions literally.
fn any(b: &Builder, a: &Arguments, x: Value) -> Result<Value> {
    let reduced = over_dims(b, a, Op::Any, x)?;
    Ok(if a.has("dim") && a.ints("dim").is_empty() { x } else { reduced })
}

fn without_nan(b: &Builder, x: Value) -> Result<Value> {
    b.choose(b.binary(Op::Eq, x, x)?, x, b.operand(0, b.dtype(x)?)?)
}

fn mean_without_nan(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = a.x()?;
    let counted = b.cast(b.binary(Op::Eq, x, x)?, b.dtype(x)?)?;
    b.div(over_dims(b, a, Op::Sum, without_nan(b, x)?)?, over_dims(b, a, Op::Sum, counted)?)
}

fn count_nonzero(b: &Builder, a: &Arguments) -> Result<Value> {
    over_dims(b, a, Op::Sum, b.cast(b.cast(a.x()?, ScalarType::Bool)?, ScalarType::I64)?)
}

fn product(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, keep) = (b.cast(a.x()?, a.dtype()?)?, a.flag("keepdim"));
    let x = if a.has("dim") { x } else { b.flatten(x, 0, -1)? };
    one_on_dim(b, x, a.int("dim", 0), |x, dim| b.call(Op::Prod, args![x, dim, keep]))
}

fn sum_to_size(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, sizes) = (b.cast(a.x()?, a.dtype()?)?, a.sizes("size"));
    let added = b.rank(x)?.saturating_sub(sizes.len());
    let is_summed = |&dim: &usize| dim < added || sizes[dim - added] == 1;
    let dims: Vec<usize> = (0..b.rank(x)?).filter(is_summed).collect();
    b.view(if dims.is_empty() { x } else { b.sum(x, &dims, true)? }, sizes)
}

/// The variance and the mean.
fn moments(b: &Builder, a: &Arguments) -> Result<[Value; 2]> {
    let (x, dims, keep) = (a.x()?, [a.ints("dim"), a.ints("dims")].concat(), a.flag("keepdim"));
    let correction = a.float("correction", a.flag_or("unbiased", true).into());
    let mean = b.mean(x, &dims, true)?;
    let mut variance = b.mean(square(b, b.sub(x, mean)?)?, &dims, keep)?;
    if correction != 0.0 {
        let each = |&dim| b.size(with_rank(b, x, 1)?, dim);
        let sizes = if dims.is_empty() {
            b.sizes(x)?
        } else {
            dims.iter().map(each).collect::<Result<_>>()?
        };
        let count = b.operand(Size::product(&sizes), b.dtype(x)?)?;
        let freedom = b.clamp(b.sub(count, correction)?, 0.0, Arg::None)?;
        variance = b.mul(variance, b.div(count, freedom)?)?;
    }
    Ok([variance, b.view(mean, b.sizes(variance)?)?])
}

fn log_sum_exp(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = b.floating(a.x()?)?;
    if b.tensor(x)?.numel() == 0 {
        return b.unary(Op::Log, over_dims(b, a, Op::Sum, x)?);
    }
    let peak = b.reduce(Op::Amax, x, &a.ints("dim"), true)?;
    let peak = b.choose(b.unary(Op::IsInf, peak)?, 0.0, peak)?;
    let sum = over_dims(b, a, Op::Sum, b.unary(Op::Exp, b.sub(x, peak)?)?)?;
    b.add(b.unary(Op::Log, sum)?, b.view(peak, b.sizes(sum)?)?)
}

fn norm_over_dims(b: &Builder, a: &Arguments, order: f64) -> Result<Value> {
    let x = if a.dtype()? == ScalarType::F64 { b.cast(a.x()?, ScalarType::F64)? } else { a.x()? };
    vector_norm(b, x, order, &a.ints("dim"), a.flag("keepdim"))
}

pub(super) fn vector_norm(
    b: &Builder,
    x: Value,
    order: f64,
    dims: &[i64],
    keep: bool,
) -> Result<Value> {
    let dtype = b.dtype(x)?;
    let size = if order == 2.0 { x } else { b.unary(Op::Abs, x)? };
    match order {
        0.0 => b.sum(b.cast(b.binary(Op::Ne, x, 0)?, dtype)?, dims, keep),
        f64::INFINITY => b.reduce(Op::Amax, size, dims, keep),
        f64::NEG_INFINITY => b.reduce(Op::Amin, size, dims, keep),
        _ => {
            let sum = b.sum(power(b, size.into(), order.into(), dtype)?, dims, keep)?;
            power(b, sum.into(), order.recip().into(), dtype)
        }
    }
}

fn vector_or_matrix_norm(b: &Builder, a: &Arguments, always_matrix: bool) -> Result<Value> {
    let (x, mut dims, keep) = (a.x()?, a.ints("dim"), a.flag("keepdim"));
    if dims.is_empty() && (always_matrix || b.rank(x)? == 2) {
        dims = vec![-2, -1];
    }
    let (name, order) = (a.text("ord", ""), a.float("ord", f64::NAN));
    let (summed, compared) = match dims[..] {
        _ if order.is_nan() && name != "nuc" => return vector_norm(b, x, 2.0, &dims, keep),
        [down, right] if order.abs() == 1.0 => (down, right),
        [down, right] if order.is_infinite() => (right, down),
        [_, _] => return Err(invalid("no stock kernel finds singular values")),
        _ => return vector_norm(b, x, order, &dims, keep),
    };
    let sums = vector_norm(b, x, 1.0, &[summed], true)?;
    b.reduce(if order > 0.0 { Op::Amax } else { Op::Amin }, sums, &[summed, compared], keep)
}

/// Combines each position with all before it, in steps that double their reach.
fn running(
    b: &Builder,
    x: Value,
    dim: i64,
    neutral: f64,
    combine: fn(&Builder, Value, Value) -> Result<Value>,
) -> Result<Value> {
    one_on_dim(b, x, dim, |x, dim| {
        let length = b.size(x, dim)?;
        let mut reaches = (0..31).map(|step| 1_i64 << step).filter(|&reach| reach < length.upper());
        reaches.try_fold(x, |x, reach| {
            combine(b, x, b.narrow(b.pad(x, dim, reach, 0, neutral)?, dim, 0, &length)?)
        })
    })
}

fn difference(b: &Builder, a: &Arguments) -> Result<Value> {
    let (dim, times) = (a.int("dim", -1), unrolled(a.int("n", 1), "the order")?);
    let parts = [a.optional("prepend"), Some(a.x()?), a.optional("append")];
    if times == 0 {
        return a.x();
    }
    let x = b.cat(&parts.into_iter().flatten().collect::<Vec<_>>(), dim)?;
    let op = if b.dtype(x)? == ScalarType::Bool { Op::LogicalXor } else { Op::Sub };
    (0..times).try_fold(x, |x, _| {
        b.binary(op.clone(), b.slice(x, dim, 1, i64::MAX, 1)?, b.slice(x, dim, 0, -1, 1)?)
    })
}
