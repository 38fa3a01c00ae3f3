//! Numbers that are not tensors.

use std::fmt;

/// A number as PyTorch's operators take it. These are all the kinds that a program can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A Python `bool`.
    Bool(bool),
    /// A Python `int`.
    Int(i64),
    /// A Python `float`.
    Double(f64),
}

impl Scalar {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Double(value) => value,
            other => other.to_i64() as f64,
        }
    }

    /// The value rounded towards zero and saturated.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value,
            Self::Double(value) => value as i64,
        }
    }

    /// Whether the value is not zero.
    pub fn to_bool(self) -> bool {
        self.to_f64() != 0.0
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Double(value)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Double(value) => fmt::Debug::fmt(value, f),
        }
    }
}
