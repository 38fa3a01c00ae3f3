//! Pooling of int8 images.

use bytemuck::cast_slice_mut;
use unladen_backend_api::{Error, Result};
use unladen_kernels::pool::{Images, Window};
use unladen_kernels::quantized::{self, Affine, Encoding};
use unladen_kernels::simd::Isa;

use super::{affine, encoding};
use crate::graph::{Node, Op};
use crate::kernel::{Call, Kernel, Prepare};

pub(super) fn prepare(node: &Node, context: &Prepare<'_>) -> Result<Box<dyn Kernel>> {
    let (isa, encoding) = (context.isa, encoding(node, context)?);
    let (from, to) = (affine(context.value(node.inputs[0]))?, affine(context.value(node.output))?);
    match &node.op {
        Op::MaxPool(_) if from != to => {
            Err(Error::unsupported(format!("it cannot turn {from:?} into {to:?}")))
        }
        Op::MaxPool(window) => Ok(Box::new(MaxPool { isa, window: window.into(), encoding })),
        _ => Ok(Box::new(GlobalAverage { isa, affine: from, encoding })),
    }
}

struct MaxPool {
    isa: Isa,
    window: Window,
    encoding: Encoding,
}

impl Kernel for MaxPool {
    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, threads, .. } = call;
        let (from, source, target) = (inputs[0].dims, inputs[0].elements(), cast_slice_mut(output));
        let images =
            Images { input: [from[1], from[2]], output: [dims[1], dims[2]], channels: dims[3] };
        quantized::max_pool(
            self.isa,
            threads,
            &self.window,
            &images,
            source,
            self.encoding,
            target,
        );
        Ok(())
    }
}

struct GlobalAverage {
    isa: Isa,
    affine: Affine,
    encoding: Encoding,
}

impl Kernel for GlobalAverage {
    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, threads, .. } = call;
        let (from, source, target) = (inputs[0].dims, inputs[0].elements(), cast_slice_mut(output));
        let sizes = [from[from.len() - 3] * from[from.len() - 2], from.width()];
        quantized::global_average(
            self.isa,
            threads,
            sizes,
            source,
            self.affine,
            self.encoding,
            target,
        );
        Ok(())
    }
}
