//! Layers with integer weights, in terms of portable operators.
//!
//! None has a large weight in floats at once. Only 8-bit matrices have a product of their own, so
//! other weights are dequantized a block of rows at a time.

use unladen_tensor::ScalarType::{F32, I8, I64, U8};

use super::composites::linear;
use super::error::Result;
use super::{Arg, Builder, Node, Op, Size, Value};
use crate::{args, sizes};

/// How many weights a block has, so that their floats stay in a cache.
const BLOCK_LEN: i64 = 1 << 18;
/// Each block takes instructions, so a very large weight has larger ones.
const MAX_BLOCKS: i64 = 64;

/// The operands of an [`Op::WeightOnlyLinear`] that describe its weight.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub(super) values: Value,
    pub(super) scales: Value,
    pub(super) zero_points: Option<Value>,
}

impl Builder {
    /// Rows of a [quantized weight](Op::WeightOnlyLinear) as `f32`. The last dimension of `scales`
    /// and of `zero_points` has an entry for each group.
    pub(crate) fn dequantize(
        &self,
        rows: Value,
        scales: Value,
        zero_points: Option<Value>,
    ) -> Result<Value> {
        let mut levels = self.cast(rows, F32)?;
        if self.dtype(rows)? == U8 {
            let high = self.unary(Op::Floor, self.mul(levels, 1.0 / 16.0)?)?;
            let low = self.sub(levels, self.mul(high, 16.0)?)?;
            levels = self.flatten(self.sub(self.stack(&[low, high], -1)?, 8.0)?, -2, -1)?;
        }
        let groups = self.size(scales, -1)?;
        let group_len = self.size(levels, -1)?.floor_div(&groups);
        let per_group = |parameter| self.unsqueeze(self.cast(parameter, F32)?, -1);
        levels = self.unflatten(levels, -1, sizes![groups, group_len])?;
        if let Some(zero_points) = zero_points {
            levels = self.sub(levels, per_group(zero_points)?)?;
        }
        self.flatten(self.mul(levels, per_group(scales)?)?, -2, -1)
    }
}

pub(super) fn product(b: &Builder, x: Value, matrix: Matrix, bias: Option<Value>) -> Result<Value> {
    let mut sizes = b.sizes(x)?;
    let inputs = sizes.pop().unwrap_or_else(|| 1.into());
    let mut rows = b.view(x, sizes![Size::product(&sizes), &inputs])?;
    if b.dtype(matrix.values)? == U8 {
        // The kernel takes the high half of a byte first, so the inputs trade places likewise.
        let pairs = b.unflatten(rows, 1, sizes![inputs.floor_div(2), 2])?;
        rows = b.flatten(b.call(Op::Flip, args![pairs, [2]])?, 1, 2)?;
    }
    let mut product = if b.dtype(matrix.values)? == I8 && matrix.zero_points.is_none() {
        let mut scales = b.cast(matrix.scales, F32)?;
        if b.size(scales, -1)? == 1 {
            // ExecuTorch takes a column too, but logs an error in each call.
            scales = b.flatten(scales, 0, -1)?;
        }
        b.call(Op::MixedLinear, args![rows, matrix.values, scales])?
    } else {
        by_blocks(b, matrix, |block| linear(b, rows, block, None))?
    };
    if let Some(bias) = bias {
        product = b.add(product, bias)?;
    }
    sizes.push(b.size(matrix.values, 0)?);
    b.view(product, sizes)
}

pub(super) fn convolution(b: &Builder, node: &Node, filter: Value, scales: Value) -> Result<Value> {
    const ARGUMENTS: usize = 9;
    let convolve = |filter: Value, bias: Arg| {
        let mut args = node.args[..ARGUMENTS].to_vec();
        args[1] = filter.into();
        args[2] = bias;
        b.call(Op::Convolution, args)
    };
    let sizes = b.sizes(filter)?;
    let groups = node.arg("groups").and_then(Arg::as_int).unwrap_or(1);
    let transposed = node.arg("transposed") == Some(&Arg::Bool(true));
    if transposed || groups > 1 {
        // Here a block of the filter's rows is no convolution of the whole input.
        let channels = if transposed { sizes![groups, 1, -1, 1] } else { sizes![groups, -1, 1, 1] };
        let grouped = sizes![groups, sizes[0].floor_div(groups), &sizes[1], -1];
        let floats = b.mul(b.cast(b.view(filter, grouped)?, F32)?, b.view(scales, channels)?)?;
        return convolve(b.view(floats, sizes)?, node.args[2].clone());
    }
    let matrix = Matrix { values: b.flatten(filter, 1, -1)?, scales, zero_points: None };
    let product = by_blocks(b, matrix, |block| {
        convolve(b.unflatten(block, 1, sizes[1..].to_vec())?, Arg::None)
    })?;
    match node.args[2].as_value() {
        Some(bias) => b.add(product, b.per_channel(bias, sizes.len())?),
        None => Ok(product),
    }
}

/// Joins what `multiply` makes of each block of rows, along dimension 1.
fn by_blocks(
    b: &Builder,
    matrix: Matrix,
    multiply: impl Fn(Value) -> Result<Value>,
) -> Result<Value> {
    let (op, [min, max], per_byte) = match b.dtype(matrix.values)? {
        U8 => (Op::NibbleRows, [-8, 7], 2),
        _ => (Op::ByteRows, [-128, 127], 1),
    };
    let rows = b.size(matrix.values, 0)?.upper();
    let columns = b.size(matrix.values, 1)?.upper().saturating_mul(per_byte);
    let step = (BLOCK_LEN / columns.max(1)).max(rows / MAX_BLOCKS + 1);
    let scales = b.cast(matrix.scales, F32)?;
    let zero_points = matrix.zero_points.map(|it| b.cast(it, F32)).transpose()?;
    let mut parts = Vec::new();
    for first in (0..rows).step_by(step as usize) {
        let indices = b.call_as(Op::Arange, args![first, rows.min(first + step), 1], I64)?;
        let block = args![matrix.values, scales, zero_points, min, max, indices];
        parts.push(multiply(b.call(op.clone(), block)?)?);
    }
    b.cat(&parts, 1)
}
