//! Rewrites of nodes that XNNPACK lacks into nodes that it has.

use unladen_exporter::graph::{Arg, Builder, GraphError, Node, Op, Size, Value};
use unladen_exporter::{args, sizes};
use unladen_tensor::ScalarType;

use super::layout::can_reshape_to;

type Rewritten = Result<Option<Value>, GraphError>;

/// The replacement for `node`, if it has one.
pub(super) fn rewrite(b: &Builder, node: &Node) -> Result<Option<Vec<Value>>, GraphError> {
    let (Some(&Arg::Value(x)), &[result]) = (node.args.first(), &node.results[..]) else {
        return Ok(None);
    };
    let is_float = |ty: &_| matches!(ty, ScalarType::F32 | ScalarType::F16);
    if !b.dtype(x).is_ok_and(|dtype| is_float(&dtype)) {
        return Ok(None);
    }
    let replacement = match node.op {
        Op::Add | Op::Sub => scaled_sum(b, node, x)?,
        Op::Addmm => scaled_product(b, node, x)?,
        Op::BatchNorm => batch_norm(b, node, x)?,
        Op::Convolution | Op::QuantizedConvolution if b.rank(x)? == 3 => {
            convolution_1d(b, node, x)?
        }
        Op::AdaptiveAvgPool2d => adaptive_average(b, x, &b.sizes(result)?)?,
        Op::UpsampleNearest2d => repeat_pixels(b, x, b.sizes(result)?)?,
        Op::PowScalar => power(b, x, node.args[1].as_float())?,
        Op::Reciprocal => Some(b.call(Op::Div, args![b.operand(1.0, b.dtype(x)?)?, x])?),
        _ => None,
    };
    Ok(replacement.map(|value| vec![value]))
}

fn scaled(b: &Builder, x: Value, factor: f64) -> Result<Value, GraphError> {
    if factor == 1.0 { Ok(x) } else { b.mul(x, factor) }
}

fn scaled_sum(b: &Builder, node: &Node, x: Value) -> Rewritten {
    match (node.args[1].as_value(), node.args[2].as_float()) {
        (Some(y), Some(alpha)) if alpha != 1.0 => {
            b.binary(node.op.clone(), x, scaled(b, y, alpha)?).map(Some)
        }
        _ => Ok(None),
    }
}

fn scaled_product(b: &Builder, node: &Node, addend: Value) -> Rewritten {
    let [_, Arg::Value(x), Arg::Value(y), beta, alpha] = &node.args[..] else { return Ok(None) };
    let (Some(beta), Some(alpha)) = (beta.as_float(), alpha.as_float()) else { return Ok(None) };
    if beta == 1.0 && alpha == 1.0 && b.sizes(addend)? == [b.size(*y, 1)?] {
        return Ok(None);
    }
    let product = scaled(b, b.matmul(*x, *y)?, alpha)?;
    // With a `beta` of zero, not even a NaN of the addend counts.
    if beta == 0.0 { Ok(Some(product)) } else { b.add(product, scaled(b, addend, beta)?).map(Some) }
}

/// A norm that no convolution absorbed is a scale and a shift, both of which fold.
fn batch_norm(b: &Builder, node: &Node, x: Value) -> Rewritten {
    let [_, weight, bias, Arg::Value(mean), Arg::Value(variance), eps] = &node.args[..] else {
        return Ok(None);
    };
    // In half precision, the shift could cancel most digits of the product.
    if b.dtype(x)? != ScalarType::F32 {
        return Ok(None);
    }
    let deviation = b.unary(Op::Sqrt, b.add(*variance, eps.clone())?)?;
    let scale = b.div(weight.as_value().map_or(Arg::Float(1.0), Arg::Value), deviation)?;
    let shift = b.sub(bias.as_value().map_or(Arg::Float(0.0), Arg::Value), b.mul(*mean, scale)?)?;
    let rank = b.rank(x)?;
    b.add(b.mul(x, b.per_channel(scale, rank)?)?, b.per_channel(shift, rank)?).map(Some)
}

/// A sequence is an image of one row.
fn convolution_1d(b: &Builder, node: &Node, x: Value) -> Rewritten {
    let Some(filter) = node.args[1].as_value().and_then(|filter| b.as_constant(filter)) else {
        return Ok(None);
    };
    let mut args = node.args.clone();
    args[0] = b.unsqueeze(x, 2)?.into();
    args[1] = b.unsqueeze(b.constant(filter), 2)?.into();
    for (position, neutral) in [(3, 1), (4, 0), (5, 1), (7, 0)] {
        if let Arg::Ints(list) = &mut args[position] {
            list.insert(0, neutral.into());
        }
    }
    b.squeeze(b.call(node.op.clone(), args)?, 2).map(Some)
}

/// How many times the height and the width of `large` are those of `small`, if that is whole.
fn ratios(large: &[Size], small: &[Size]) -> Option<[i64; 2]> {
    let ratio = |axis: usize| {
        let ratio = large[axis].upper().checked_div(small[axis].upper())?;
        (ratio > 0 && &small[axis] * ratio == large[axis]).then_some(ratio)
    };
    Some([ratio(2)?, ratio(3)?])
}

fn adaptive_average(b: &Builder, x: Value, output: &[Size]) -> Rewritten {
    if output[2..] == sizes![1, 1] {
        return b.mean(x, &[2, 3], true).map(Some);
    }
    let pool = |kernel| args![x, kernel, kernel, [0, 0], false, false, Arg::None];
    match ratios(&b.sizes(x)?, output) {
        Some([1, 1]) => Ok(Some(x)),
        Some(kernel) => b.call(Op::AvgPool2d, pool(kernel)).map(Some),
        None => Ok(None),
    }
}

/// Enlarging by a whole factor is a broadcast, which keeps an image inside its partition.
fn repeat_pixels(b: &Builder, x: Value, output: Vec<Size>) -> Rewritten {
    let input = b.sizes(x)?;
    let Some([rows, columns]) = ratios(&output, &input).filter(|_| can_reshape_to(&input)) else {
        return Ok(None);
    };
    let pixels = b.unsqueeze(b.unsqueeze(x, 4)?, 3)?;
    b.view(b.expand(pixels, sizes![-1, -1, -1, rows, -1, columns])?, output).map(Some)
}

/// The exponents for which PyTorch, too, calls no power function.
fn power(b: &Builder, x: Value, exponent: Option<f64>) -> Rewritten {
    Ok(Some(match exponent {
        Some(2.0) => b.mul(x, x)?,
        Some(3.0) => b.mul(b.mul(x, x)?, x)?,
        Some(0.5) => b.unary(Op::Sqrt, x)?,
        Some(-0.5) => b.unary(Op::Rsqrt, x)?,
        _ => return Ok(None),
    }))
}
