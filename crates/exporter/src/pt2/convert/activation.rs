//! Activation functions.

use super::shared::require;
use super::*;

pub(super) const OPERATORS: Table = &[
    ("relu", One(|b, a| b.unary(Op::Relu, a.x()?))),
    ("relu6", One(|b, a| b.clamp(a.x()?, 0, 6))),
    ("hardtanh", One(|b, a| b.clamp(a.x()?, a.arg_or("min_val", -1), a.arg_or("max_val", 1)))),
    ("sigmoid special_expit", One(|b, a| b.unary(Op::Sigmoid, a.x()?))),
    ("silu", Wide(|b, a| b.silu(a.x()?))),
    ("gelu", One(gelu)),
    ("hardswish", Wide(|b, a| b.unary(Op::HardSwish, a.x()?))),
    ("hardsigmoid", Wide(|b, a| b.div(b.clamp(b.add(a.x()?, 3.0)?, 0.0, 6.0)?, 6.0))),
    ("leaky_relu", One(|b, a| leaky(b, a.x()?, a.float("negative_slope", 0.01)))),
    ("rrelu rrelu_with_noise", One(randomized_leaky)),
    (
        "rrelu_with_noise_functional",
        Many(|b, a| Ok(vec![randomized_leaky(b, a)?, a.tensor("noise")?])),
    ),
    ("prelu", One(prelu)),
    ("_prelu_kernel", One(|b, a| sloped(b, a.x()?, a.tensor("weight")?))),
    ("elu", One(elu)),
    ("selu", One(|b, a| b.call(Op::Elu, args![a.x()?, SELU_ALPHA, SELU_SCALE]))),
    ("celu", One(celu)),
    (
        "softplus",
        Wide(|b, a| softplus(b, a.x()?, a.float("beta", 1.0), a.float("threshold", 20.0))),
    ),
    ("mish", Wide(|b, a| b.mul(a.x()?, b.unary(Op::Tanh, softplus(b, a.x()?, 1.0, 20.0)?)?))),
    ("log_sigmoid log_sigmoid_forward", Wide(|b, a| log_sigmoid(b, a.x()?))),
    ("threshold", One(threshold)),
    ("hardshrink", One(hard_shrink)),
    ("softshrink", One(soft_shrink)),
    ("glu", Wide(gated)),
    ("softmax _softmax special_softmax", One(|b, a| softmax(b, a, Op::Softmax))),
    ("log_softmax _log_softmax special_log_softmax", One(|b, a| softmax(b, a, Op::LogSoftmax))),
    ("_safe_softmax", One(safe_softmax)),
];

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

fn gelu(b: &Builder, a: &Arguments) -> Result<Value> {
    b.call(Op::Gelu, args![a.x()?, a.text("approximate", "none")])
}

fn leaky(b: &Builder, x: Value, slope: f64) -> Result<Value> {
    b.call(Op::LeakyRelu, args![x, slope])
}

fn randomized_leaky(b: &Builder, a: &Arguments) -> Result<Value> {
    require(!a.ignore(&["noise"]).flag("training"), "call model.eval() before exporting")?;
    leaky(b, a.x()?, (a.float("lower", 1.0 / 8.0) + a.float("upper", 1.0 / 3.0)) / 2.0)
}

fn sloped(b: &Builder, x: Value, slopes: Value) -> Result<Value> {
    b.choose(b.binary(Op::Gt, x, 0)?, x, b.mul(x, slopes)?)
}

fn prelu(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, slopes) = (a.x()?, b.flatten(a.tensor("weight")?, 0, -1)?);
    if b.size(slopes, 0)? == 1 {
        return sloped(b, x, b.view(slopes, Vec::new())?);
    }
    b.call(Op::Prelu, args![x, slopes])
}

fn elu(b: &Builder, a: &Arguments) -> Result<Value> {
    let [alpha, scale, input_scale] = ["alpha", "scale", "input_scale"].map(|it| a.float(it, 1.0));
    b.call(Op::Elu, args![a.x()?, alpha, scale, input_scale])
}

fn celu(b: &Builder, a: &Arguments) -> Result<Value> {
    let alpha = a.float("alpha", 1.0);
    b.call(Op::Elu, args![a.x()?, alpha, 1.0, 1.0 / alpha])
}

fn softplus(b: &Builder, x: Value, beta: f64, threshold: f64) -> Result<Value> {
    let by_beta = |op, x| if beta == 1.0 { Ok(x) } else { b.binary(op, x, beta) };
    let steep = by_beta(Op::Mul, x)?;
    let smooth = by_beta(Op::Div, b.unary(Op::Log1p, b.unary(Op::Exp, steep)?)?)?;
    b.choose(b.binary(Op::Gt, steep, threshold)?, x, smooth)
}

pub(super) fn log_sigmoid(b: &Builder, x: Value) -> Result<Value> {
    let small = b.unary(Op::Exp, b.unary(Op::Neg, b.unary(Op::Abs, x)?)?)?;
    b.sub(b.clamp(x, Arg::None, 0.0)?, b.unary(Op::Log1p, small)?)
}

fn threshold(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = a.x()?;
    b.choose(b.binary(Op::Le, x, a.arg("threshold"))?, b.operand(a.arg("value"), a.dtype()?)?, x)
}

fn hard_shrink(b: &Builder, a: &Arguments) -> Result<Value> {
    b.choose(b.binary(Op::Le, b.unary(Op::Abs, a.x()?)?, a.float("lambd", 0.5))?, 0.0, a.x()?)
}

fn soft_shrink(b: &Builder, a: &Arguments) -> Result<Value> {
    let reach = a.float("lambd", 0.5);
    b.sub(a.x()?, b.clamp(a.x()?, -reach, reach)?)
}

fn gated(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, dim) = (a.x()?, a.int("dim", -1));
    let half = b.size(x, dim)?.floor_div(2);
    b.mul(b.narrow(x, dim, 0, &half)?, b.unary(Op::Sigmoid, b.narrow(x, dim, &half, &half)?)?)
}

fn softmax(b: &Builder, a: &Arguments, op: Op) -> Result<Value> {
    b.along(op, b.cast(a.ignore(&["half_to_float"]).x()?, a.dtype()?)?, a.int("dim", -1))
}

/// A softmax that gives zeros where a whole row is minus infinity.
fn safe_softmax(b: &Builder, a: &Arguments) -> Result<Value> {
    let is_open = b.binary(Op::Ne, a.x()?, f64::NEG_INFINITY)?;
    let any_open = b.reduce(Op::Any, is_open, &[a.int("dim", -1)], true)?;
    b.choose(any_open, softmax(b, a, Op::Softmax)?, 0.0)
}
