//! A rotary position embedding in one pass over operands of any strides.

use bytemuck::cast_slice_mut;
use unladen_backend_api::Result;
use unladen_kernels::elementwise::{Rotation, rotate};
use unladen_kernels::simd::Isa;
use unladen_kernels::split::rows_per_task;
use unladen_threads::Chunks;

use super::positions::Positions;
use crate::kernel::{Call, Form, Input, Kernel, Order};

pub(super) struct Rotary {
    pub(super) isa: Isa,
    pub(super) sign: f32,
}

impl Kernel for Rotary {
    fn form(&self, _: usize) -> Form {
        Form { order: Order::DenseRows, half: false }
    }

    fn run(&self, call: Call<'_>) -> Result<()> {
        let Call { inputs, output, dims, threads, .. } = call;
        let inputs: [&Input<'_>; 5] = std::array::from_fn(|position| &inputs[position]);
        let operands = inputs.map(|input| (input.elements::<f32>(), input.dims.width()));
        let (width, [x, cos, second, first, sin]) = (dims.width(), operands.map(|pair| pair.1));
        let rows_are_whole = [x, cos, second + first, sin] == [width; 4];

        let per_task = rows_per_task(threads, dims.rows(), 3 * width);
        threads.for_each(Chunks::new(cast_slice_mut(output), per_task * width), |task, part| {
            let rows = Positions::new(inputs, dims, 1, task * per_task).map(|starts| {
                let row = |at: usize| match operands[at] {
                    (_, 0) => &[][..],
                    (elements, width) => &elements[starts[at]..][..width],
                };
                let [x, cos, second, first, sin] = std::array::from_fn(row);
                Rotation { x, cos, sign: self.sign, second, first, sin }
            });
            if rows_are_whole {
                rotate(self.isa, width, rows, part);
            } else {
                part.chunks_exact_mut(width).zip(rows).for_each(rotate_broadcasting);
            }
        });
        Ok(())
    }
}

/// For a row in which some operand has one element for all.
fn rotate_broadcasting((target, row): (&mut [f32], Rotation<'_>)) {
    let Rotation { x, cos, sign, second, first, sin } = row;
    for (column, result) in target.iter_mut().enumerate() {
        let at = |operand: &[f32]| operand[column % operand.len()];
        let joined = column % (second.len() + first.len());
        let other =
            second.get(joined).map_or_else(|| first[joined - second.len()], |value| sign * value);
        *result = at(x) * at(cos) + other * at(sin);
    }
}
