//! Arithmetic, comparisons and functions of each element.

use std::f64::consts::{LN_2, PI};

use super::shared::{float_limits, scaled, square};
use super::*;

macro_rules! unary {
    ($op:ident) => {
        One(|b, a| b.unary(Op::$op, a.x()?))
    };
}

macro_rules! binary {
    ($op:ident) => {
        One(|b, a| b.binary(Op::$op, a.arg("self"), a.arg("other")))
    };
}

pub(super) const OPERATORS: Table = &[
    ("abs absolute", unary!(Abs)),
    ("acos arccos", unary!(Acos)),
    ("acosh arccosh", unary!(Acosh)),
    ("asin arcsin", unary!(Asin)),
    ("asinh arcsinh", unary!(Asinh)),
    ("atan arctan", unary!(Atan)),
    ("atanh arctanh", unary!(Atanh)),
    ("bitwise_not", unary!(BitwiseNot)),
    ("ceil", unary!(Ceil)),
    ("cos", unary!(Cos)),
    ("cosh", unary!(Cosh)),
    ("erf special_erf", unary!(Erf)),
    ("exp", unary!(Exp)),
    ("expm1 special_expm1", unary!(Expm1)),
    ("floor", unary!(Floor)),
    ("isinf", unary!(IsInf)),
    ("isnan", unary!(IsNan)),
    ("log", unary!(Log)),
    ("log10", unary!(Log10)),
    ("log1p special_log1p", unary!(Log1p)),
    ("log2", unary!(Log2)),
    ("logical_not", unary!(LogicalNot)),
    ("neg negative", unary!(Neg)),
    ("reciprocal", unary!(Reciprocal)),
    ("rsqrt", unary!(Rsqrt)),
    ("sign sgn", unary!(Sign)),
    ("sin", unary!(Sin)),
    ("sinh", unary!(Sinh)),
    ("sqrt", unary!(Sqrt)),
    ("tan", unary!(Tan)),
    ("tanh", unary!(Tanh)),
    ("trunc fix", unary!(Trunc)),
    ("atan2 arctan2", binary!(Atan2)),
    ("bitwise_and __and__", binary!(BitwiseAnd)),
    ("bitwise_left_shift __lshift__", binary!(ShiftLeft)),
    ("bitwise_or __or__", binary!(BitwiseOr)),
    ("bitwise_right_shift __rshift__", binary!(ShiftRight)),
    ("bitwise_xor __xor__", binary!(BitwiseXor)),
    ("eq", binary!(Eq)),
    ("floor_divide", binary!(DivRounded)),
    ("fmod", binary!(Fmod)),
    ("ge greater_equal", binary!(Ge)),
    ("gt greater", binary!(Gt)),
    ("le less_equal", binary!(Le)),
    ("logical_and", binary!(LogicalAnd)),
    ("logical_or", binary!(LogicalOr)),
    ("logical_xor", binary!(LogicalXor)),
    ("lt less", binary!(Lt)),
    ("maximum max.other", binary!(Maximum)),
    ("minimum min.other", binary!(Minimum)),
    ("mul multiply", binary!(Mul)),
    ("ne not_equal", binary!(Ne)),
    ("remainder", binary!(Remainder)),
    ("add", One(|b, a| b.add(a.arg("self"), with_alpha(b, a, "other")?))),
    ("sub subtract", One(|b, a| b.sub(a.arg("self"), with_alpha(b, a, "other")?))),
    ("rsub", One(|b, a| b.sub(a.arg("other"), with_alpha(b, a, "self")?))),
    ("div divide true_divide", One(divide)),
    ("pow float_power", One(|b, a| power(b, a.arg("self"), a.arg("exponent"), a.dtype()?))),
    ("square", One(|b, a| square(b, b.cast(a.x()?, a.dtype()?)?))),
    ("exp2 special_exp2", One(|b, a| b.binary(Op::Pow, 2.0, a.x()?))),
    ("ldexp", Wide(|b, a| b.mul(a.x()?, b.binary(Op::Pow, 2.0, a.arg("other"))?))),
    ("round special_round", One(round)),
    ("frac", One(|b, a| b.sub(a.x()?, b.unary(Op::Trunc, a.x()?)?))),
    ("deg2rad", One(|b, a| b.mul(a.x()?, PI / 180.0))),
    ("rad2deg", One(|b, a| b.mul(a.x()?, 180.0 / PI))),
    ("erfc special_erfc", Wide(|b, a| b.sub(1.0, b.unary(Op::Erf, a.x()?)?))),
    ("special_ndtr", Wide(normal_distribution)),
    ("sinc special_sinc", Wide(sinc)),
    ("logit special_logit", Wide(logit)),
    ("hypot", Wide(hypot)),
    ("logaddexp", Wide(|b, a| log_add_exp(b, a.x()?, a.tensor("other")?))),
    ("logaddexp2", Wide(log_add_exp2)),
    ("xlogy special_xlogy", Wide(|b, a| x_log_y(b, a.arg("self"), a.arg("other"), Op::Log))),
    ("special_xlog1py", Wide(|b, a| x_log_y(b, a.arg("self"), a.arg("other"), Op::Log1p))),
    ("addcmul", Wide(|b, a| add_combined(b, a, Op::Mul))),
    ("addcdiv", Wide(|b, a| add_combined(b, a, Op::Div))),
    ("lerp", Wide(|b, a| lerp(b, a.x()?, a.tensor("end")?, a.arg("weight")))),
    ("clamp clip clamp_min clamp_max", One(|b, a| b.clamp(a.x()?, a.arg("min"), a.arg("max")))),
    ("fmax", One(|b, a| ignoring_nan(b, a, Op::Maximum))),
    ("fmin", One(|b, a| ignoring_nan(b, a, Op::Minimum))),
    ("where", One(|b, a| b.choose(a.x()?, a.arg("self"), a.arg("other")))),
    ("masked_fill", One(masked_fill)),
    ("angle", One(|b, a| b.binary(Op::Atan2, 0.0, a.x()?))),
    ("heaviside", One(heaviside)),
    ("copysign", One(copy_sign)),
    ("signbit", One(|b, a| sign_bit(b, a.x()?))),
    ("isfinite", One(|b, a| is_finite(b, a.x()?))),
    ("isposinf", One(|b, a| b.binary(Op::Eq, a.x()?, f64::INFINITY))),
    ("isneginf", One(|b, a| b.binary(Op::Eq, a.x()?, f64::NEG_INFINITY))),
    ("isclose", One(is_close)),
    ("nan_to_num", One(nan_to_num)),
];

