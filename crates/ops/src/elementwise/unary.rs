//! Mathematical functions of one element.

use std::f64::consts::LN_10;
use std::num::Wrapping;

use unladen_backend_api::Result;
use unladen_kernels::elementwise::Unary;

use super::{Operands, map_slowly, vector};
use crate::lift;
use crate::support::{Call, Complex, Domain, Int, Truth, promote, refuse_dtype};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::abs.out", 1, abs).lifted(|it| lift::unary(it, Unary::Abs)),
    Row::out("aten::neg.out", 1, |call| {
        Function::new(|x| -x).vector(Unary::Negate).complex(|z| -z).int(i64::wrapping_neg).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Negate)),
    Row::out("aten::sign.out", 1, |call| {
        Function::new(|x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)))
            .int(i64::signum)
            .run(call)
    }),
    Row::out("aten::ceil.out", 1, |call| rounding(call, f64::ceil, Unary::Ceil))
        .lifted(|it| lift::unary(it, Unary::Ceil)),
    Row::out("aten::floor.out", 1, |call| rounding(call, f64::floor, Unary::Floor))
        .lifted(|it| lift::unary(it, Unary::Floor)),
    Row::out("aten::round.out", 1, |call| rounding(call, f64::round_ties_even, Unary::Round))
        .lifted(|it| lift::unary(it, Unary::Round)),
    Row::out("aten::trunc.out", 1, |call| rounding(call, f64::trunc, Unary::Trunc))
        .lifted(|it| lift::unary(it, Unary::Trunc)),
    Row::out("aten::reciprocal.out", 1, |call| {
        Function::new(f64::recip).vector(Unary::Reciprocal).complex(Complex::finv).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Reciprocal)),
    Row::out("aten::sqrt.out", 1, |call| {
        Function::new(f64::sqrt).vector(Unary::Sqrt).complex(Complex::sqrt).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Sqrt)),
    Row::out("aten::rsqrt.out", 1, |call| {
        let rsqrt = Function::new(|x| x.sqrt().recip());
        rsqrt.vector(Unary::Rsqrt).complex(|z| z.sqrt().finv()).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Rsqrt)),
    Row::out("aten::exp.out", 1, |call| {
        Function::new(f64::exp).vector(Unary::Exp).complex(Complex::exp).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Exp)),
    Row::out("aten::expm1.out", 1, |call| {
        Function::new(f64::exp_m1).complex(|z| z.exp() - 1.0).run(call)
    }),
    Row::out("aten::log.out", 1, |call| {
        Function::new(f64::ln).vector(Unary::Log).complex(Complex::ln).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Log)),
    Row::out("aten::log10.out", 1, |call| {
        Function::new(f64::log10).complex(|z| z.ln() / LN_10).run(call)
    }),
    Row::out("aten::log1p.out", 1, |call| {
        Function::new(f64::ln_1p).complex(|z| (z + 1.0).ln()).run(call)
    }),
    Row::out("aten::log2.out", 1, |call| Function::new(f64::log2).complex(Complex::log2).run(call)),
    Row::out("aten::sin.out", 1, |call| {
        Function::new(f64::sin).vector(Unary::Sin).complex(Complex::sin).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Sin)),
    Row::out("aten::cos.out", 1, |call| {
        Function::new(f64::cos).vector(Unary::Cos).complex(Complex::cos).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Cos)),
    Row::out("aten::tan.out", 1, |call| {
        Function::new(f64::tan).complex(|z| -Complex::I * complex_tanh(Complex::I * z)).run(call)
    }),
    Row::out("aten::asin.out", 1, |call| Function::new(f64::asin).complex(Complex::asin).run(call)),
    Row::out("aten::acos.out", 1, |call| Function::new(f64::acos).complex(Complex::acos).run(call)),
    Row::out("aten::atan.out", 1, |call| Function::new(f64::atan).complex(Complex::atan).run(call)),
    Row::out("aten::sinh.out", 1, |call| Function::new(f64::sinh).complex(Complex::sinh).run(call)),
    Row::out("aten::cosh.out", 1, |call| Function::new(f64::cosh).complex(Complex::cosh).run(call)),
    Row::out("aten::tanh.out", 1, |call| {
        Function::new(f64::tanh).vector(Unary::Tanh).complex(complex_tanh).run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Tanh)),
    Row::out("aten::asinh.out", 1, |call| {
        Function::new(libm::asinh).complex(Complex::asinh).run(call)
    }),
    Row::out("aten::acosh.out", 1, |call| {
        Function::new(libm::acosh).complex(Complex::acosh).run(call)
    }),
    Row::out("aten::atanh.out", 1, |call| {
        Function::new(libm::atanh).complex(Complex::atanh).run(call)
    }),
    Row::out("aten::erf.out", 1, |call| Function::new(libm::erf).vector(Unary::Erf).run(call))
        .lifted(|it| lift::unary(it, Unary::Erf)),
    Row::out("aten::_conj_physical.out", 1, |call| {
        Function::new(|x| x).complex(|z| z.conj()).int(|n| n).run(call)
    }),
    Row::out("aten::isinf.out", 1, |call| {
        test(call, f32::is_infinite, f64::is_infinite, |z| z.re.is_infinite() || z.im.is_infinite())
    }),
    Row::out("aten::isnan.out", 1, |call| test(call, f32::is_nan, f64::is_nan, Complex::is_nan)),
];

