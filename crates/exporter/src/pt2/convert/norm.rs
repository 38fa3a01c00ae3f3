//! Normalisation layers.

use super::pointwise::lerp;
use super::reduce::vector_norm;
use super::shared::{affine, require, square};
use super::*;

pub(super) const OPERATORS: Table = &[
    (
        "batch_norm native_batch_norm _native_batch_norm_legit _batch_norm_impl_index",
        Many(batch_norm),
    ),
    ("_native_batch_norm_legit_no_training _batch_norm_no_update", Many(batch_norm)),
    ("_native_batch_norm_legit_functional", Many(batch_norm_with_statistics)),
    ("instance_norm", One(instance_norm)),
    (
        "layer_norm native_layer_norm",
        Many(|b, a| {
            let (x, [weight, bias]) = in_one_type(b, a, ["weight", "bias"])?;
            b.call_all(Op::LayerNorm, args![x, a.sizes("normalized_shape"), weight, bias, eps(a)])
        }),
    ),
    (
        "group_norm native_group_norm",
        Many(|b, a| {
            group_norm(
                b,
                a.ignore(&["N", "C", "HxW"]),
                a.int("num_groups", a.int("group", 1)).into(),
            )
        }),
    ),
    ("rms_norm _fused_rms_norm", WideMany(rms_norm)),
    ("_weight_norm _weight_norm_interface", WideMany(weight_norm)),
    ("renorm", Wide(renorm)),
];

fn eps(a: &Arguments) -> f64 {
    a.float("eps", 1e-5)
}

/// The input and the parameters `names`, in the type that holds them all. A 16-bit input may come
/// with parameters of `f32`, and kernels take only one type.
fn in_one_type<const N: usize>(
    b: &Builder,
    a: &Arguments,
    names: [&str; N],
) -> Result<(Value, [Option<Value>; N])> {
    let (x, mut parameters) = (a.x()?, names.map(|name| a.optional(name)));
    let all: Vec<Arg> = parameters.iter().flatten().chain([&x]).map(|&it| it.into()).collect();
    let dtype = b.result_type(&Op::BatchNorm, &all)?;
    for parameter in parameters.iter_mut().flatten() {
        *parameter = b.cast(*parameter, dtype)?;
    }
    Ok((b.cast(x, dtype)?, parameters))
}

const BATCH_PARAMETERS: [&str; 4] = ["weight", "bias", "running_mean", "running_var"];

fn with_running_statistics(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, [weight, bias, mean, variance]) =
        in_one_type(b, a.ignore(&["momentum"]), BATCH_PARAMETERS)?;
    require(mean.is_some() && variance.is_some(), "the running statistics are missing")?;
    b.call(Op::BatchNorm, args![x, weight, bias, mean, variance, eps(a)])
}

/// The normalised input, the mean, the reciprocal deviation, and the next running mean and
/// variance, if there are any. The statistics are taken over the dimensions from 2 on and `extra`.
fn with_own_statistics(b: &Builder, a: &Arguments, extra: &[usize]) -> Result<Vec<Value>> {
    let (x, [weight, bias, running @ ..]) = in_one_type(b, a, BATCH_PARAMETERS)?;
    let x = if b.dtype(x)?.size() == 2 { b.cast(x, ScalarType::F32)? } else { x };
    let (sizes, momentum) = (b.sizes(x)?, a.float("momentum", 0.1));
    require(sizes.len() >= 2, "the input needs a channel dimension")?;
    let dims: Vec<usize> = extra.iter().copied().chain(2..sizes.len()).collect();
    let mean = b.mean(x, &dims, true)?;
    let centred = b.sub(x, mean)?;
    let variance = b.mean(square(b, centred)?, &dims, true)?;
    let scale = b.unary(Op::Rsqrt, b.add(variance, eps(a))?)?;
    let [weight, bias] =
        [weight, bias].map(|it| it.map(|it| b.per_channel(it, sizes.len())).transpose());
    let per_channel = |statistic| b.mean(b.flatten(statistic, 1, -1)?, &[0], false);
    let y = affine(b, b.mul(centred, scale)?, weight?, bias?)?;
    let mut results = vec![y, per_channel(mean)?, per_channel(scale)?];
    if let [Some(running_mean), Some(running_variance)] = running {
        let count = Size::product(dims.iter().map(|&dim| &sizes[dim]));
        let unbiased = b.div(b.mul(per_channel(variance)?, &count)?, count - 1)?;
        results.push(lerp(b, running_mean, results[1], momentum)?);
        results.push(lerp(b, running_variance, unbiased, momentum)?);
    }
    Ok(results)
}

