//! Convolutions of every kind.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::conv::{Conv, Kind, Operands};
use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

use crate::graph::{Convolution, ConvolutionKind, Dims};
use crate::kernel::{Call, Input, Kernel, Shapes};

pub(super) struct Convolve {
    pub(super) isa: Isa,
    pub(super) convolution: Convolution,
}

impl Convolve {
    fn plan(&self, input: &Dims, output: &Dims) -> Conv {
        let kind = match self.convolution.kind {
            ConvolutionKind::Conv2d => Kind::Nhwc,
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
        let operands = Operands {
            input: inputs[0].elements(),
            filter: inputs[1].elements(),
            bias: inputs.get(2).map(Input::elements),
            residual,
            min: clamp.min,
            max: clamp.max,
        };
        let (output, scratch) = (cast_slice_mut(output), cast_slice_mut(scratch));
        self.plan(inputs[0].dims, dims).run(self.isa, threads, operands, output, scratch);
        Ok(())
    }
}
