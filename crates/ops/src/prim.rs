//! Arithmetic on sizes and other numbers, and the two helpers of views and loops.

use std::cmp::Ordering;

use unladen_backend_api::{Args, Parameters, Result};
use unladen_tensor::{Layout, Scalar, ScalarType, Shape};

use crate::elementwise::division::{floor_divide_float, floor_divide_int};
use crate::lift;
use crate::support::{Call, Domain, Int, dims, ensure, refuse, refuse_dtype};
use crate::table::Row;

const ONE: Parameters = Parameters::new().read(1).assign();
const TWO: Parameters = Parameters::new().read(2).assign();

pub(crate) const OPERATORS: &[Row] = &[
    Row::plain("aten::sym_size.int", TWO, |args, _| size(args)),
    Row::plain("aten::sym_numel", ONE, |args, _| {
        Ok(args.assign(1, args.layout(0)?.numel() as i64)?)
    }),
    Row::new("aten::_local_scalar_dense", ONE, item),
    Row::plain("executorch_prim::add.Scalar", TWO, |args, _| {
        arithmetic(args, i64::checked_add, |a, b| a + b)
    }),
    Row::plain("executorch_prim::sub.Scalar", TWO, |args, _| {
        arithmetic(args, i64::checked_sub, |a, b| a - b)
    }),
    Row::plain("executorch_prim::mul.Scalar", TWO, |args, _| {
        arithmetic(args, i64::checked_mul, |a, b| a * b)
    }),
    Row::plain("executorch_prim::floordiv.Scalar", TWO, |args, _| {
        let exact = |a: i64, b| a.checked_div(b).map(|_| floor_divide_int(a, b));
        arithmetic(args, exact, floor_divide_float)
    }),
    Row::plain("executorch_prim::truediv.Scalar", TWO, |args, _| {
        Ok(args.assign(2, args.double(0)? / args.double(1)?)?)
    }),
    // These three truncate, as in ExecuTorch, whose programs depend on it.
    Row::plain("executorch_prim::floordiv.int", TWO, |args, _| integers(args, i64::checked_div)),
    Row::plain("executorch_prim::mod.int", TWO, |args, _| integers(args, i64::checked_rem)),
    Row::plain("executorch_prim::mod.Scalar", TWO, |args, _| integers(args, i64::checked_rem)),
    Row::plain("executorch_prim::sym_max.Scalar", TWO, |args, _| {
        arithmetic(args, |a, b| Some(a.max(b)), f64::max)
    }),
    Row::plain("executorch_prim::sym_min.Scalar", TWO, |args, _| {
        arithmetic(args, |a, b| Some(a.min(b)), f64::min)
    }),
    Row::plain("executorch_prim::neg.Scalar", ONE, |args, _| negate(args)),
    Row::plain("executorch_prim::eq.Scalar", TWO, |args, _| compare(args, Ordering::is_eq)),
    Row::plain("executorch_prim::gt.Scalar", TWO, |args, _| compare(args, Ordering::is_gt)),
    Row::plain("executorch_prim::lt.Scalar", TWO, |args, _| compare(args, Ordering::is_lt)),
    Row::plain("executorch_prim::ge.Scalar", TWO, |args, _| compare(args, Ordering::is_ge)),
    Row::plain("executorch_prim::le.Scalar", TWO, |args, _| compare(args, Ordering::is_le)),
    Row::plain("executorch_prim::sym_not.Scalar", ONE, |args, _| {
        Ok(args.assign(1, !args.bool(0)?)?)
    }),
    Row::plain("executorch_prim::sym_ite.Scalar", Parameters::new().read(3).assign(), |args, _| {
        Ok(args.assign(3, args.scalar(if args.bool(0)? { 1 } else { 2 })?)?)
    }),
    Row::plain("executorch_prim::sym_float.Scalar", ONE, |args, _| {
        Ok(args.assign(1, args.double(0)?)?)
    }),
    Row::plain("executorch_prim::sym_int.Scalar", ONE, |args, _| to_int(args, f64::trunc)),
    Row::plain("executorch_prim::trunc.Scalar", ONE, |args, _| to_int(args, f64::trunc)),
    Row::plain("executorch_prim::ceil.Scalar", ONE, |args, _| to_int(args, f64::ceil)),
    Row::plain("executorch_prim::round.Scalar", ONE, |args, _| to_int(args, f64::round_ties_even)),
    Row::plain("executorch_prim::et_view.default", Parameters::new().read(2).view(), |args, _| {
        view(args)
    })
    .lifted_as_view(lift::view),
    Row::new("executorch_prim::et_copy_index.tensor", Parameters::new().write(1).read(2), append),
];

fn size(args: &Args<'_>) -> Result<()> {
    let layout = args.layout(0)?;
    let dim = dims::wrap(args.int(1)?, layout.rank())?;
    Ok(args.assign(2, layout.shape().get(dim).map_or(1, |&size| size as i64))?)
}

