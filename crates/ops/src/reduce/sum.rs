//! Sums, products, moments and `any`. The output's dtype is the one that is accumulated in.

use std::ops::{Add, Mul};

use num_traits::One;
use unladen_backend_api::{Args, Parameters, Result};
use unladen_kernels::rows;
use unladen_tensor::ScalarType;

use super::{Lanes, Reduction};
use crate::lift;
use crate::support::dims::DimSet;
use crate::support::{Call, Complex, Domain, Int, Number, Truth, refuse_dtype, with_domain};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::sum.IntList_out", 4, |call| {
        total(call, Reduction::over_dims(call, 2)?, rows::Reduction::Sum)
    }),
    Row::out("aten::mean.out", 4, |call| {
        total(call, Reduction::over_dims(call, 2)?, rows::Reduction::Mean)
    })
    .lifted(lift::mean),
    Row::out("aten::mean.dtype_out", 2, |call| {
        total(call, Reduction::whole(call)?, rows::Reduction::Mean)
    }),
    Row::out("aten::prod.out", 2, |call| product(call, Reduction::whole(call)?)),
    Row::out("aten::prod.int_out", 4, |call| product(call, Reduction::over_dim(call)?)),
    Row::out("aten::cumsum.out", 3, cumulative_sum),
    Row::out("aten::any.all_out", 1, |call| any(call, Reduction::whole(call)?)),
    Row::out("aten::any.out", 3, |call| any(call, Reduction::over_dim(call)?)).lifted(lift::any),
    Row::out("aten::any.dims_out", 3, |call| match call.optional(1, Args::ints)? {
        // Here alone, an empty list means no dimension.
        Some([]) => any(call, Reduction::new(call.input(0)?, DimSet::default(), false)),
        _ => any(call, Reduction::over_dims(call, 2)?),
    }),
    Row::out("aten::var.out", 4, variance),
    Row::out("aten::var.correction_out", 4, variance),
    Row::new("aten::var_mean.correction_out", Parameters::new().read(4).write(2), |call| {
        variance(call)?;
        total(call, Reduction::over_dims(call, 3)?, rows::Reduction::Mean)
    }),
];

/// Adds halves separately, so that rounding error grows only with the logarithm of the length.
pub(crate) fn pairwise<T: Copy, S: Number>(values: &[T], term: &impl Fn(T) -> S) -> S {
    if values.len() <= 256 {
        // Several sums at once, which the compiler vectorises.
        let ((groups, rest), mut sums) = (values.as_chunks::<8>(), [S::zero(); 8]);
        for group in groups {
            sums.iter_mut().zip(group).for_each(|(sum, &value)| *sum += term(value));
        }
        return rest.iter().map(|&value| term(value)).chain(sums).fold(S::zero(), Add::add);
    }
    let (left, right) = values.split_at(values.len() / 2);
    pairwise(left, term) + pairwise(right, term)
}

fn total<'a>(call: &Call<'a>, mut reduction: Reduction<'a>, kind: rows::Reduction) -> Result<()> {
    let (dtype, width) = (call.result_dtype()?, reduction.width);
    reduction.rows = call.rounded(&reduction.rows, dtype)?;
    match (Domain::of(dtype)?, kind) {
        (Domain::Single, _) => {
            let source = call.dense(&reduction.rows)?;
            call.produce(call.result(&reduction.shape)?, |results| {
                rows::reduce(call.isa, call.threads, kind, width, source, results);
                Ok(())
            })
        }
        (_, rows::Reduction::Mean) => with_domain!([Double Complex] dtype, |T| {
            reduction.fold(call, |row: &[T]| pairwise(row, &|x| x) / width as f64)
        }),
        _ => with_domain!([Int Double Complex] dtype, |T| {
            reduction.fold(call, |row: &[T]| pairwise(row, &|x| x))
        }),
    }
}

fn product<'a>(call: &Call<'a>, mut reduction: Reduction<'a>) -> Result<()> {
    let dtype = call.result_dtype()?;
    reduction.rows = call.rounded(&reduction.rows, dtype)?;
    with_domain!(any dtype, |T| {
        reduction.fold(call, |row: &[T]| row.iter().copied().fold(T::one(), Mul::mul))
    })
}

fn cumulative_sum(call: &Call<'_>) -> Result<()> {
    let dtype = call.result_dtype()?;
    match Domain::of(dtype)? {
        Domain::Int => running_sums::<Int, Int>(call, dtype),
        Domain::Single => running_sums::<f32, f64>(call, dtype),
        Domain::Double => running_sums::<f64, f64>(call, dtype),
        Domain::Complex => running_sums::<Complex, Complex>(call, dtype),
    }
}

/// Reads and writes `T`, and keeps the sum as `S`.
fn running_sums<T: Number, S: Number>(call: &Call<'_>, dtype: ScalarType) -> Result<()> {
    let lanes = Lanes::new(call, 1)?;
    let (source, width) = (call.dense::<T>(&call.rounded(&lanes.rows(), dtype)?)?, lanes.width);
    call.produce(lanes.out(call, 3, width)?, |target: &mut [T]| {
        call.for_each_row(target, width, 4 * width, |index, row| {
            let mut sum = S::zero();
            for (result, value) in row.iter_mut().zip(&source[index * width..]) {
                sum += value.cast();
                *result = sum.cast();
            }
        });
        Ok(())
    })
}

fn any<'a>(call: &Call<'a>, reduction: Reduction<'a>) -> Result<()> {
    reduction.fold(call, |row: &[Truth]| Truth::new(row.iter().any(|flag| flag.get())))
}

/// Serves `unbiased` too, which as a number is the correction.
fn variance(call: &Call<'_>) -> Result<()> {
    let reduction = Reduction::over_dims(call, 3)?;
    let correction = call.optional(2, Args::double)?.unwrap_or(1.0);
    let divisor = (reduction.width as f64 - correction).max(0.0);
    let square = |x: f64| x * x;
    match Domain::of(reduction.rows.dtype)? {
        Domain::Single => spread::<f32, f64>(call, &reduction, divisor, square),
        Domain::Double => spread::<f64, f64>(call, &reduction, divisor, square),
        Domain::Complex => {
            spread::<Complex, _>(call, &reduction, divisor, |z: Complex| z.norm_sqr())
        }
        Domain::Int => refuse_dtype(reduction.rows.dtype),
    }
}

/// Divides the squared distances of each row from its mean. Reads `T`, and computes in `S`.
fn spread<T: Number, S: Number>(
    call: &Call<'_>,
    reduction: &Reduction<'_>,
    divisor: f64,
    square: impl Fn(S) -> f64 + Sync,
) -> Result<()> {
    let (source, width) = (call.dense::<T>(&reduction.rows)?, reduction.width);
    call.produce(call.out(4, &reduction.shape)?, |results: &mut [f64]| {
        call.for_each_row(results, 1, 4 * width, |index, result| {
            let row = &source[index * width..][..width];
            let mean = pairwise(row, &|x| x.cast::<S>()) / S::from_count(width);
            result[0] = pairwise(row, &|x| square(x.cast::<S>() - mean)) / divisor;
        });
        Ok(())
    })
}
