//! The layers that models are commonly written with.

use unladen_tensor::ScalarType;

use super::Builder;
use crate::graph::error::Result;
use crate::graph::types::broadcast;
use crate::graph::{GraphError, Op, Size, Value};
use crate::{args, sizes};

impl Builder {
    /// `x · weightᵀ + bias`, over the last dimension of `x`.
    pub fn linear(&self, x: Value, weight: Value, bias: Option<Value>) -> Result<Value> {
        self.call(Op::Linear, args![x, weight, bias])
    }

    /// The matrix product, with PyTorch's rules for vectors and for broadcasting batches.
    pub fn matmul(&self, x: Value, y: Value) -> Result<Value> {
        let (left, right) = (self.sizes(x)?, self.sizes(y)?);
        match (&left[..], &right[..]) {
            ([_], _) => {
                let product = self.matmul(self.unsqueeze(x, 0)?, y)?;
                self.squeeze(product, if right.len() == 1 { -1 } else { -2 })
            }
            (_, [_]) => self.squeeze(self.matmul(x, self.unsqueeze(y, 1)?)?, -1),
            ([rows @ .., _], [_, columns]) if rows.len() > 1 => {
                let product = self.matmul(self.flatten(x, 0, -2)?, y)?;
                self.view(product, rows.iter().chain([columns]).cloned().collect())
            }
            ([a @ .., _, _], [b @ .., _, _]) => {
                let mismatch = || GraphError::Broadcast { left: a.to_vec(), right: b.to_vec() };
                let sizes = [broadcast(a, b).ok_or_else(mismatch)?, sizes![-1, -1]].concat();
                self.call(Op::MatMul, args![self.expand(x, sizes.clone())?, self.expand(y, sizes)?])
            }
            _ => self.call(Op::MatMul, args![x, y]),
        }
    }

    /// The rows of `table` that `indices` name.
    pub fn embedding(&self, table: Value, indices: Value) -> Result<Value> {
        self.call(Op::Embedding, args![table, self.cast(indices, ScalarType::I64)?])
    }

    /// `x · sigmoid(x)`
    pub fn silu(&self, x: Value) -> Result<Value> {
        self.mul(x, self.unary(Op::Sigmoid, x)?)
    }

    /// Divides `x` by its root mean square over the last dimension.
    pub fn rms_norm(&self, x: Value, eps: f64) -> Result<Value> {
        let mean_square = self.mean(self.mul(x, x)?, &[-1], true)?;
        self.mul(x, self.unary(Op::Rsqrt, self.add(mean_square, eps)?)?)
    }

    /// A vector, shaped to broadcast along dimension 1 of a tensor of `rank`.
    pub fn per_channel(&self, vector: Value, rank: usize) -> Result<Value> {
        let mut sizes = sizes![-1];
        sizes.resize(rank.saturating_sub(1).max(1), Size::from(1));
        self.view(vector, sizes)
    }
}