fn item(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    ensure!(!input.is_empty(), "{input} has no element to read");
    let value = match Domain::of(input.dtype)? {
        Domain::Int => match call.dense::<Int>(&input)?[0].0 {
            value if input.dtype == ScalarType::Bool => Scalar::Bool(value != 0),
            value => Scalar::Int(value),
        },
        Domain::Single | Domain::Double => Scalar::Double(call.dense(&input)?[0]),
        Domain::Complex => return refuse_dtype(input.dtype),
    };
    Ok(call.assign(1, value)?)
}

/// The two operands, unless either is a float.
fn exact_operands(args: &Args<'_>) -> Result<Option<(i64, i64)>> {
    Ok(match (args.scalar(0)?, args.scalar(1)?) {
        (Scalar::Double(_), _) | (_, Scalar::Double(_)) => None,
        (a, b) => Some((a.to_i64(), b.to_i64())),
    })
}

fn arithmetic(
    args: &Args<'_>,
    exact: fn(i64, i64) -> Option<i64>,
    inexact: fn(f64, f64) -> f64,
) -> Result<()> {
    match exact_operands(args)? {
        Some(_) => integers(args, exact),
        None => Ok(args.assign(2, inexact(args.double(0)?, args.double(1)?))?),
    }
}

fn integers(args: &Args<'_>, function: fn(i64, i64) -> Option<i64>) -> Result<()> {
    let Some((a, b)) = exact_operands(args)? else {
        refuse!("takes integers, but was given {} and {}", args.scalar(0)?, args.scalar(1)?);
    };
    match function(a, b) {
        Some(result) => Ok(args.assign(2, result)?),
        None if b == 0 => refuse!("integer division of {a} by zero"),
        None => refuse!("the result for {a} and {b} does not fit 64 bits"),
    }
}

fn negate(args: &Args<'_>) -> Result<()> {
    let result = match args.scalar(0)? {
        Scalar::Double(value) => Scalar::Double(-value),
        Scalar::Int(value @ i64::MIN) => refuse!("the result for {value} does not fit 64 bits"),
        value => Scalar::Int(-value.to_i64()),
    };
    Ok(args.assign(1, result)?)
}

fn compare(args: &Args<'_>, holds: fn(Ordering) -> bool) -> Result<()> {
    let ordering = match exact_operands(args)? {
        Some((a, b)) => Some(a.cmp(&b)),
        None => args.double(0)?.partial_cmp(&args.double(1)?),
    };
    Ok(args.assign(2, ordering.is_some_and(holds))?)
}

fn to_int(args: &Args<'_>, round: fn(f64) -> f64) -> Result<()> {
    let result = match args.scalar(0)? {
        Scalar::Double(value) => match num_traits::cast(round(value)) {
            Some(result) => result,
            None => refuse!("{value} cannot be converted to an integer"),
        },
        exact => exact.to_i64(),
    };
    Ok(args.assign(1, result)?)
}

fn view(args: &Args<'_>) -> Result<()> {
    let shape = dims::reshaped(args.borrow_layout(0)?.shape(), args.ints(1)?)?;
    args.view(2, &shape)?;
    let (source, target) = (args.borrow_layout(0)?, args.borrow_layout(2)?);
    ensure!(
        source.is_row_major() && target.is_row_major() || walk(&source)? == walk(&target)?,
        "{source} cannot be viewed as {target} without moving its elements"
    );
    Ok(())
}

/// The lengths and logical strides of the fewest loops that visit the elements as they are stored.
fn walk(layout: &Layout) -> Result<[Shape; 2]> {
    let (logical, [mut lens, mut strides]) = (layout.to_row_major().strides(), [Shape::SCALAR; 2]);
    for dim in layout.dim_order().iter().map(|&dim| usize::from(dim)) {
        let (len, stride) = (layout.shape()[dim], logical[dim]);
        match (lens.last_mut(), strides.last_mut()) {
            _ if len == 1 => {}
            (Some(outer), Some(step)) if *step == len * stride => {
                (*outer, *step) = (*outer * len, stride);
            }
            _ => {
                lens.push(len)?;
                strides.push(stride)?;
            }
        }
    }
    Ok([lens, strides])
}

/// Writes one step's result into the stacked output of `map` or `scan`, which grows to hold it.
fn append(call: &Call<'_>) -> Result<()> {
    let (row, index) = (call.input(1)?, call.count(2, "the row", 0)?);
    let stack = call.layout(0)?;
    ensure!(
        stack.dim_order().first() == Some(&0),
        "{stack} cannot grow by a row without moving the earlier ones"
    );
    let out = call.out(0, &dims::concat(&[&[index + 1], row.shape()])?)?;
    call.copy(&row, out.selected(0, index))
}
