//! Arithmetic on two operands, either of which may be a number.

use std::num::Wrapping;
use std::sync::OnceLock;

use unladen_backend_api::Result;
use unladen_kernels::elementwise::{Binary, Unary};
use unladen_tensor::{Scalar, ScalarType};

use super::division::{floor_divide_float, floor_divide_int, remainder_float, remainder_int};
use super::{Operands, map_slowly, pair, vector};
use crate::lift;
use crate::support::{
    Call, Complex, Domain, Int, Number, View, ensure, promote, refuse, refuse_dtype, with_domain,
};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::add.out", 3, |call| add_scaled(call, pair(call)?, Binary::Add))
        .lifted(|it| lift::sum(it, Binary::Add)),
    Row::out("aten::add.Scalar_out", 3, |call| add_scaled(call, pair(call)?, Binary::Add))
        .lifted(|it| lift::sum(it, Binary::Add)),
    Row::out("aten::sub.out", 3, |call| add_scaled(call, pair(call)?, Binary::Subtract))
        .lifted(|it| lift::sum(it, Binary::Subtract)),
    Row::out("aten::sub.Scalar_out", 3, |call| add_scaled(call, pair(call)?, Binary::Subtract))
        .lifted(|it| lift::sum(it, Binary::Subtract)),
    Row::out("aten::rsub.Scalar_out", 3, |call| {
        add_scaled(call, [call.operand(1)?, call.operand(0)?], Binary::Subtract)
    })
    .lifted(lift::reversed_difference),
    Row::out("aten::mul.out", 2, multiply).lifted(|it| lift::binary(it, Binary::Multiply)),
    Row::out("aten::mul.Scalar_out", 2, multiply).lifted(|it| lift::binary(it, Binary::Multiply)),
    Row::out("aten::div.out", 2, divide).lifted(|it| lift::binary(it, Binary::Divide)),
    Row::out("aten::div.Scalar_out", 2, divide).lifted(|it| lift::binary(it, Binary::Divide)),
    Row::out("aten::div.out_mode", 3, divide_in_mode),
    Row::out("aten::div.Scalar_mode_out", 3, divide_in_mode),
    Row::out("aten::floor_divide.out", 2, |call| FLOOR.run(call)),
    Row::out("aten::remainder.Tensor_out", 2, |call| REMAINDER.run(call)),
    Row::out("aten::remainder.Scalar_out", 2, |call| REMAINDER.run(call)),
    Row::out("aten::fmod.Tensor_out", 2, |call| FMOD.run(call)),
    Row::out("aten::fmod.Scalar_out", 2, |call| FMOD.run(call)),
    Row::out("aten::pow.Tensor_Tensor_out", 2, power),
    Row::out("aten::pow.Tensor_Scalar_out", 2, power).lifted(lift::power),
    Row::out("aten::pow.Scalar_out", 2, power),
    Row::out("aten::atan2.out", 2, atan2),
];

/// Adds or subtracts the second operand times `alpha`.
fn add_scaled<'a>(call: &Call<'a>, inputs: [View<'a>; 2], function: Binary) -> Result<()> {
    let mut operands = Operands::new(call, inputs, promote::common(&inputs))?;
    let alpha = call.scalar(2)?;
    if alpha.to_f64() == 1.0 && operands.try_vector(call, function)? {
        return Ok(());
    }
    let Operands { inputs, dtype, out } = operands;
    with_domain!(any dtype, |T| {
        let alpha = T::from_scalar(alpha);
        let alpha = if function == Binary::Subtract { -alpha } else { alpha };
        call.map(&inputs, out, |[a, b]: [T; 2]| a + alpha * b)
    })
}

fn multiply(call: &Call<'_>) -> Result<()> {
    let inputs = pair(call)?;
    let mut operands = Operands::new(call, inputs, promote::common(&inputs))?;
    if operands.try_vector(call, Binary::Multiply)? {
        return Ok(());
    }
    with_domain!(any operands.dtype, |T| call.map(&inputs, operands.out, |[a, b]: [T; 2]| a * b))
}

fn divide(call: &Call<'_>) -> Result<()> {
    let inputs = pair(call)?;
    let mut operands = Operands::new(call, inputs, promote::floating(promote::common(&inputs)))?;
    if operands.try_vector(call, Binary::Divide)? {
        return Ok(());
    }
    let Operands { dtype, out, .. } = operands;
    if dtype.is_complex() {
        return map_slowly(call, &inputs, out, &|[a, b]: [Complex; 2]| match b {
            Complex { re, im: 0.0 } => a / re,
            _ => a.fdiv(b),
        });
    }
    with_domain!(real dtype, |T| call.map(&inputs, out, |[a, b]: [T; 2]| a / b))
}

