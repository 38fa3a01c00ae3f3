//! Elementwise operators and reductions, with PyTorch's type promotion.

use unladen_tensor::ScalarType;

use super::{Builder, Dim};
use crate::args;
use crate::graph::error::Result;
use crate::graph::{Arg, Op, Size, Value};

impl Builder {
    /// `x` with the element type `dtype`.
    pub fn cast(&self, x: Value, dtype: ScalarType) -> Result<Value> {
        if self.dtype(x)? == dtype { Ok(x) } else { self.call_as(Op::Cast, args![x], dtype) }
    }

    /// `x` if it is floating-point, and otherwise `x` as `f32`.
    pub(crate) fn floating(&self, x: Value) -> Result<Value> {
        if self.dtype(x)?.is_float() { Ok(x) } else { self.cast(x, ScalarType::F32) }
    }

    /// A tensor or a number as a tensor of `dtype`. A number gets rank 0.
    pub fn operand(&self, operand: impl Into<Arg>, dtype: ScalarType) -> Result<Value> {
        match operand.into() {
            Arg::Value(value) if self.ty(value)?.as_tensor().is_some() => self.cast(value, dtype),
            number => self.full(Vec::new(), number, dtype),
        }
    }

    /// A tensor whose elements are all `number`.
    pub fn full(
        &self,
        sizes: Vec<Size>,
        number: impl Into<Arg>,
        dtype: ScalarType,
    ) -> Result<Value> {
        let number = number.into();
        // Kernels refuse a number that the type cannot hold, where a cast wraps or gives infinity.
        let wide = match (number.as_float(), dtype) {
            (Some(n), ScalarType::F16) if n.abs() > 65504.0 => ScalarType::F64,
            (Some(n), ScalarType::BF16) if n.abs() > 3.38e38 => ScalarType::F64,
            (Some(n), ScalarType::F32) if n.is_finite() && n.abs() > f32::MAX.into() => {
                ScalarType::F64
            }
            (Some(n), ScalarType::U8 | ScalarType::I8) if !(0.0..128.0).contains(&n) => {
                ScalarType::I64
            }
            _ => dtype,
        };
        self.cast(self.call_as(Op::Full, args![sizes, number], wide)?, dtype)
    }

    /// The numbers from 0 up to `count`, which is left out.
    pub fn arange(&self, count: impl Into<Size>, dtype: ScalarType) -> Result<Value> {
        self.call_as(Op::Arange, args![0, count.into(), 1], dtype)
    }

    /// An operator of one tensor. One that is defined on floats takes integers as `f32`.
    pub fn unary(&self, op: Op, x: Value) -> Result<Value> {
        match op {
            Op::Ceil | Op::Floor | Op::Round | Op::Trunc if !self.dtype(x)?.is_float() => Ok(x),
            Op::BitwiseNot if self.dtype(x)? == ScalarType::Bool => {
                self.call(Op::LogicalNot, args![x])
            }
            Op::Abs
            | Op::BitwiseNot
            | Op::Clone
            | Op::LogicalNot
            | Op::Neg
            | Op::Relu
            | Op::Sign => self.call(op, args![x]),
            _ => self.call(op, args![self.floating(x)?]),
        }
    }

    /// An operator of two operands, each a tensor or a number, which are broadcast together.
    pub fn binary(&self, op: Op, a: impl Into<Arg>, b: impl Into<Arg>) -> Result<Value> {
        self.promoted_binary(op, [a.into(), b.into()])
    }

    fn promoted_binary(&self, op: Op, operands: [Arg; 2]) -> Result<Value> {
        let (op, dtype) = match (self.result_type(&op, &operands)?, op) {
            (ScalarType::Bool, Op::Add | Op::Maximum | Op::BitwiseOr) => {
                (Op::LogicalOr, ScalarType::Bool)
            }
            (ScalarType::Bool, Op::Mul | Op::Minimum | Op::BitwiseAnd) => {
                (Op::LogicalAnd, ScalarType::Bool)
            }
            (dtype, op @ (Op::Div | Op::Atan2)) if !dtype.is_float() => (op, ScalarType::F32),
            (dtype, op) => (op, dtype),
        };
        // PyTorch scales 16-bit floats by a number at full precision, and rounds only the result.
        let scales =
            matches!(op, Op::Mul | Op::Div) && operands.iter().any(|arg| arg.as_value().is_none());
        let compute =
            if scales && dtype.is_float() && dtype.size() == 2 { ScalarType::F32 } else { dtype };
        let [a, b] = operands;
        let result = self.call(op, args![self.operand(a, compute)?, self.operand(b, compute)?])?;
        if compute == dtype { Ok(result) } else { self.cast(result, dtype) }
    }

