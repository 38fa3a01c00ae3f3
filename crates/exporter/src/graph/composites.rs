//! Each composite in terms of operators that have kernels.

use unladen_tensor::ScalarType;

use super::dequantize::{self, Matrix};
use super::error::Result;
use super::{Arg, Builder, Graph, Node, Op, Size, Value};
use crate::{args, sizes};

impl Graph {
    /// Replaces every [composite](Op::is_composite) of a valid graph by portable operators. No
    /// constant is rearranged, so a parameter is still stored as it is, under its own name.
    pub fn expand_composites(&mut self) -> Result<()> {
        self.rewrite(|b, node| Ok(b.expand_composite(node)?.map(|value| vec![value])))
    }
}

impl Builder {
    /// Builds the portable form of `node`, if it is a composite.
    pub(crate) fn expand_composite(&self, node: &Node) -> Result<Option<Value>> {
        let value = match (&node.op, &node.args[..]) {
            (Op::Linear, [Arg::Value(x), Arg::Value(weight), bias]) => {
                linear(self, *x, self.cast(*weight, self.dtype(*x)?)?, bias.as_value())
            }
            (Op::Convolution, &[Arg::Value(x), Arg::Value(filter), ..])
                if self.dtype(x)? != self.dtype(filter)? =>
            {
                let mut args = node.args.clone();
                args[1] = self.cast(filter, self.dtype(x)?)?.into();
                self.call(Op::Convolution, args)
            }
            (
                Op::QuantizedLinear | Op::WeightOnlyLinear,
                &[Arg::Value(x), Arg::Value(values), Arg::Value(scales), ..],
            ) => {
                let optional = |name| node.arg(name).and_then(Arg::as_value);
                let matrix = Matrix { values, scales, zero_points: optional("zero_points") };
                dequantize::product(self, x, matrix, optional("bias"))
            }
            (Op::QuantizedConvolution, &[_, Arg::Value(filter), .., Arg::Value(scales), _]) => {
                dequantize::convolution(self, node, filter, scales)
            }
            (Op::FakeQuantize, [x, encoding @ ..]) => {
                let int8 = args![-128, 127, ScalarType::I8];
                let call = |op, x: Arg| self.call(op, [&[x], encoding, &int8].concat());
                call(Op::Dequantize, call(Op::Quantize, x.clone())?.into())
            }
            (Op::MatMul, [Arg::Value(x), Arg::Value(y)]) => matmul(self, *x, *y),
            (Op::HardSwish, [Arg::Value(x)]) => {
                self.div(self.mul(*x, self.clamp(self.add(*x, 3.0)?, 0.0, 6.0)?)?, 6.0)
            }
            (Op::Prelu, [Arg::Value(x), Arg::Value(slopes)]) => {
                let scaled = self.mul(*x, self.per_channel(*slopes, self.rank(*x)?)?)?;
                self.choose(self.binary(Op::Gt, *x, 0.0)?, *x, scaled)
            }
            (Op::BatchNorm, [tensors @ .., eps]) => {
                self.call(Op::NativeBatchNorm, [tensors, &[0.0.into(), eps.clone()]].concat())
            }
            (Op::MaxPool2d, args) => self.call(Op::MaxPool2dWithIndices, args.to_vec()),
            _ => return Ok(None),
        };
        value.map(Some)
    }
}

/// Computes the transpose of the result, `weight · xᵀ`. That moves activations instead of the
/// weight, which is usually far larger and may be shared with an embedding.
pub(super) fn linear(b: &Builder, x: Value, weight: Value, bias: Option<Value>) -> Result<Value> {
    let (mut sizes, outputs) = (b.sizes(x)?, b.size(weight, 0)?);
    let inputs = sizes.pop().unwrap_or_else(|| 1.into());
    let columns = b.transpose(b.view(x, sizes![Size::product(&sizes), inputs])?, 0, 1)?;
    let product = match bias {
        Some(bias) => b.call(Op::Addmm, args![b.unsqueeze(bias, 1)?, weight, columns])?,
        None => b.call(Op::Mm, args![weight, columns])?,
    };
    sizes.push(outputs);
    b.view(b.transpose(product, 0, 1)?, sizes)
}

fn matmul(b: &Builder, x: Value, y: Value) -> Result<Value> {
    if b.rank(x)? == 2 {
        return b.call(Op::Mm, args![x, y]);
    }
    let product = b.call(Op::Bmm, args![b.flatten(x, 0, -3)?, b.flatten(y, 0, -3)?])?;
    let mut sizes = b.sizes(x)?;
    sizes.pop();
    sizes.push(b.size(y, -1)?);
    b.view(product, sizes)
}
