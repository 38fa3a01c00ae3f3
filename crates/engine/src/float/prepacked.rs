//! Filters of float convolutions that are kept as the kernel would pack them.

use bytemuck::{cast_slice, cast_slice_mut};
use unladen_backend_api::Result;
use unladen_kernels::conv;
use unladen_kernels::simd::Isa;
use unladen_tensor::Derived;

use crate::graph::{Datatype, ValueId};
use crate::kernel::Prepare;

pub(super) struct Prepacked {
    isa: Isa,
    outputs: usize,
    copy: Derived,
}

impl Prepacked {
    /// Reserves `len` floats, if the filter is a constant in `f32` and the budget has room.
    pub(super) fn claim(
        filter: ValueId,
        outputs: usize,
        len: usize,
        context: &Prepare<'_>,
    ) -> Option<Self> {
        let (value, isa) = (context.value(filter), context.isa);
        let weights = context.weights(filter).filter(|_| value.datatype == Datatype::F32)?;
        let form = format!("xnn.f32-panels/{}/{outputs}", isa.name());
        let copy = context.budget?.claim(&weights, &form, len * size_of::<f32>())?;
        Some(Self { isa, outputs, copy })
    }

    /// The copy, which the first call builds.
    pub(super) fn get(&self) -> Result<&[f32]> {
        let pack = |filter: &[u8], to: &mut [u8]| {
            conv::prepack(self.isa, cast_slice(filter), self.outputs, cast_slice_mut(to));
        };
        Ok(cast_slice(self.copy.get_or_build(pack)?))
    }
}