fn with_alpha(b: &Builder, a: &Arguments, name: &str) -> Result<Arg> {
    scaled(b, a.arg(name), a.arg_or("alpha", 1), a.dtype()?)
}

fn divide(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, y, dtype) = (a.arg("self"), a.arg("other"), a.dtype()?);
    match a.text("rounding_mode", "") {
        "" => b.div(x, y),
        mode => b.call(Op::DivRounded, args![b.operand(x, dtype)?, b.operand(y, dtype)?, mode]),
    }
}

/// Common exponents become the cheaper operators that PyTorch uses for them too.
pub(super) fn power(b: &Builder, base: Arg, exponent: Arg, dtype: ScalarType) -> Result<Value> {
    let x = b.operand(base, dtype)?;
    match exponent.as_float().filter(|_| dtype.is_float()) {
        Some(1.0) => Ok(x),
        Some(2.0) => square(b, x),
        Some(3.0) => b.mul(square(b, x)?, x),
        Some(0.5) => b.unary(Op::Sqrt, x),
        Some(-0.5) => b.unary(Op::Rsqrt, x),
        Some(-1.0) => b.unary(Op::Reciprocal, x),
        Some(exponent) => b.call(Op::PowScalar, args![x, exponent]),
        None => b.binary(Op::Pow, x, b.operand(exponent, dtype)?),
    }
}

fn round(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, decimals) = (a.x()?, a.int("decimals", 0));
    let unit = 10_f64.powf(decimals.abs() as f64);
    match decimals {
        0 => b.unary(Op::Round, x),
        1.. => b.div(b.unary(Op::Round, b.mul(x, unit)?)?, unit),
        _ => b.mul(b.unary(Op::Round, b.div(x, unit)?)?, unit),
    }
}

fn normal_distribution(b: &Builder, a: &Arguments) -> Result<Value> {
    b.mul(b.add(b.unary(Op::Erf, b.mul(a.x()?, 0.5_f64.sqrt())?)?, 1.0)?, 0.5)
}

fn sinc(b: &Builder, a: &Arguments) -> Result<Value> {
    let angle = b.mul(a.x()?, PI)?;
    b.choose(b.binary(Op::Eq, angle, 0)?, 1.0, b.div(b.unary(Op::Sin, angle)?, angle)?)
}

fn logit(b: &Builder, a: &Arguments) -> Result<Value> {
    let (mut x, eps) = (b.floating(a.x()?)?, a.float("eps", -1.0));
    if eps >= 0.0 {
        x = b.choose(b.binary(Op::Lt, x, eps)?, eps, b.clamp(x, Arg::None, 1.0 - eps)?)?;
    }
    b.unary(Op::Log, b.div(x, b.sub(1.0, x)?)?)
}

fn hypot(b: &Builder, a: &Arguments) -> Result<Value> {
    // The squares of large numbers fit only in the wider type.
    let [x, y] = ["self", "other"].map(|name| square(b, b.operand(a.arg(name), ScalarType::F64)?));
    let (x, y) = (x?, y?);
    // An infinite side outweighs even one that is not a number.
    let is_infinite = b.add(b.unary(Op::IsInf, x)?, b.unary(Op::IsInf, y)?)?;
    b.choose(is_infinite, f64::INFINITY, b.unary(Op::Sqrt, b.add(x, y)?)?)
}

