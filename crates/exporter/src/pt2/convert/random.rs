//! Random numbers, and dropout. They follow PyTorch's distributions, not its sequence.

use super::factory::wanted_sizes;
use super::order::top;
use super::shared::require;
use super::*;

pub(super) const OPERATORS: Table = &[
    ("rand rand_like", One(|b, a| uniform(b, wanted_sizes(b, a)?))),
    ("randn randn_like", One(|b, a| normal(b, wanted_sizes(b, a)?))),
    ("uniform", One(|b, a| between(b, a, a.float("from", 0.0), a.float("to", 1.0)))),
    (
        "randint randint_like",
        One(|b, a| b.unary(Op::Floor, between(b, a, a.float("low", 0.0), a.float("high", 1.0))?)),
    ),
    ("normal normal_functional", One(shifted_normal)),
    ("exponential", One(|b, a| b.div(exponential(b, wanted_sizes(b, a)?)?, a.float("lambd", 1.0)))),
    (
        "bernoulli",
        One(|b, a| {
            let chance = a.arg_or("p", a.x()?);
            b.binary(Op::Lt, uniform(b, wanted_sizes(b, a)?)?, chance)
        }),
    ),
    (
        "randperm",
        One(|b, a| {
            let count = a.size_or("n", 0);
            Ok(top(b, uniform(b, sizes![&count])?, count, 0, true)?[1])
        }),
    ),
    ("multinomial", Wide(multinomial)),
    ("dropout", View(|b, a| Ok(dropout(b, a, usize::MAX)?[0]))),
    ("feature_dropout", View(|b, a| Ok(dropout(b, a, 2)?[0]))),
    ("native_dropout", Many(|b, a| dropout(b, a, usize::MAX))),
    (
        "alpha_dropout feature_alpha_dropout",
        View(|_, a| {
            require(!a.ignore(&["p"]).flag("train"), "call model.eval() before exporting")?;
            a.x()
        }),
    ),
];

fn uniform(b: &Builder, sizes: Vec<Size>) -> Result<Value> {
    b.call_as(Op::Rand, args![sizes], ScalarType::F32)
}

fn normal(b: &Builder, sizes: Vec<Size>) -> Result<Value> {
    b.call_as(Op::Randn, args![sizes], ScalarType::F32)
}

fn exponential(b: &Builder, sizes: Vec<Size>) -> Result<Value> {
    let positive = b.clamp(uniform(b, sizes)?, f64::from(f32::MIN_POSITIVE), Arg::None)?;
    b.unary(Op::Neg, b.unary(Op::Log, positive)?)
}

fn between(b: &Builder, a: &Arguments, low: f64, high: f64) -> Result<Value> {
    let fraction = b.cast(uniform(b, wanted_sizes(b, a)?)?, ScalarType::F64)?;
    b.add(b.mul(fraction, high - low)?, low)
}

fn shifted_normal(b: &Builder, a: &Arguments) -> Result<Value> {
    let (mean, deviation) = (a.arg_or("mean", 0.0), a.arg_or("std", 1.0));
    let shape = b.add(b.full(wanted_sizes(b, a)?, 0, ScalarType::F32)?, mean.clone())?;
    let sizes = b.sizes(b.add(shape, deviation.clone())?)?;
    b.add(b.mul(normal(b, sizes)?, deviation)?, mean)
}

/// The winners of a race in which each entry's time is exponential, at the rate of its weight.
fn multinomial(b: &Builder, a: &Arguments) -> Result<Value> {
    let (mut weights, count) = (a.x()?, a.size_or("num_samples", 1));
    let race = |weights, count| {
        Ok(top(b, b.div(weights, exponential(b, b.sizes(weights)?)?)?, count, -1, true)?[1])
    };
    if !a.flag("replacement") {
        return race(weights, count);
    }
    let mut sizes = b.sizes(weights)?;
    sizes.insert(b.dim(weights, -1)?, count);
    weights = b.expand(b.unsqueeze(weights, -2)?, sizes)?;
    b.squeeze(race(weights, 1.into())?, -1)
}

fn dropout(b: &Builder, a: &Arguments, varying: usize) -> Result<Vec<Value>> {
    let (x, chance) = (a.x()?, a.float("p", 0.0));
    drop_elements(b, x, if a.flag_or("train", true) { chance } else { 0.0 }, varying)
}

/// `x` with elements dropped, and the mask of those kept, which differs along `varying` dimensions.
pub(super) fn drop_elements(
    b: &Builder,
    x: Value,
    chance: f64,
    varying: usize,
) -> Result<Vec<Value>> {
    let mut sizes = b.sizes(x)?;
    if chance == 0.0 {
        return Ok(vec![x, b.full(sizes, true, ScalarType::Bool)?]);
    }

    sizes.iter_mut().skip(varying).for_each(|size| *size = 1.into());
    let kept = b.binary(Op::Ge, uniform(b, sizes)?, chance)?;
    Ok(vec![b.choose(kept, b.div(x, 1.0 - chance)?, 0.0)?, kept])
}
