//! Conversions to and from int8.

use bytemuck::{cast_slice, cast_slice_mut};
use unladen_backend_api::{Error, Result};
use unladen_kernels::quantized::{self, Affine, Encoding};
use unladen_kernels::simd::Isa;

use super::{affine, encoding};
use crate::graph::{Datatype, Node, Quantization, Value};
use crate::kernel::{Call, Input, Kernel, Prepare};

enum Conversion {
    Quantize(Encoding),
    /// With a scale and a zero point for each token, found from its elements.
    QuantizeTokens,
    Dequantize(Affine),
}

struct Convert {
    isa: Isa,
    conversion: Conversion,
}

pub(super) fn prepare(node: &Node, context: &Prepare<'_>) -> Result<Box<dyn Kernel>> {
    let (input, output) = (context.value(node.inputs[0]), context.value(node.output));
    let conversion = match (input.datatype, output.datatype) {
        (Datatype::Qint8, _) => Conversion::Dequantize(affine(input)?),
        (_, Datatype::Qint8) => Conversion::Quantize(encoding(node, context)?),
        _ => Conversion::QuantizeTokens,
    };
    Ok(Box::new(Convert { isa: context.isa, conversion }))
}

impl Kernel for Convert {
    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, threads, .. } = call;
        let (isa, input) = (self.isa, &inputs[0]);
        match self.conversion {
            Conversion::Quantize(encoding) => {
                quantized::quantize(
                    isa,
                    threads,
                    input.elements(),
                    encoding,
                    cast_slice_mut(output),
                );
            }
            Conversion::QuantizeTokens => {
                let (values, affines) = output.split_at_mut(affines_offset(dims.numel()));
                let (values, affines) =
                    (cast_slice_mut(&mut values[..dims.numel()]), cast_slice_mut(affines));
                quantized::quantize_rows(isa, threads, input.elements(), values, affines);
            }
            Conversion::Dequantize(affine) => {
                quantized::dequantize(
                    isa,
                    threads,
                    input.elements(),
                    affine,
                    cast_slice_mut(output),
                );
            }
        }
        Ok(())
    }
}

/// Refuses a `Qdint8` value whose tokens span fewer than `least` dimensions.
pub(super) fn check_tokens(value: &Value, least: usize) -> Result<()> {
    match value.quantization {
        Some(Quantization::PerToken { token_dims }) if token_dims < least => {
            Err(Error::unsupported(format!(
                "the input has one scale for {token_dims} dimensions, but {least} must share one"
            )))
        }
        _ => Ok(()),
    }
}

/// The elements of a `Qdint8` input, and what those of each token stand for.
pub(super) fn tokens<'a>(input: &Input<'a>) -> (&'a [i8], &'a [Affine]) {
    let len = input.dims.numel();
    (cast_slice(&input.bytes[..len]), cast_slice(&input.bytes[affines_offset(len)..]))
}

/// The bytes that say what the elements of one token stand for.
pub(crate) const TOKEN_PARAMETERS_LEN: usize = size_of::<Affine>();

/// See [`Value::byte_len`].
pub(crate) fn affines_offset(elements: usize) -> usize {
    elements.next_multiple_of(size_of::<Affine>())
}
