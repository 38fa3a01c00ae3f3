//! Tensors made from numbers alone, random ones among them.

use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};

use fastrand::Rng;
use unladen_backend_api::{Args, Parameters, Result};
use unladen_tensor::{Scalar, ScalarType};

use crate::lift;
use crate::support::{
    Call, Domain, Element, Int, Number, Truth, ensure, refuse_dtype, with_domain,
};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::full.out", 2, |call| full(call, call.scalar(1)?)).lifted_as_view(lift::full),
    Row::out("aten::zeros.out", 1, |call| full(call, Scalar::Int(0))),
    Row::out("aten::ones.out", 1, |call| full(call, Scalar::Int(1))),
    // Zeros keep a call's results from depending on what the calls before it left behind.
    Row::out("aten::empty.out", 2, |call| full(call, Scalar::Int(0))),
    Row::out("dim_order_ops::_empty_dim_order.out", 2, |call| full(call, Scalar::Int(0))),
    Row::out("aten::scalar_tensor.out", 1, |call| call.copy(&call.operand(0)?, call.result(&[])?))
        .lifted_as_view(lift::scalar_tensor),
    Row::out("aten::arange.out", 1, |call| {
        arange(call, [Scalar::Int(0), call.scalar(0)?, Scalar::Int(1)])
    }),
    Row::out("aten::arange.start_out", 3, |call| {
        arange(call, [call.scalar(0)?, call.scalar(1)?, call.scalar(2)?])
    }),
    Row::out("aten::rand.out", 1, |call| random(call, uniform)),
    Row::out("aten::randn.out", 1, |call| random(call, normal)),
    Row::new("aten::native_dropout.out", Parameters::new().read(3).write(2), dropout),
];

fn full(call: &Call<'_>, value: Scalar) -> Result<()> {
    call.copy(&call.number(value)?, call.result(&call.sizes(0)?)?)
}

fn arange(call: &Call<'_>, range: [Scalar; 3]) -> Result<()> {
    let [start, end, step] = range;
    let dtype = call.result_dtype()?;
    let is_exact = range.iter().all(|value| !matches!(value, Scalar::Double(_)));
    let span = match is_exact {
        true => (i128::from(end.to_i64()) - i128::from(start.to_i64())) as f64,
        false => end.to_f64() - start.to_f64(),
    };
    let steps = span / step.to_f64();
    ensure!(steps.is_finite() && steps >= 0.0, "steps of {step} do not lead from {start} to {end}");
    let out = call.result(&[steps.ceil() as usize])?;
    match Domain::of(dtype)? {
        Domain::Int => call.produce(out, |values| progression::<Int>(start, step, values)),
        _ => call.produce(out, |values| progression::<f64>(start, step, values)),
    }
}

fn progression<T: Number>(start: Scalar, step: Scalar, values: &mut [T]) -> Result<()> {
    let (start, step) = (T::from_scalar(start), T::from_scalar(step));
    (0..).zip(values).for_each(|(index, value)| *value = start + step * T::from_i64(index));
    Ok(())
}

/// A generator with a fresh seed.
fn generator() -> Rng {
    Rng::with_seed(RandomState::new().hash_one(()))
}

/// Keeps only as many bits as `dtype` has, so that storing it cannot round up to one.
fn uniform(rng: &mut Rng, dtype: ScalarType) -> f64 {
    let digits = match dtype {
        ScalarType::BF16 => half::bf16::MANTISSA_DIGITS,
        ScalarType::F16 => half::f16::MANTISSA_DIGITS,
        ScalarType::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    };
    rng.u64(..1 << digits) as f64 / (1_u64 << digits) as f64
}

/// The Box-Muller transform.
fn normal(rng: &mut Rng, _: ScalarType) -> f64 {
    let [radius, turn] = [(); 2].map(|()| uniform(rng, ScalarType::F64));
    (-2.0 * (1.0 - radius).ln()).sqrt() * (TAU * turn).cos()
}

fn random(call: &Call<'_>, draw: fn(&mut Rng, ScalarType) -> f64) -> Result<()> {
    let (out, mut rng) = (call.result(&call.sizes(0)?)?, generator());
    let dtype = out.dtype;
    if !dtype.is_float() {
        return refuse_dtype(dtype);
    }
    call.produce(out, |values| {
        values.fill_with(|| draw(&mut rng, dtype));
        Ok(())
    })
}

fn dropout(call: &Call<'_>) -> Result<()> {
    let (input, p) = (call.input(0)?, call.double(1)?);
    ensure!((0.0..=1.0).contains(&p), "the probability {p} is not between 0 and 1");
    let p = if call.optional(2, Args::bool)? == Some(false) { 0.0 } else { p };
    let (out, mut mask) = (call.out(3, input.shape())?, call.out(4, input.shape())?);
    let mut rng = generator();
    call.produce(mask.reborrow(), |kept| {
        kept.fill_with(|| Truth::new(uniform(&mut rng, ScalarType::F64) >= p));
        Ok(())
    })?;
    let scale = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
    with_domain!(any input.dtype, |T| {
        let scale = T::from_f64(scale);
        call.map(&[input, mask.view()], out, |[x, kept]: [T; 2]| x * kept * scale)
    })
}