pub(super) fn log_add_exp(b: &Builder, x: Value, y: Value) -> Result<Value> {
    // Equal infinities have no difference.
    let gap = b.choose(b.binary(Op::Eq, x, y)?, 0.0, b.unary(Op::Abs, b.sub(x, y)?)?)?;
    let rest = b.unary(Op::Log1p, b.unary(Op::Exp, b.unary(Op::Neg, gap)?)?)?;
    b.add(b.binary(Op::Maximum, x, y)?, rest)
}

fn log_add_exp2(b: &Builder, a: &Arguments) -> Result<Value> {
    b.div(log_add_exp(b, b.mul(a.x()?, LN_2)?, b.mul(a.arg("other"), LN_2)?)?, LN_2)
}

/// `x · log(y)`, which is 0 where `x` is, unless `y` is not a number.
pub(super) fn x_log_y(b: &Builder, x: Arg, y: Arg, log: Op) -> Result<Value> {
    let y = b.floating(b.operand(y.clone(), b.result_type(&log, &[x.clone(), y])?)?)?;
    let is_zero = b.mul(b.binary(Op::Eq, x.clone(), 0)?, b.binary(Op::Eq, y, y)?)?;
    b.choose(is_zero, 0.0, b.mul(x, b.unary(log, y)?)?)
}

fn add_combined(b: &Builder, a: &Arguments, op: Op) -> Result<Value> {
    let first = a.tensor("tensor1")?;
    let first = if a.has("value") { b.mul(first, a.arg("value"))? } else { first };
    b.add(a.x()?, b.binary(op, first, a.arg("tensor2"))?)
}

pub(super) fn lerp(b: &Builder, start: Value, end: Value, weight: impl Into<Arg>) -> Result<Value> {
    b.add(start, b.mul(b.sub(end, start)?, weight)?)
}

fn ignoring_nan(b: &Builder, a: &Arguments, op: Op) -> Result<Value> {
    let (x, y) = (a.x()?, a.tensor("other")?);
    let or = |x, y| b.choose(b.unary(Op::IsNan, x)?, y, x);
    b.binary(op, or(x, y)?, or(y, x)?)
}

fn masked_fill(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = a.x()?;
    b.choose(a.tensor("mask")?, b.operand(a.arg("value"), b.dtype(x)?)?, x)
}

fn heaviside(b: &Builder, a: &Arguments) -> Result<Value> {
    b.choose(b.binary(Op::Eq, a.x()?, 0)?, a.arg("values"), b.binary(Op::Gt, a.x()?, 0)?)
}

fn sign_bit(b: &Builder, x: Value) -> Result<Value> {
    // Only the reciprocal tells the two zeros apart.
    b.add(b.binary(Op::Lt, x, 0)?, b.binary(Op::Lt, b.unary(Op::Reciprocal, x)?, 0)?)
}

fn copy_sign(b: &Builder, a: &Arguments) -> Result<Value> {
    let size = b.unary(Op::Abs, b.cast(a.x()?, a.dtype()?)?)?;
    b.choose(sign_bit(b, b.operand(a.arg("other"), a.dtype()?)?)?, b.unary(Op::Neg, size)?, size)
}

fn is_finite(b: &Builder, x: Value) -> Result<Value> {
    b.binary(Op::Lt, b.unary(Op::Abs, b.floating(x)?)?, f64::INFINITY)
}

fn is_close(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, y) = (b.floating(a.x()?)?, b.floating(a.tensor("other")?)?);
    let error = b.unary(Op::Abs, b.sub(x, y)?)?;
    let allowed =
        b.add(b.mul(b.unary(Op::Abs, y)?, a.float("rtol", 1e-5))?, a.float("atol", 1e-8))?;
    let near = b.mul(is_finite(b, error)?, b.binary(Op::Le, error, allowed)?)?;
    let close = b.add(b.binary(Op::Eq, x, y)?, near)?;
    if !a.flag("equal_nan") {
        return Ok(close);
    }
    b.add(close, b.mul(b.unary(Op::IsNan, x)?, b.unary(Op::IsNan, y)?)?)
}

fn nan_to_num(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, (lowest, highest)) = (a.x()?, float_limits(a.dtype()?));
    let (nan, low, high) =
        (a.float("nan", 0.0), a.float("neginf", lowest), a.float("posinf", highest));
    if !b.dtype(x)?.is_float() {
        return Ok(x);
    }
    let y = b.choose(b.unary(Op::IsNan, x)?, nan, x)?;
    let y = b.choose(b.binary(Op::Eq, x, f64::NEG_INFINITY)?, low, y)?;
    b.choose(b.binary(Op::Eq, x, f64::INFINITY)?, high, y)
}
