//! The three convolutions of a mobile network's block.

use bytemuck::cast_slice_mut;
use unladen_backend_api::{Error, Result};
use unladen_kernels::conv::{self, Operands};
use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

use super::prepacked::Prepacked;
use crate::graph::{Bottleneck, Dims, Node};
use crate::kernel::{Call, Kernel, Prepare, Shapes};

pub(super) struct Block {
    isa: Isa,
    bottleneck: Bottleneck,
    /// The first filter and the last.
    prepacked: [Option<Prepacked>; 2],
}

impl Block {
    pub(super) fn new(bottleneck: Bottleneck, node: &Node, context: &Prepare<'_>) -> Self {
        let kernel = Self { isa: context.isa, bottleneck, prepacked: [None, None] };
        let plan = kernel.plan(|at| context.value(node.inputs[at]).dims);
        let [first, last] = plan.map_or([None; 2], |plan| plan.prepacked_lens());
        let [_, inner, outputs] = bottleneck.channels;
        let prepacked = [(1, inner, first), (5, outputs, last)]
            .map(|(at, outputs, len)| Prepacked::claim(node.inputs[at], outputs, len?, context));
        Self { prepacked, ..kernel }
    }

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
        let [expand, project] =
            self.prepacked.each_ref().map(|copy| copy.as_ref().map(Prepacked::get).transpose());
        let stages =
            [(1, expand?, first, None), (3, None, second, None), (5, project?, clamp, residual)];
        let operands = stages.map(|(at, prepacked, clamp, residual)| Operands {
            prepacked,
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
