//! Loss functions, for models that score their own results.

use super::activation::log_sigmoid;
use super::index::gather;
use super::matrix::distance;
use super::pointwise::{lerp, x_log_y};
use super::shared::{affine, positions, square, with_rank};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("mse_loss", Wide(|b, a| reduced(b, a, square(b, error(b, a)?)?))),
    ("l1_loss", Wide(|b, a| reduced(b, a, error(b, a)?))),
    ("smooth_l1_loss", Wide(|b, a| reduced(b, a, smooth(b, a, a.float("beta", 1.0))?))),
    (
        "huber_loss",
        Wide(|b, a| {
            let delta = a.float("delta", 1.0);
            reduced(b, a, b.mul(smooth(b, a, delta)?, delta)?)
        }),
    ),
    (
        "nll_loss nll_loss2d nll_loss_nd nll_loss_forward nll_loss2d_forward",
        WideMany(|b, a| negative_log_likelihood(b, a, a.x()?, 0.0)),
    ),
    ("cross_entropy_loss", Wide(cross_entropy)),
    ("binary_cross_entropy", Wide(binary_cross_entropy)),
    ("binary_cross_entropy_with_logits", Wide(binary_cross_entropy_with_logits)),
    ("kl_div", Wide(divergence)),
    ("poisson_nll_loss", Wide(poisson)),
    (
        "soft_margin_loss",
        Wide(|b, a| {
            reduced(b, a, b.unary(Op::Neg, log_sigmoid(b, b.mul(a.x()?, a.arg("target"))?)?)?)
        }),
    ),
    (
        "margin_ranking_loss",
        Wide(|b, a| {
            let lead = b.mul(b.sub(a.x()?, a.arg("input2"))?, a.arg("target"))?;
            reduced(b, a, shortfall(b, lead, a.float("margin", 0.0))?)
        }),
    ),
    ("hinge_embedding_loss", Wide(hinge_embedding)),
    ("cosine_embedding_loss", Wide(cosine_embedding)),
    ("triplet_margin_loss", Wide(triplet_margin)),
    ("multi_margin_loss", Wide(multi_margin)),
];

const NONE: i64 = 0;
const MEAN: i64 = 1;

fn reduced(b: &Builder, a: &Arguments, losses: Value) -> Result<Value> {
    match a.int("reduction", MEAN) {
        NONE => Ok(losses),
        MEAN => b.mean(losses, &[0; 0], false),
        _ => b.sum(losses, &[0; 0], false),
    }
}

fn error(b: &Builder, a: &Arguments) -> Result<Value> {
    b.unary(Op::Abs, b.sub(a.x()?, a.arg("target"))?)
}

/// By how much `x` is below `margin`.
fn shortfall(b: &Builder, x: Value, margin: f64) -> Result<Value> {
    b.unary(Op::Relu, b.sub(margin, x)?)
}

fn smooth(b: &Builder, a: &Arguments, knee: f64) -> Result<Value> {
    let error = error(b, a)?;
    let near = b.div(square(b, error)?, 2.0 * knee)?;
    b.choose(b.binary(Op::Lt, error, knee)?, near, b.sub(error, knee / 2.0)?)
}

/// Which dimension of `x` holds the classes, and `x` with each class scaled by its weight.
fn weighted_classes(b: &Builder, a: &Arguments, x: Value) -> Result<(usize, Value)> {
    let rank = b.rank(x)?;
    let weight = a.optional("weight").map(|weight| b.per_channel(weight, rank)).transpose()?;
    Ok((usize::from(rank > 1), affine(b, x, weight, None)?))
}

/// The loss, and the total weight of the targets that count.
fn negative_log_likelihood(
    b: &Builder,
    a: &Arguments,
    x: Value,
    smoothing: f64,
) -> Result<Vec<Value>> {
    let (classes, x) = weighted_classes(b, a, x)?;
    let mut sizes = b.sizes(x)?;
    sizes.remove(b.dim(x, classes)?);
    let target = b.view(b.cast(a.tensor("target")?, ScalarType::I64)?, sizes)?;
    let counts = b.binary(Op::Ne, target, a.size_or("ignore_index", -100))?;
    let target = b.mul(target, counts)?;
    let mut likelihood =
        b.squeeze(gather(b, x, classes as i64, b.unsqueeze(target, classes)?)?, classes)?;
    if smoothing > 0.0 {
        likelihood = lerp(b, likelihood, b.mean(x, &[classes], false)?, smoothing)?;
    }
    let losses = b.choose(counts, b.unary(Op::Neg, likelihood)?, 0.0)?;
    let weights =
        a.optional("weight").map(|weight| shared::pick(b, weight, 0, target)).transpose()?;
    let total = b.sum(affine(b, b.cast(counts, b.dtype(x)?)?, weights, None)?, &[0; 0], false)?;
    let loss = match a.int("reduction", MEAN) {
        MEAN => b.div(b.sum(losses, &[0; 0], false)?, total)?,
        _ => reduced(b, a, losses)?,
    };
    Ok(vec![loss, total])
}

