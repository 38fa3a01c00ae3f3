//! Nodes that combine neighbouring elements of one input: pooling and resizing.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::elementwise::{Clamp, Unary, unary_in_place};
use unladen_kernels::pool::{self, Images, Pooling, Window};

use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

use crate::kernel::{Call, Kernel, Shapes};

pub(super) enum Reduction {
    Pool(Pooling, Window),
    GlobalAverage,
    /// Gives the indices only.
    ArgMax(Window),
    Resize {
        align_corners: bool,
    },
}

pub(super) struct Reduce {
    pub(super) isa: Isa,
    pub(super) reduction: Reduction,
}

impl Kernel for Reduce {
    fn scratch(&self, shapes: &Shapes<'_>, _: &Threads) -> usize {
        match self.reduction {
            Reduction::ArgMax(_) => shapes.output.numel() * size_of::<f32>(),
            _ => 0,
        }
    }

    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, clamp, scratch, threads, .. } = call;
        let (isa, source, from) = (self.isa, inputs[0].elements(), inputs[0].dims);
        let (target, channels): (&mut [f32], _) = (cast_slice_mut(output), dims.width());
        let images = || Images { input: [from[1], from[2]], output: [dims[1], dims[2]], channels };
        match &self.reduction {
            Reduction::Pool(pooling, window) => {
                pool::pool(isa, threads, *pooling, window, &images(), source, target);
            }
            Reduction::GlobalAverage => {
                let size = [from[from.len() - 3], from[from.len() - 2]];
                pool::global_average(isa, threads, size, channels, source, target);
            }
            Reduction::ArgMax(window) => {
                let values = cast_slice_mut(&mut scratch[..size_of_val(target)]);
                pool::argmax(window, &images(), source, values, cast_slice_mut(target));
            }
            Reduction::Resize { align_corners } => {
                pool::resize_bilinear(isa, threads, *align_corners, &images(), source, target);
            }
        }
        if clamp != Clamp::NONE {
            unary_in_place(isa, threads, Unary::Clamp(clamp), target);
        }
        Ok(())
    }
}
