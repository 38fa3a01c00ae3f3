//! Products whose rows are stacked with those of the other calls in a batch.

use bytemuck::{cast_slice, cast_slice_mut};
use unladen_backend_api::internal::{ProductKey, Rows};
use unladen_backend_api::{Result, RunContext};
use unladen_kernels::elementwise::Clamp;

use crate::compiled::Compiled;
use crate::graph::{Datatype, Dims, MAX_INPUTS};
use crate::kernel::{Call, Input, Kernel, Shapes};
use crate::plan::{Action, Home, Plan, Step, View};
use crate::quantized::{TOKEN_PARAMETERS_LEN, affines_offset};

/// Stacking copies each row in and out. That pays only if the weights have this many times the
/// elements of both rows, which the thin matrices of an adapter do not.
const LEAST_WEIGHTS_PER_COPIED: usize = 16;

/// A step that multiplies rows with constants.
pub(crate) struct Stackable<'a> {
    compiled: &'a Compiled,
    plan: &'a Plan,
    step: &'a Step,
    kernel: &'a dyn Kernel,
    /// The filter, and perhaps a bias.
    weights: &'a [View],
    input: &'a View,
}

impl<'a> Stackable<'a> {
    /// `None` unless `step` is a product that gains from being stacked.
    pub(crate) fn of(compiled: &'a Compiled, plan: &'a Plan, step: &'a Step) -> Option<Self> {
        let Action::Kernel { .. } = step.action else { return None };
        let kernel = compiled.kernels[step.node].as_deref().filter(|it| it.stacks_rows())?;
        let (input, weights) = plan.operands[step.inputs.clone()].split_first()?;
        let product = Self { compiled, plan, step, kernel, weights, input };
        let inputs = input.dims.width();
        let outputs = step.output.dims.width();
        let suits = inputs * outputs >= LEAST_WEIGHTS_PER_COPIED * (inputs + outputs)
            && input.len == product.input_len(input.dims.rows())
            && weights.iter().all(|view| product.constant(view).is_some());
        suits.then_some(product)
    }

    /// Copies `input`, the bytes of the step's first operand, to `rows`.
    pub(crate) fn hand_over(&self, input: &[u8], rows: &mut Rows) {
        let address = |view| self.constant(view).map_or(0, |input| input.bytes.as_ptr().addr());
        let filter = &self.weights[0];
        rows.key = ProductKey {
            place: self.compiled.place_of(self.step.node),
            node: self.step.node,
            sizes: [self.input.dims.width(), self.step.output.dims.width()],
            strides: [0, 1].map(|axis| filter.strides.aligned(2, axis)),
            filter: address(filter),
            scales: self.kernel.scales_address(),
            bias: self.weights.get(1).map_or(0, address),
        };
        rows.count = self.input.dims.rows();
        rows.elements.clear();
        rows.elements.extend_from_slice(&input[..self.elements_len(rows.count)]);
        rows.scales.clear();
        rows.scales.extend_from_slice(&input[input.len() - self.scales_len(rows.count)..]);
    }

    /// The product of all the rows of `parts`, in their order.
    pub(crate) fn multiply<'c>(
        &self,
        parts: &[&Rows],
        context: &'c mut RunContext<'_>,
    ) -> Result<&'c [u8]> {
        let count = parts.iter().map(|part| part.count).sum();
        let input_dims = Dims::from([count, self.input.dims.width()]);
        let output_dims = Dims::from([count, self.step.output.dims.width()]);
        let mut shapes = [input_dims; MAX_INPUTS];
        for (dims, view) in shapes[1..].iter_mut().zip(self.weights) {
            *dims = view.dims;
        }
        let shapes = Shapes { inputs: &shapes[..=self.weights.len()], output: &output_dims };

        let threads = context.threads();
        let [stack, output, scratch] = context.scratch_parts([
            self.input_len(count),
            output_dims.numel() * self.step.output.element_size(),
            self.kernel.scratch(&shapes, threads).next_multiple_of(8),
        ])?;
        let (elements, scales) = stack.split_at_mut(stack.len() - self.scales_len(count));
        concatenate(parts.iter().map(|part| &part.elements[..]), elements);
        concatenate(parts.iter().map(|part| &part.scales[..]), scales);

        let datatype = self.input.datatype;
        let strides = &input_dims.dense_strides();
        let mut inputs = [Input { bytes: stack, datatype, dims: &input_dims, strides }; MAX_INPUTS];
        let weights = self.weights.iter().filter_map(|view| self.constant(view));
        for (input, weight) in inputs[1..].iter_mut().zip(weights) {
            *input = weight;
        }
        self.kernel.run(Call {
            inputs: &inputs[..=self.weights.len()],
            output,
            dims: &output_dims,
            residual: None,
            clamp: Clamp::NONE,
            scratch,
            threads,
        })?;
        Ok(output)
    }

    fn constant(&self, view: &'a View) -> Option<Input<'a>> {
        let Home::Constant(constant) = self.plan.buffers[view.buffer.0].home else { return None };
        let bytes =
            self.compiled.weights[constant.0].bytes().get(view.offset..)?.get(..view.len)?;
        Some(Input { bytes, datatype: view.datatype, dims: &view.dims, strides: &view.strides })
    }

    fn elements_len(&self, rows: usize) -> usize {
        rows * self.input.dims.width() * self.input.element_size()
    }

    fn scales_len(&self, rows: usize) -> usize {
        if self.input.datatype == Datatype::Qdint8 { rows * TOKEN_PARAMETERS_LEN } else { 0 }
    }

    fn input_len(&self, rows: usize) -> usize {
        match self.input.datatype {
            Datatype::Qdint8 => affines_offset(self.elements_len(rows)) + self.scales_len(rows),
            _ => self.elements_len(rows),
        }
    }
}

/// Makes a call's part of a stacked product what its own step would have written.
pub(crate) fn take_result(
    result: &[u8],
    residual: Option<&[f32]>,
    clamp: Clamp,
    datatype: Datatype,
    output: &mut [u8],
) {
    // The bounds of an int8 result are part of its encoding.
    if datatype != Datatype::F32 || residual.is_none() && clamp == Clamp::NONE {
        return output.copy_from_slice(result);
    }
    let output: &mut [f32] = cast_slice_mut(output);
    output.copy_from_slice(cast_slice(result));
    for (sum, addend) in output.iter_mut().zip(residual.unwrap_or_default()) {
        *sum += addend;
    }
    if clamp != Clamp::NONE {
        for value in output {
            // NaN stays, as it does in the kernels.
            if *value < clamp.min {
                *value = clamp.min;
            }
            if *value > clamp.max {
                *value = clamp.max;
            }
        }
    }
}

fn concatenate<'a>(parts: impl Iterator<Item = &'a [u8]>, mut to: &mut [u8]) {
    for part in parts {
        let (start, rest) = to.split_at_mut(part.len());
        start.copy_from_slice(part);
        to = rest;
    }
}
