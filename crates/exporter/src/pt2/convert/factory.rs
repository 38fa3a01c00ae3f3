//! Operators that make tensors from sizes and numbers. Uninitialised ones are zeros.

use std::f64::consts::TAU;

use super::movement::band;
use super::pointwise::power;
use super::*;

pub(super) const OPERATORS: Table = &[
    ("zeros zeros_like new_zeros zero", One(|b, a| filled(b, a, 0.into()))),
    (
        "empty empty_like new_empty empty_strided new_empty_strided empty_permuted",
        One(|b, a| filled(b, a.ignore(&["stride", "physical_layout"]), 0.into())),
    ),
    ("ones ones_like new_ones", One(|b, a| filled(b, a, 1.into()))),
    ("full full_like new_full", One(|b, a| filled(b, a, a.arg("fill_value")))),
    ("fill", One(|b, a| filled(b, a, a.arg("value")))),
    ("scalar_tensor", One(|b, a| filled(b, a, a.arg("s")))),
    ("arange", One(arange)),
    ("linspace", One(linspace)),
    (
        "logspace",
        One(|b, a| power(b, a.arg_or("base", 10.0), linspace(b, a)?.into(), ScalarType::F64)),
    ),
    (
        "eye",
        One(|b, a| {
            let rows = a.size_or("n", 0);
            band(b, rows.clone(), a.size_or("m", rows), Op::Eq, 0.into())
        }),
    ),
    ("tril_indices", One(|b, a| triangle_positions(b, a, Op::Le))),
    ("triu_indices", One(|b, a| triangle_positions(b, a, Op::Ge))),
    ("hann_window", One(|b, a| cosine_window(b, a, &[0.5, -0.5]))),
    (
        "hamming_window",
        One(|b, a| cosine_window(b, a, &[a.float("alpha", 0.54), -a.float("beta", 0.46)])),
    ),
    ("blackman_window", One(|b, a| cosine_window(b, a, &[0.42, -0.5, 0.08]))),
];

/// The argument `size`, or else the sizes of the tensor that the result is to be like.
pub(super) fn wanted_sizes(b: &Builder, a: &Arguments) -> Result<Vec<Size>> {
    match a.optional("self") {
        Some(like) if !a.has("size") => b.sizes(like),
        _ => Ok(a.sizes("size")),
    }
}

fn filled(b: &Builder, a: &Arguments, value: Arg) -> Result<Value> {
    let sizes = wanted_sizes(b, a)?;
    match value.as_value().filter(|&value| b.tensor(value).is_ok()) {
        Some(tensor) => b.expand(b.cast(tensor, a.dtype()?)?, sizes),
        None => b.full(sizes, value, a.dtype()?),
    }
}

fn arange(b: &Builder, a: &Arguments) -> Result<Value> {
    let (start, end, step) = (a.arg_or("start", 0), a.arg("end"), a.arg_or("step", 1));
    let (count, exact) = match (&start, &end, step.as_int()) {
        (Arg::Int(_), Arg::Int(_), Some(1..)) => {
            return b.call_as(Op::Arange, vec![start, end, step], ScalarType::I64);
        }
        (Arg::Int(start), Arg::Int(end), Some(step)) => {
            ((start - end).ceil_div(-&Size::from(step)), ScalarType::I64)
        }
        _ if a.dtype()? == ScalarType::I64 => (a.result_size(0)?, ScalarType::I64),
        _ => (a.result_size(0)?, ScalarType::F64),
    };
    let (start, step) = (b.operand(start, exact)?, b.operand(step, exact)?);
    b.add(b.mul(b.arange(count, exact)?, step)?, start)
}

/// Each half counts from its own end, so that both ends are exact.
fn linspace(b: &Builder, a: &Arguments) -> Result<Value> {
    let (count, dtype) = (a.size_or("steps", 1), a.dtype()?);
    let [start, end] =
        ["start", "end"].map(|name| b.cast(b.operand(a.arg(name), dtype)?, ScalarType::F64));
    let (start, end, index) = (start?, end?, b.arange(&count, ScalarType::F64)?);
    let step = b.div(b.sub(end, start)?, (&count - 1).at_least(1))?;
    let from_end = b.sub(end, b.mul(b.sub(&count - 1, index)?, step)?)?;
    let is_early = b.binary(Op::Lt, index, count.floor_div(2).at_least(1))?;
    b.choose(is_early, b.add(start, b.mul(index, step)?)?, from_end)
}

fn triangle_positions(b: &Builder, a: &Arguments, op: Op) -> Result<Value> {
    let mask = band(b, a.size_or("row", 0), a.size_or("col", 0), op, a.size_or("offset", 0))?;
    b.transpose(b.call(Op::Nonzero, args![mask])?, 0, 1)
}

/// The sum of `weights[k] · cos(k · angle)`, where the angle makes one turn.
fn cosine_window(b: &Builder, a: &Arguments, weights: &[f64]) -> Result<Value> {
    let length = a.size_or("window_length", 0);
    let period = &length - i64::from(!a.flag_or("periodic", true));
    if length == 1 {
        return b.full(sizes![1], 1, a.dtype()?);
    }
    let turns = b.div(b.arange(length, ScalarType::F64)?, period)?;
    weights.iter().enumerate().try_fold(b.operand(0, ScalarType::F64)?, |sum, (k, &weight)| {
        b.add(sum, b.mul(b.unary(Op::Cos, b.mul(turns, TAU * k as f64)?)?, weight)?)
    })
}
