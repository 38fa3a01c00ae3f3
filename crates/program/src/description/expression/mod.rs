//! Python's arithmetic on the sizes of a method's inputs.

mod evaluate;
mod text;

use serde::{Deserialize, Serialize};

/// A number or a truth value. As in Python, a comparison is 1 or 0, and any other number than 0
/// counts as true.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expression {
    /// An integer.
    Int(i64),
    /// A float.
    Float(Float),
    /// A function of other expressions.
    Call(Function, Vec<Expression>),
    /// What a caller decides.
    Of(Variable),
}

/// One dimension of an input, or an input that is an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Variable {
    /// The input's position.
    pub input: usize,
    /// The dimension, if the input is a tensor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dim: Option<usize>,
}

/// An `f64`, spelled as a string, which keeps every bit and has room for infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Float(u64);

/// Each is Python's operator or function of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Function {
    // Of two or more operands, from left to right.
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    BitAnd,
    BitOr,
    BitXor,
    Min,
    Max,
    And,
    Or,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    // Of one.
    Neg,
    Not,
    Abs,
    Floor,
    Ceil,
    Trunc,
    Round,
    Float,
    Sqrt,
    Log2,
    /// Of a condition, the result if it holds, and the result otherwise.
    If,
}

impl Expression {
    /// The most levels in an expression. The JSON of a deeper one could not be read again.
    pub const MAX_DEPTH: usize = 36;

    /// `function` of `self` and `other`.
    #[must_use]
    pub fn with(self, function: Function, other: Self) -> Self {
        match self {
            // A long sum stays one level.
            Self::Call(own, mut operands)
                if own == function
                    && matches!(
                        own,
                        Function::Add | Function::Mul | Function::And | Function::Or
                    ) =>
            {
                operands.push(other);
                Self::Call(own, operands)
            }
            first => Self::Call(function, vec![first, other]),
        }
    }

    /// How many levels it has.
    pub fn depth(&self) -> usize {
        match self {
            Self::Call(_, operands) => 1 + operands.iter().map(Self::depth).max().unwrap_or(0),
            _ => 1,
        }
    }

    /// Calls `visit` with each variable, as often as it occurs.
    pub fn for_each_variable(&self, visit: &mut dyn FnMut(Variable)) {
        match self {
            Self::Int(_) | Self::Float(_) => {}
            Self::Of(variable) => visit(*variable),
            Self::Call(_, operands) => {
                for operand in operands {
                    operand.for_each_variable(visit);
                }
            }
        }
    }
}

impl From<f64> for Float {
    fn from(number: f64) -> Self {
        Self(number.to_bits())
    }
}

impl From<Float> for f64 {
    fn from(float: Float) -> Self {
        Self::from_bits(float.0)
    }
}

impl From<Float> for String {
    fn from(float: Float) -> Self {
        format!("{:?}", f64::from(float))
    }
}

impl TryFrom<String> for Float {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse::<f64>().map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::description::{Description, MethodRecord};

    #[test]
    fn the_deepest_expression_is_read_again_with_every_bit() {
        let mut condition = Expression::Of(Variable { input: 0, dim: Some(1) });
        while condition.depth() < Expression::MAX_DEPTH {
            condition = condition.with(Function::Div, Expression::Float((0.1 + 0.2).into()));
        }
        let record = MethodRecord { conditions: vec![condition.clone()], ..Default::default() };
        let mut description = Description::default();
        description.methods.insert("forward".into(), record);
        let read = Description::parse(&description.to_bytes()).unwrap();
        assert_eq!(read.methods["forward"].conditions, [condition]);
    }
}
