//! Functions of one or two int8 elements.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::elementwise::{Binary, Operand};
use unladen_kernels::quantized::{self, Affine, Encoding, Table};
use unladen_kernels::simd::Isa;

use super::{affine, encoding};
use crate::graph::{Node, Op};
use crate::kernel::{Call, Kernel, Prepare};

pub(super) fn prepare(node: &Node, context: &Prepare<'_>) -> Result<Box<dyn Kernel>> {
    let (isa, encoding) = (context.isa, encoding(node, context)?);
    let input = |position: usize| affine(context.value(node.inputs[position]));
    Ok(match node.op {
        Op::Unary(function) => Box::new(LookUp(Table::new(isa, input(0)?, encoding, function))),
        Op::Binary(function) => {
            let function = match function {
                Binary::Add => quantized::Binary::Add,
                Binary::Subtract => quantized::Binary::Subtract,
                _ => quantized::Binary::Multiply,
            };
            Box::new(Combine { isa, function, affines: [input(0)?, input(1)?], encoding })
        }
        _ => Box::new(Requantize { isa, affine: input(0)?, encoding }),
    })
}

struct LookUp(Table);

impl Kernel for LookUp {
    fn run(&self, call: Call<'_>) -> Result<()> {
        self.0.apply(call.threads, call.inputs[0].elements(), cast_slice_mut(call.output));
        Ok(())
    }
}

struct Combine {
    isa: Isa,
    function: quantized::Binary,
    affines: [Affine; 2],
    encoding: Encoding,
}

impl Kernel for Combine {
    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, threads, .. } = call;
        let operands = [0, 1].map(|side| {
            (
                Operand { data: inputs[side].elements(), shape: inputs[side].dims },
                self.affines[side],
            )
        });
        let target = cast_slice_mut(output);
        quantized::binary(self.isa, threads, self.function, operands, dims, self.encoding, target);
        Ok(())
    }
}

/// A clamp, which may also change the scale.
struct Requantize {
    isa: Isa,
    affine: Affine,
    encoding: Encoding,
}

impl Kernel for Requantize {
    fn run(&self, call: Call<'_>) -> Result<()> {
        let (source, target) = (call.inputs[0].elements(), cast_slice_mut(call.output));
        quantized::requantize(self.isa, call.threads, source, self.affine, self.encoding, target);
        Ok(())
    }
}
