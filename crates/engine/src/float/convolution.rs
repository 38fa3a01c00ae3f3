//! Convolutions of every kind.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::conv::{Conv, Kind, Operands};
use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

use super::prepacked::Prepacked;
use crate::graph::{Convolution, ConvolutionKind, Dims, Node};
use crate::kernel::{Call, Input, Kernel, Prepare, Shapes};

pub(super) struct Convolve {
    isa: Isa,
    convolution: Convolution,
    prepacked: Option<Prepacked>,
}

impl Convolve {
    /// Decides on a copy of the filter by the largest input that the graph declares.
    pub(super) fn new(convolution: Convolution, node: &Node, context: &Prepare<'_>) -> Self {
        let kernel = Self { isa: context.isa, convolution, prepacked: None };
        let shapes = [0, 1].map(|position| context.value(node.inputs[position]).dims);
        let bound = context.value(node.output).dims.extent();
        let output = node.op.infer(&shapes).ok().filter(|output| output.extent() <= bound);
        let len = output.and_then(|output| kernel.plan(&shapes[0], &output).prepacked_len());
        let prepacked = len.and_then(|len| {
            Prepacked::claim(node.inputs[1], convolution.group_outputs, len, context)
        });
        Self { prepacked, ..kernel }
    }

    fn plan(&self, input: &Dims, output: &Dims) -> Conv {
        let kind = match self.convolution.kind {
            ConvolutionKind::Conv2d => Kind::Nhwc,
            ConvolutionKind::PlanarFilter => Kind::NhwcPlanarFilter,
            ConvolutionKind::DepthwiseConv2d => Kind::NhwcDepthwise,
            ConvolutionKind::ConvTranspose2d { .. } => Kind::NhwcTransposed,
        };
        Conv::new(self.convolution.geometry(input, output), kind)
    }
}

impl Kernel for Convolve {
    fn adds_residual(&self) -> bool {
        true
    }

    fn scratch(&self, shapes: &Shapes<'_>, threads: &Threads) -> usize {
        let floats = self.plan(&shapes.inputs[0], shapes.output).scratch_len(threads.count());
        floats.saturating_mul(size_of::<f32>())
    }

    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, residual, clamp, scratch, threads } = call;
        let plan = self.plan(inputs[0].dims, dims);
        let prepacked = self.prepacked.as_ref().filter(|_| plan.prepacked_len().is_some());
        let operands = Operands {
            input: inputs[0].elements(),
            filter: inputs[1].elements(),
            prepacked: prepacked.map(Prepacked::get).transpose()?,
            bias: inputs.get(2).map(Input::elements),
            residual,
            min: clamp.min,
            max: clamp.max,
        };
        let (output, scratch) = (cast_slice_mut(output), cast_slice_mut(scratch));
        plan.run(self.isa, threads, operands, output, scratch);
        Ok(())
    }
}