fn divide_in_mode(call: &Call<'_>) -> Result<()> {
    match call.optional(2, |args, at| args.text(at))? {
        None => divide(call),
        Some("floor") => FLOOR.run(call),
        Some("trunc") => truncate(call),
        Some(other) => refuse!("rounding mode {other:?} is neither \"floor\" nor \"trunc\""),
    }
}

/// PyTorch rounds a 16-bit quotient before it truncates it, unless the divisor is one number.
fn truncate(call: &Call<'_>) -> Result<()> {
    let inputs = pair(call)?;
    let dtype = promote::common(&inputs);
    if !matches!(dtype, ScalarType::F16 | ScalarType::BF16) || inputs[1].numel() == 1 {
        return TRUNCATE.run(call);
    }
    let Operands { inputs, out, .. } = Operands::promoted(call, inputs)?;
    let mut quotients = call.temporary(dtype, out.shape())?;
    call.map(&inputs, quotients.reborrow(), |[a, b]: [f32; 2]| a / b)?;
    vector(call, Unary::Trunc, &quotients.view(), out)
}

/// A rounded quotient or a remainder, in each domain.
struct Division {
    int: fn(i64, i64) -> i64,
    single: fn(f32, f32) -> f32,
    double: fn(f64, f64) -> f64,
}

const FLOOR: Division =
    Division { int: floor_divide_int, single: floor_divide_float, double: floor_divide_float };
const TRUNCATE: Division = Division {
    int: i64::wrapping_div,
    single: |a, b| (a / b).trunc(),
    double: |a, b| (a / b).trunc(),
};
const REMAINDER: Division =
    Division { int: remainder_int, single: remainder_float, double: remainder_float };
const FMOD: Division =
    Division { int: i64::wrapping_rem, single: |a, b| a % b, double: |a, b| a % b };

impl Division {
    fn run(&self, call: &Call<'_>) -> Result<()> {
        let Operands { inputs, dtype, out } = Operands::promoted(call, pair(call)?)?;
        match Domain::of(dtype)? {
            Domain::Int => {
                let undefined = OnceLock::new();
                map_slowly(call, &inputs, out, &|[a, b]: [Int; 2]| match b.0 {
                    0 => *undefined.get_or_init(|| a),
                    _ => Wrapping((self.int)(a.0, b.0)),
                })?;
                match undefined.get() {
                    Some(dividend) => refuse!("integer division of {dividend} by zero"),
                    None => Ok(()),
                }
            }
            Domain::Single => map_slowly(call, &inputs, out, &|[a, b]| (self.single)(a, b)),
            Domain::Double => map_slowly(call, &inputs, out, &|[a, b]| (self.double)(a, b)),
            Domain::Complex => refuse_dtype(dtype),
        }
    }
}

fn power(call: &Call<'_>) -> Result<()> {
    let Operands { inputs, dtype, out } = Operands::promoted(call, pair(call)?)?;
    let (base, exponent) = (&inputs[0], call.scalar(1).ok());
    match (Domain::of(dtype)?, exponent.map(Scalar::to_f64)) {
        (Domain::Int, exponent) => {
            if let Some(exponent) = exponent {
                ensure!(exponent >= 0.0, "integers cannot be raised to the power {exponent}");
            }
            map_slowly(call, &inputs, out, &|[a, b]: [Int; 2]| power_int(a, b.0))
        }
        (Domain::Single, Some(2.0)) => vector(call, Unary::Square, base, out),
        (Domain::Single, Some(3.0)) => call.map(&[*base], out, |[x]: [f32; 1]| x * x * x),
        (Domain::Single, Some(0.5)) => vector(call, Unary::Sqrt, base, out),
        (Domain::Single, Some(-0.5)) => vector(call, Unary::Rsqrt, base, out),
        (Domain::Single, Some(-1.0)) => vector(call, Unary::Reciprocal, base, out),
        (Domain::Single, _) => map_slowly(call, &inputs, out, &|[a, b]: [f32; 2]| a.powf(b)),
        (Domain::Double, _) => map_slowly(call, &inputs, out, &|[a, b]: [f64; 2]| a.powf(b)),
        (Domain::Complex, _) => map_slowly(call, &inputs, out, &|[a, b]: [Complex; 2]| a.powc(b)),
    }
}

/// A negative power is the truncated reciprocal, as in PyTorch.
fn power_int(base: Int, exponent: i64) -> Int {
    match (usize::try_from(exponent), base.0) {
        (Ok(exponent), _) => num_traits::pow(base, exponent),
        (_, 1 | -1) if exponent % 2 == 0 => Wrapping(1),
        (_, 1 | -1) => base,
        _ => Wrapping(0),
    }
}

fn atan2(call: &Call<'_>) -> Result<()> {
    let inputs = pair(call)?;
    let dtype = promote::floating(promote::common(&inputs));
    let out = Operands::new(call, inputs, dtype)?.out;
    with_domain!(real dtype, |T| map_slowly(call, &inputs, out, &|[y, x]: [T; 2]| y.atan2(x)))
}
