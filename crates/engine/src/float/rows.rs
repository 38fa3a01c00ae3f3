//! Nodes that reduce each row to one element.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::rows::{self, Reduction};
use unladen_kernels::simd::Isa;

use crate::kernel::{Call, Kernel};

pub(super) struct Mean {
    pub(super) isa: Isa,
}

impl Kernel for Mean {
    fn run(&self, call: Call<'_>) -> Result<()> {
        let input = &call.inputs[0];
        let width = input.dims.width();
        let output = cast_slice_mut(call.output);
        rows::reduce(self.isa, call.threads, Reduction::Mean, width, input.elements(), output);
        Ok(())
    }
}

pub(super) struct Any;

impl Kernel for Any {
    fn run(&self, call: Call<'_>) -> Result<()> {
        let elements: &[f32] = call.inputs[0].elements();
        let width = call.inputs[0].dims.width();
        for (row, result) in cast_slice_mut::<u8, f32>(call.output).iter_mut().enumerate() {
            let row = &elements[row * width..][..width];
            *result = row.iter().any(|&element| element != 0.0).into();
        }
        Ok(())
    }
}
