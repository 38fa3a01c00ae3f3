//! The value of an expression. Where Python would raise, or an integer overflows, it has none.

use std::cmp::Ordering;

use super::{Expression, Function, Variable};

type Lookup<'a> = dyn FnMut(Variable) -> Option<i64> + 'a;

#[derive(Clone, Copy)]
enum Number {
    Int(i64),
    Float(f64),
}

impl Expression {
    /// Whether it has a value, and that is true. This allocates nothing.
    pub fn holds(&self, lookup: &mut Lookup<'_>) -> bool {
        self.evaluate(lookup).is_some_and(Number::is_true)
    }

    fn evaluate(&self, lookup: &mut Lookup<'_>) -> Option<Number> {
        match *self {
            Self::Int(number) => Some(Number::Int(number)),
            Self::Float(number) => Some(Number::Float(number.into())),
            Self::Of(variable) => lookup(variable).map(Number::Int),
            Self::Call(function, ref operands) => call(function, operands, lookup),
        }
    }
}

fn call(function: Function, operands: &[Expression], lookup: &mut Lookup<'_>) -> Option<Number> {
    let (first, rest) = operands.split_first()?;
    let mut result = first.evaluate(lookup)?;
    match (function, rest) {
        (_, []) => return unary(function, result),
        (Function::If, [yes, _]) if result.is_true() => return yes.evaluate(lookup),
        (Function::If, [_, no]) => return no.evaluate(lookup),
        _ => {}
    }
    for operand in rest {
        result = match function {
            Function::And if !result.is_true() => break,
            Function::Or if result.is_true() => break,
            Function::And | Function::Or => operand.evaluate(lookup)?,
            _ => binary(function, result, operand.evaluate(lookup)?)?,
        };
    }
    Some(result)
}

fn unary(function: Function, number: Number) -> Option<Number> {
    let float = number.to_f64();
    match (function, number) {
        (Function::Not, _) => Some((!number.is_true()).into()),
        (Function::Float, _) => Some(Number::Float(float)),
        (Function::Sqrt, _) => (float >= 0.0).then(|| Number::Float(float.sqrt())),
        (Function::Log2, _) => (float > 0.0).then(|| Number::Float(float.log2())),
        (Function::Neg, Number::Int(int)) => int.checked_neg().map(Number::Int),
        (Function::Neg, _) => Some(Number::Float(-float)),
        (Function::Abs, Number::Int(int)) => int.checked_abs().map(Number::Int),
        (Function::Abs, _) => Some(Number::Float(float.abs())),
        (Function::Floor | Function::Ceil | Function::Trunc | Function::Round, Number::Int(_)) => {
            Some(number)
        }
        (Function::Floor, _) => whole(float.floor()),
        (Function::Ceil, _) => whole(float.ceil()),
        (Function::Trunc, _) => whole(float.trunc()),
        (Function::Round, _) => whole(float.round_ties_even()),
        _ => None,
    }
}

fn whole(float: f64) -> Option<Number> {
    (float.abs() < i64::MAX as f64).then_some(Number::Int(float as i64))
}

fn binary(function: Function, a: Number, b: Number) -> Option<Number> {
    let order = match (a, b) {
        (Number::Int(a), Number::Int(b)) => Some(a.cmp(&b)),
        _ => a.to_f64().partial_cmp(&b.to_f64()),
    };
    Some(match (function, a, b) {
        (Function::Eq, ..) => order.is_some_and(Ordering::is_eq).into(),
        (Function::Ne, ..) => order.is_none_or(Ordering::is_ne).into(),
        (Function::Lt, ..) => order.is_some_and(Ordering::is_lt).into(),
        (Function::Le, ..) => order.is_some_and(Ordering::is_le).into(),
        (Function::Gt, ..) => order.is_some_and(Ordering::is_gt).into(),
        (Function::Ge, ..) => order.is_some_and(Ordering::is_ge).into(),
        (Function::Min, ..) if order == Some(Ordering::Greater) => b,
        (Function::Max, ..) if order == Some(Ordering::Less) => b,
        (Function::Min | Function::Max, ..) => a,
        (Function::Div, ..) | (Function::Pow, _, Number::Int(..0)) => {
            Number::Float(of_floats(function, a.to_f64(), b.to_f64())?)
        }
        (_, Number::Int(a), Number::Int(b)) => Number::Int(of_integers(function, a, b)?),
        _ => Number::Float(of_floats(function, a.to_f64(), b.to_f64())?),
    })
}

fn of_integers(function: Function, a: i64, b: i64) -> Option<i64> {
    match function {
        Function::Add => a.checked_add(b),
        Function::Sub => a.checked_sub(b),
        Function::Mul => a.checked_mul(b),
        Function::FloorDiv | Function::Mod => {
            let remainder = a.checked_rem(b)?;
            // Rust rounds a quotient towards zero, and Python down.
            let was_rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
            Some(match function {
                Function::Mod if was_rounded_up => remainder + b,
                Function::Mod => remainder,
                _ => a / b - i64::from(was_rounded_up),
            })
        }
        Function::Pow => a.checked_pow(b.try_into().ok()?),
        Function::BitAnd => Some(a & b),
        Function::BitOr => Some(a | b),
        Function::BitXor => Some(a ^ b),
        _ => None,
    }
}

fn of_floats(function: Function, a: f64, b: f64) -> Option<f64> {
    let remainder = || {
        let truncated = a % b;
        if truncated != 0.0 && (truncated < 0.0) != (b < 0.0) { truncated + b } else { truncated }
    };
    match function {
        Function::Add => Some(a + b),
        Function::Sub => Some(a - b),
        Function::Mul => Some(a * b),
        Function::Div | Function::FloorDiv | Function::Mod if b == 0.0 => None,
        Function::Div => Some(a / b),
        Function::FloorDiv => Some(((a - remainder()) / b).round()),
        Function::Mod => Some(remainder()),
        Function::Pow => Some(a.powf(b)).filter(|power| power.is_finite()),
        _ => None,
    }
}

impl Number {
    fn to_f64(self) -> f64 {
        match self {
            Self::Int(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }
}

impl From<bool> for Number {
    fn from(truth: bool) -> Self {
        Self::Int(truth.into())
    }
}
