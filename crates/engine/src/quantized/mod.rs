//! The kernels of quantized nodes. Moves need none: they treat int8 like any other element.

mod convert;
mod elementwise;
mod filter;
mod pooling;
mod product;
pub mod signature;

use unladen_backend_api::{Error, Result};
use unladen_kernels::quantized::{Affine, Encoding};

pub(crate) use self::convert::{TOKEN_PARAMETERS_LEN, affines_offset};
use crate::graph::{Node, Op, Quantization, Value};
use crate::kernel::{Kernel, Prepare};

/// The kernel of a node that computes on a quantized value.
pub(crate) fn prepare(node: &Node, context: &Prepare<'_>) -> Result<Box<dyn Kernel>> {
    signature::check(node, context.graph)?;
    match node.op {
        Op::Convert => convert::prepare(node, context),
        Op::FullyConnected { .. } | Op::Convolution(_) => product::prepare(node, context),
        Op::MaxPool(_) | Op::GlobalAveragePool { .. } => pooling::prepare(node, context),
        _ => elementwise::prepare(node, context),
    }
}

/// What the elements of a `Qint8` value stand for.
fn affine(value: &Value) -> Result<Affine> {
    match value.quantization {
        Some(Quantization::PerTensor { scale, zero_point })
            if scale.is_normal() && scale > 0.0 && i8::try_from(zero_point).is_ok() =>
        {
            Ok(Affine { scale, zero_point })
        }
        ref other => Err(Error::malformed(format!(
            "an int8 value needs a positive scale and a zero point from -128 to 127, but has {other:?}"
        ))),
    }
}

/// How a node's results become the elements of its `Qint8` output.
fn encoding(node: &Node, context: &Prepare<'_>) -> Result<Encoding> {
    Ok(Encoding::new(affine(context.value(node.output))?, node.clamp.min..=node.clamp.max))
}