    /// `a + b`
    pub fn add(&self, a: impl Into<Arg>, b: impl Into<Arg>) -> Result<Value> {
        self.binary(Op::Add, a, b)
    }

    /// `a - b`
    pub fn sub(&self, a: impl Into<Arg>, b: impl Into<Arg>) -> Result<Value> {
        self.binary(Op::Sub, a, b)
    }

    /// `a * b`
    pub fn mul(&self, a: impl Into<Arg>, b: impl Into<Arg>) -> Result<Value> {
        self.binary(Op::Mul, a, b)
    }

    /// `a / b`, which is floating-point even for integers.
    pub fn div(&self, a: impl Into<Arg>, b: impl Into<Arg>) -> Result<Value> {
        self.binary(Op::Div, a, b)
    }

    /// `yes` where `condition` holds, and `no` elsewhere.
    pub fn choose(
        &self,
        condition: Value,
        yes: impl Into<Arg>,
        no: impl Into<Arg>,
    ) -> Result<Value> {
        let options = [yes.into(), no.into()];
        let dtype = self.result_type(&Op::Where, &options)?;
        let [yes, no] = options.map(|option| self.operand(option, dtype));
        self.call(Op::Where, args![self.cast(condition, ScalarType::Bool)?, yes?, no?])
    }

    /// `x` held between two bounds, each a number, a tensor or [`Arg::None`].
    pub fn clamp(&self, x: Value, min: impl Into<Arg>, max: impl Into<Arg>) -> Result<Value> {
        let bounds = [min.into(), max.into()];
        let given = || {
            [Op::Maximum, Op::Minimum]
                .into_iter()
                .zip(bounds.clone())
                .filter(|(_, bound)| *bound != Arg::None)
        };
        let literal = given().count() > 0 && given().all(|(_, bound)| bound.as_float().is_some());
        if literal && self.dtype(x)? == ScalarType::F32 {
            let [min, max] = bounds.each_ref().map(Arg::as_float);
            return self.call(Op::Clamp, args![x, min, max]);
        }
        given().try_fold(x, |x, (op, bound)| self.binary(op, x, bound))
    }

    /// One of the reductions `Sum`, `Mean`, `Amax`, `Amin` and `Any` over `dims`, or over every
    /// dimension if there are none.
    pub fn reduce(&self, op: Op, x: Value, dims: &[impl Dim], keep: bool) -> Result<Value> {
        let rank = self.rank(x)?;
        if rank == 0 {
            return self.call(op, args![self.unsqueeze(x, 0)?, [0], false]);
        }
        let mut dims: Vec<usize> =
            dims.iter().map(|&dim| self.dim(x, dim)).collect::<Result<_>>()?;
        if dims.is_empty() {
            dims.extend(0..rank);
        }
        dims.sort_unstable();
        self.call(op, args![x, dims.iter().map(Size::from).collect::<Vec<_>>(), keep])
    }

    /// The sum over `dims`, or over every dimension if there are none.
    pub fn sum(&self, x: Value, dims: &[impl Dim], keep: bool) -> Result<Value> {
        self.reduce(Op::Sum, x, dims, keep)
    }

    /// The mean over `dims`, or over every dimension if there are none.
    pub fn mean(&self, x: Value, dims: &[impl Dim], keep: bool) -> Result<Value> {
        self.reduce(Op::Mean, x, dims, keep)
    }

    /// `Softmax`, `LogSoftmax` or `Cumsum` along one dimension.
    pub fn along(&self, op: Op, x: Value, dim: impl Dim) -> Result<Value> {
        if self.rank(x)? == 0 {
            return self.squeeze(self.call(op, args![self.unsqueeze(x, 0)?, 0])?, 0);
        }
        self.call(op, args![x, self.dim(x, dim)?])
    }
}
