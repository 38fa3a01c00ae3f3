//! The three convolutions of a mobile network's block.

use bytemuck::cast_slice_mut;
use unladen_backend_api::{Error, Result};
use unladen_kernels::conv::{self, Operands};
use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

use crate::graph::{Bottleneck, Dims};
use crate::kernel::{Call, Kernel, Shapes};

pub(super) struct Block {
    pub(super) isa: Isa,
    pub(super) bottleneck: Bottleneck,
}

impl Block {
    fn plan(&self, input: impl Fn(usize) -> Dims) -> Result<conv::Bottleneck> {
        let images = self.bottleneck.images(input).map_err(Error::invalid_argument)?;
        let stages = self.bottleneck.stages();
        Ok(conv::Bottleneck::new(
            [0, 1, 2].map(|at| stages[at].geometry(&images[at], &images[at + 1])),
        ))
    }
}

impl Kernel for Block {
    fn adds_residual(&self) -> bool {
        true
    }

    fn scratch(&self, shapes: &Shapes<'_>, threads: &Threads) -> usize {
        let floats =
            self.plan(|at| shapes.inputs[at]).map_or(0, |plan| plan.scratch_len(threads.count()));
        floats.saturating_mul(size_of::<f32>())
    }

    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, residual, clamp, scratch, threads, .. } = call;
        let [first, second] = self.bottleneck.clamps;
        let stages = [(1, first, None), (3, second, None), (5, clamp, residual)];
        let operands = stages.map(|(at, clamp, residual)| Operands {
            bias: Some(inputs[at + 1].elements()),
            residual,
            min: clamp.min,
            max: clamp.max,
            ..Operands::new(inputs[0].elements(), inputs[at].elements())
        });
        let (output, scratch) = (cast_slice_mut(output), cast_slice_mut(scratch));
        self.plan(|at| *inputs[at].dims)?.run(self.isa, threads, &operands, output, scratch);
        Ok(())
    }
}