/// Moves the next running statistics from `results` into the buffers that hold them.
fn update(a: &Arguments, mut results: Vec<Value>) -> Vec<Value> {
    for (name, next) in BATCH_PARAMETERS[2..].iter().zip(results.split_off(3)) {
        a.write(name, next);
    }
    results
}

fn batch_norm(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    if b.tensor(a.x()?)?.numel() == 0 {
        return Ok(vec![a.ignore(&BATCH_PARAMETERS).ignore(&["training", "momentum", "eps"]).x()?]);
    }
    if a.flag("training") {
        return Ok(update(a, with_own_statistics(b, a, &[0])?));
    }
    // There are no statistics of the batch, and their recorded sizes differ between versions.
    Ok(vec![with_running_statistics(b, a)?])
}

fn batch_norm_with_statistics(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    if a.flag("training") { with_own_statistics(b, a, &[0]) } else { batch_norm(b, a) }
}

fn instance_norm(b: &Builder, a: &Arguments) -> Result<Value> {
    if !a.flag("use_input_stats") {
        return with_running_statistics(b, a);
    }
    if a.has("running_mean") || b.size(a.x()?, 1)?.fixed().is_none() {
        return Ok(update(a, with_own_statistics(b, a, &[])?)[0]);
    }
    Ok(group_norm(b, a.ignore(&["momentum"]), b.size(a.x()?, 1)?)?[0])
}

fn group_norm(b: &Builder, a: &Arguments, groups: Size) -> Result<Vec<Value>> {
    let (x, [weight, bias]) = in_one_type(b, a, ["weight", "bias"])?;
    let (batch, channels) = (b.size(x, 0)?, b.size(x, 1)?);
    let area = Size::product(&b.sizes(x)?[2..]);
    b.call_all(Op::GroupNorm, args![x, weight, bias, batch, channels, area, groups, eps(a)])
}

fn rms_norm(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    let x = a.x()?;
    let dims: Vec<i64> = (-(a.sizes("normalized_shape").len() as i64)..0).collect();
    let smallest = if b.dtype(x)? == ScalarType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let mean_square = b.mean(square(b, x)?, &dims, true)?;
    let scale = b.unary(Op::Rsqrt, b.add(mean_square, a.float("eps", smallest))?)?;
    Ok(vec![affine(b, b.mul(x, scale)?, a.optional("weight"), None)?, scale])
}

/// The norm of each position of `dim`, over all other dimensions.
fn slice_norms(b: &Builder, x: Value, dim: Option<usize>, order: f64) -> Result<Value> {
    let others: Vec<i64> =
        (0..b.rank(x)?).filter(|&it| Some(it) != dim).map(|it| it as i64).collect();
    if others.is_empty() { b.unary(Op::Abs, x) } else { vector_norm(b, x, order, &others, true) }
}

fn weight_norm(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    let (direction, dim) = (a.x()?, a.int("dim", 0));
    // Here -1 means the whole tensor, not the last dimension.
    let dim = (dim != -1).then(|| b.dim(direction, dim)).transpose()?;
    let norms = slice_norms(b, direction, dim, 2.0)?;
    Ok(vec![b.mul(direction, b.div(a.arg("g"), norms)?)?, norms])
}

fn renorm(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, limit) = (a.x()?, a.float("maxnorm", 1.0));
    let norms = slice_norms(b, x, Some(b.dim(x, a.int("dim", 0))?), a.float("p", 2.0))?;
    b.mul(x, b.choose(b.binary(Op::Gt, norms, limit)?, b.div(limit, b.add(norms, 1e-7)?)?, 1.0)?)
}
