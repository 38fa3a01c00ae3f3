//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use unladen_backend_api::Result;
use unladen_kernels::elementwise::{self, Clamp, Unary};
use unladen_threads::Threads;

use super::map_slowly;
use super::unary::Function;
use crate::lift;
use crate::support::{Call, Domain, ensure, refuse, refuse_dtype};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::relu.out", 1, |call| {
        let kernel = Unary::Clamp(Clamp { min: 0.0, ..Clamp::NONE });
        Function::new(|x| if x < 0.0 { 0.0 } else { x }).vector(kernel).int(|n| n.max(0)).run(call)
    })
    .lifted(lift::relu),
    Row::out("aten::sigmoid.out", 1, |call| {
        Function::new(sigmoid)
            .vector(Unary::Sigmoid)
            .complex(|z| (1.0 + (-z).exp()).finv())
            .run(call)
    })
    .lifted(|it| lift::unary(it, Unary::Sigmoid)),
    Row::out("aten::leaky_relu.out", 2, leaky_relu)
        .lifted(|it| lift::unary(it, Unary::LeakyRelu(it.number(1)?))),
    Row::out("aten::elu.out", 4, elu).lifted(lift::elu),
    Row::out("aten::gelu.out", 2, gelu).lifted(lift::gelu),
    Row::out("aten::glu.out", 2, glu),
    Row::out("aten::logit.out", 2, logit),
];

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn leaky_relu(call: &Call<'_>) -> Result<()> {
    let slope = call.double(1)?;
    let function = Function::new(|x| if x > 0.0 { x } else { x * slope });
    function.vector(Unary::LeakyRelu(slope as f32)).run(call)
}

fn elu(call: &Call<'_>) -> Result<()> {
    let (alpha, scale, input_scale) = (call.double(1)?, call.double(2)?, call.double(3)?);
    let below = |x: f64| alpha * (x * input_scale).exp_m1();
    let kernel = (scale == 1.0 && input_scale == 1.0).then_some(Unary::Elu(alpha as f32));
    Function::new(|x| scale * if x > 0.0 { x } else { below(x) }).vector(kernel).run(call)
}

fn gelu(call: &Call<'_>) -> Result<()> {
    let (kernel, step): (_, fn(f64) -> f64) = match call.text(1)? {
        "none" => (Unary::Gelu, |x| libm::erf(x * FRAC_1_SQRT_2)),
        "tanh" => (Unary::GeluTanh, |x| (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh()),
        other => refuse!("approximate is {other:?}, but should be \"none\" or \"tanh\""),
    };
    Function::new(|x| 0.5 * x * (1.0 + step(x))).vector(kernel).run(call)
}

fn glu(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?.at_least_1d();
    let dim = call.dim(1, input.rank())?;
    let half = input.shape()[dim] / 2;
    ensure!(2 * half == input.shape()[dim], "dimension {dim} of {input} cannot be halved");
    let inputs = [input.narrowed(dim, 0, half), input.narrowed(dim, half, half)];
    let (out, isa) = (call.broadcast_result(&inputs)?, call.isa);
    match Domain::of(input.dtype)? {
        Domain::Single => call.map_blocks(&inputs, out, 6, &|[values, gates], results| {
            elementwise::unary(isa, &Threads::serial(), Unary::Sigmoid, gates, results);
            results.iter_mut().zip(values).for_each(|(result, value)| *result *= value);
        }),
        Domain::Double => map_slowly(call, &inputs, out, &|[value, gate]| value * sigmoid(gate)),
        _ => refuse_dtype(input.dtype),
    }
}

fn logit(call: &Call<'_>) -> Result<()> {
    let eps = call.optional(1, |args, at| args.double(at))?.filter(|&eps| eps >= 0.0);
    let is_double = Domain::of(call.layout(0)?.dtype())? == Domain::Double;
    let (low, high) = match eps {
        None => (f64::NEG_INFINITY, f64::INFINITY),
        Some(eps) if is_double => (eps, 1.0 - eps),
        // The function is steep near one, so it matters that the bound is rounded.
        Some(eps) => (eps, (1.0 - eps as f32).into()),
    };
    let limit = |p: f64| match p {
        _ if p < low => low,
        _ if p > high => high,
        _ => p,
    };
    Function::new(|p| (limit(p) / (1.0 - limit(p))).ln()).run(call)
}