fn cross_entropy(b: &Builder, a: &Arguments) -> Result<Value> {
    let (target, smoothing) = (a.tensor("target")?, a.float("label_smoothing", 0.0));
    let x = b.along(Op::LogSoftmax, a.x()?, usize::from(b.rank(a.x()?)? > 1))?;
    if !b.dtype(target)?.is_float() {
        return Ok(negative_log_likelihood(b, a, x, smoothing)?[0]);
    }
    let (classes, x) = weighted_classes(b, a.ignore(&["ignore_index"]), x)?;
    let even = b.div(b.operand(1, b.dtype(x)?)?, b.size(x, classes)?)?;
    let likelihood = b.sum(b.mul(x, lerp(b, target, even, smoothing)?)?, &[classes], false)?;
    reduced(b, a, b.unary(Op::Neg, likelihood)?)
}

/// The loss of the log-probabilities of the two classes.
fn two_classes(b: &Builder, a: &Arguments, yes: Value, no: Value) -> Result<Value> {
    let target = a.tensor("target")?;
    let loss = b.sub(b.mul(b.sub(target, 1.0)?, no)?, b.mul(target, yes)?)?;
    reduced(b, a, affine(b, loss, a.optional("weight"), None)?)
}

fn binary_cross_entropy(b: &Builder, a: &Arguments) -> Result<Value> {
    let log = |op, x| b.clamp(b.unary(op, x)?, -100.0, Arg::None);
    two_classes(b, a, log(Op::Log, a.x()?)?, log(Op::Log1p, b.unary(Op::Neg, a.x()?)?)?)
}

fn binary_cross_entropy_with_logits(b: &Builder, a: &Arguments) -> Result<Value> {
    let yes = affine(b, log_sigmoid(b, a.x()?)?, a.optional("pos_weight"), None)?;
    two_classes(b, a, yes, log_sigmoid(b, b.unary(Op::Neg, a.x()?)?)?)
}

fn divergence(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, target) = (a.x()?, a.tensor("target")?);
    let losses = if a.flag("log_target") {
        b.mul(b.unary(Op::Exp, target)?, b.sub(target, x)?)?
    } else {
        b.sub(x_log_y(b, target.into(), target.into(), Op::Log)?, b.mul(target, x)?)?
    };
    reduced(b, a, losses)
}

fn poisson(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, target, eps) = (a.x()?, a.tensor("target")?, a.float("eps", 1e-8));
    let (rate, log_rate) = match a.flag("log_input") {
        true => (b.unary(Op::Exp, x)?, x),
        false => (x, b.unary(Op::Log, b.add(x, eps)?)?),
    };
    let mut losses = b.sub(rate, b.mul(target, log_rate)?)?;
    if a.flag("full") {
        // Stirling's approximation of the logarithm of the target's factorial.
        let main = b.sub(b.mul(b.add(target, 0.5)?, b.unary(Op::Log, target)?)?, target)?;
        let stirling = b.add(main, std::f64::consts::TAU.ln() / 2.0)?;
        losses = b.add(losses, b.choose(b.binary(Op::Gt, target, 1)?, stirling, 0.0)?)?;
    }
    reduced(b, a, losses)
}

fn hinge_embedding(b: &Builder, a: &Arguments) -> Result<Value> {
    let unless = |label: i64, loss| b.choose(b.binary(Op::Ne, a.arg("target"), label)?, loss, 0.0);
    let apart = shortfall(b, a.x()?, a.float("margin", 1.0))?;
    reduced(b, a, b.add(unless(1, apart)?, unless(-1, a.x()?)?)?)
}

fn cosine_embedding(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, y) = (b.floating(a.x()?)?, b.floating(a.tensor("input2")?)?);
    let dot = |x, y| b.sum(b.mul(x, y)?, &[-1], false);
    let squares = b.mul(b.add(dot(x, x)?, 1e-12)?, b.add(dot(y, y)?, 1e-12)?)?;
    let cosine = b.div(dot(x, y)?, b.unary(Op::Sqrt, squares)?)?;
    let only = |label: i64, loss| b.choose(b.binary(Op::Eq, a.arg("target"), label)?, loss, 0.0);
    let apart = b.unary(Op::Relu, b.sub(cosine, a.float("margin", 0.0))?)?;
    reduced(b, a, b.add(only(1, b.sub(1.0, cosine)?)?, only(-1, apart)?)?)
}

fn triplet_margin(b: &Builder, a: &Arguments) -> Result<Value> {
    let (anchor, near, far) = (a.x()?, a.tensor("positive")?, a.tensor("negative")?);
    let between = |x, y| distance(b, x, y, a.float("p", 2.0), a.float("eps", 1e-6), false);
    let mut wide = between(anchor, far)?;
    if a.flag("swap") {
        wide = b.binary(Op::Minimum, wide, between(near, far)?)?;
    }
    reduced(b, a, shortfall(b, b.sub(wide, between(anchor, near)?)?, a.float("margin", 1.0))?)
}

fn multi_margin(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, labels) = (with_rank(b, a.x()?, 2)?, a.tensor("target")?);
    let target = b.view(labels, sizes![b.size(x, 0)?, 1])?;
    let losses = shortfall(b, b.sub(gather(b, x, 1, target)?, x)?, a.float("margin", 1.0))?;
    let losses = pointwise::power(b, losses.into(), a.arg_or("p", 1), b.dtype(x)?)?;
    let weights =
        a.optional("weight").map(|weight| shared::pick(b, weight, 0, target)).transpose()?;
    let is_other = b.binary(Op::Ne, positions(b, b.size(x, 1)?, 0)?, target)?;
    let losses =
        b.mean(b.choose(is_other, affine(b, losses, weights, None)?, 0.0)?, &[1], false)?;
    reduced(b, a, b.view(losses, b.sizes(labels)?)?)
}