/// A function of the first argument, in each domain that it is defined for.
pub(super) struct Function<R> {
    real: R,
    /// For `f32` and the 16-bit floats. Without it they are computed in `f64`.
    vector: Option<Unary>,
    complex: Option<fn(Complex) -> Complex>,
    /// Without it, integers become floats.
    int: Option<fn(i64) -> i64>,
}

impl<R: Fn(f64) -> f64 + Sync> Function<R> {
    pub(super) fn new(real: R) -> Self {
        Self { real, vector: None, complex: None, int: None }
    }

    pub(super) fn vector(self, vector: impl Into<Option<Unary>>) -> Self {
        Self { vector: vector.into(), ..self }
    }

    pub(super) fn complex(self, complex: fn(Complex) -> Complex) -> Self {
        Self { complex: Some(complex), ..self }
    }

    pub(super) fn int(self, int: fn(i64) -> i64) -> Self {
        Self { int: Some(int), ..self }
    }

    pub(super) fn run(self, call: &Call<'_>) -> Result<()> {
        let Self { real, vector, complex, int } = self;
        apply(call, Function { real: &|[x]| real(x), vector, complex, int })
    }
}

fn apply(call: &Call<'_>, function: Function<&(dyn Fn([f64; 1]) -> f64 + Sync)>) -> Result<()> {
    let input = call.input(0)?;
    let dtype = if function.int.is_some() { input.dtype } else { promote::floating(input.dtype) };
    let Operands { inputs, out, .. } = Operands::new(call, [input], dtype)?;
    match (Domain::of(dtype)?, function) {
        (Domain::Int, Function { int: Some(int), .. }) => {
            call.map(&inputs, out, |[n]: [Int; 1]| Wrapping(int(n.0)))
        }
        (Domain::Single, Function { vector: Some(kernel), .. }) => {
            vector(call, kernel, &input, out)
        }
        (Domain::Single | Domain::Double, Function { real, .. }) => {
            map_slowly(call, &inputs, out, real)
        }
        (Domain::Complex, Function { complex: Some(complex), .. }) => {
            map_slowly(call, &inputs, out, &|[z]| complex(z))
        }
        _ => refuse_dtype(dtype),
    }
}

fn rounding(call: &Call<'_>, real: fn(f64) -> f64, vector: Unary) -> Result<()> {
    Function::new(real).vector(vector).int(|n| n).run(call)
}

fn abs(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    if input.dtype.is_complex() {
        let out = call.result(input.shape())?;
        return map_slowly(call, &[input], out, &|[z]: [Complex; 1]| z.norm().into());
    }
    Function::new(f64::abs).vector(Unary::Abs).int(i64::wrapping_abs).run(call)
}

/// Stays finite far from the imaginary axis, where the quotient of `sinh` and `cosh` does not.
fn complex_tanh(z: Complex) -> Complex {
    if z.re.abs() > 40.0 { z.re.signum().into() } else { z.tanh() }
}

fn test(
    call: &Call<'_>,
    single: impl Fn(f32) -> bool + Sync,
    double: fn(f64) -> bool,
    complex: fn(Complex) -> bool,
) -> Result<()> {
    let inputs = [call.input(0)?];
    let out = call.broadcast_result(&inputs)?;
    match Domain::of(inputs[0].dtype)? {
        Domain::Int => call.copy(&call.number(false)?, out),
        Domain::Single => call.map(&inputs, out, |[x]| Truth::new(single(x))),
        Domain::Double => call.map(&inputs, out, |[x]| Truth::new(double(x))),
        Domain::Complex => call.map(&inputs, out, |[z]| Truth::new(complex(z))),
    }
}
