//! Carries out one step.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use unladen_backend_api::Result;
use unladen_kernels::elementwise::{self, Binary, Chain, Operand, Stage};
use unladen_kernels::strided::{self, Strided};
use unladen_threads::Threads;

use super::ArgumentBytes;
use crate::compiled::Compiled;
use crate::float::Attention;
use crate::graph::{Datatype, MAX_INPUTS, MAX_RANK};
use crate::kernel::{Call, Input};
use crate::plan::{Action, AttentionPlan, Function, Home, MAX_LINKS, Plan, Step, View, Weighing};
use crate::stacking::take_result;

/// All that one step may read.
pub(super) struct Frame<'a, 'call> {
    pub(super) compiled: &'a Compiled,
    pub(super) plan: &'a Plan,
    pub(super) threads: &'a Threads,
    pub(super) arguments: &'a [ArgumentBytes<'call>],
    /// The arena up to the step's output.
    pub(super) before: &'a [u8],
    /// The rest of the arena, and where it starts.
    pub(super) after: (usize, &'a [u8]),
}

impl<'a> Frame<'a, '_> {
    pub(super) fn input(&self, view: &'a View) -> Input<'a> {
        let (home, start): (&[u8], _) = match self.plan.buffers[view.buffer.0].home {
            _ if view.len == 0 => (cast_slice::<u64, u8>(&[]), 0),
            Home::Arena(home) => match (home + view.offset).checked_sub(self.after.0) {
                Some(start) => (self.after.1, start),
                None => (self.before, home + view.offset),
            },
            Home::Argument(number) => match &self.arguments[number] {
                ArgumentBytes::Input(bytes) => (bytes, view.offset),
                ArgumentBytes::Output(bytes) => (bytes, view.offset),
            },
            Home::Constant(constant) => (self.compiled.weights[constant.0].bytes(), view.offset),
        };
        let View { datatype, dims, strides, .. } = view;
        Input { bytes: &home[start..start + view.len], datatype: *datatype, dims, strides }
    }

    /// Those of a kernel, followed by padding.
    pub(super) fn inputs(&self, step: &Step) -> [Input<'a>; MAX_INPUTS] {
        let views = &self.plan.operands[step.inputs.clone()];
        let mut inputs = [self.input(&views[0]); MAX_INPUTS];
        for (input, view) in inputs.iter_mut().zip(views).skip(1) {
            *input = self.input(view);
        }
        inputs
    }

    fn floats(&self, view: &'a View) -> Operand<'a> {
        Operand { data: self.input(view).elements(), shape: &view.dims }
    }

    /// `result` is what a batch or a pass has computed in place of the step's kernel.
    pub(super) fn run(
        &self,
        step: &'a Step,
        result: Option<&[u8]>,
        output: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<()> {
        let views = &self.plan.operands[step.inputs.clone()];
        let mut first = None;
        match (step.action, result) {
            (Action::Copy, _) => {
                self.copy(self.input(&views[0]).bytes, &views[0].strides, step, output)
            }
            (Action::Fill(element), _) => {
                self.copy(&element, &[0; MAX_RANK][..step.output.dims.len()], step, output);
            }
            (Action::Cast, _) => self.cast(self.input(&views[0]), step.output.datatype, output),
            (Action::Kernel { residual, clamp }, Some(result)) => {
                let residual = residual.map(|at| self.floats(&self.plan.operands[at]).data);
                take_result(result, residual, clamp, step.output.datatype, output);
            }
            (Action::Kernel { residual, clamp }, None) => {
                let kernel = self.compiled.kernels[step.node].as_ref();
                kernel.expect("the step was planned for this kernel").run(Call {
                    inputs: &self.inputs(step)[..views.len()],
                    output,
                    dims: &step.output.dims,
                    residual: residual.map(|at| self.floats(&self.plan.operands[at]).data),
                    clamp,
                    scratch,
                    threads: self.threads,
                })?;
            }
            (Action::Attention(number), _) => {
                self.attend(&self.plan.attentions[number], output, scratch)
            }
            (Action::Links, _) => first = views.first().map(|view| self.floats(view)),
        }
        if !step.links.is_empty() {
            self.run_links(first, step, cast_slice_mut(output));
        }
        Ok(())
    }

    fn copy(&self, data: &[u8], strides: &[usize], step: &Step, output: &mut [u8]) {
        let view = &step.output;
        let (source, target) =
            (Strided { data, strides }, Strided { data: output, strides: &view.strides });
        strided::copy(self.threads, view.element_size(), &view.dims, source, target);
    }

    fn cast(&self, input: Input<'_>, to: Datatype, output: &mut [u8]) {
        use elementwise::{narrow, widen};
        let (isa, threads) = (self.compiled.options.isa, self.threads);
        match (input.datatype, to) {
            (Datatype::F16, _) => {
                widen::<f16>(isa, threads, input.elements(), cast_slice_mut(output))
            }
            (Datatype::Bf16, _) => {
                widen::<bf16>(isa, threads, input.elements(), cast_slice_mut(output))
            }
            (Datatype::Bool, _) => {
                for (number, &flag) in cast_slice_mut::<u8, f32>(output).iter_mut().zip(input.bytes)
                {
                    *number = (flag != 0).into();
                }
            }
            (_, Datatype::Bool) => {
                for (flag, &number) in output.iter_mut().zip(input.elements::<f32>()) {
                    *flag = (number != 0.0).into();
                }
            }
            (_, Datatype::F16) => {
                narrow::<f16>(isa, threads, input.elements(), cast_slice_mut(output))
            }
            _ => narrow::<bf16>(isa, threads, input.elements(), cast_slice_mut(output)),
        }
    }

    fn attend(&self, plan: &'a AttentionPlan, output: &mut [u8], scratch: &mut [u8]) {
        let [queries, keys, values] = plan.operands.each_ref().map(|view| self.input(view));
        let Weighing { scale, factors, ref masks, scaled_masks, is_guarded } = plan.weighing;
        let number = |operand: usize| self.floats(&self.plan.operands[operand]).data[0];
        let scale = scale.map_or(1.0, |(function, operand)| match function {
            Binary::Divide => number(operand).recip(),
            _ => number(operand),
        });
        let factor = factors.into_iter().flatten().map(number).product();
        let masks = masks.each_ref().map(|mask| mask.as_ref().map(|view| self.input(view)));
        let shapes = plan.shapes;
        let attention = Attention {
            queries,
            keys,
            values,
            factor,
            scale,
            masks,
            scaled_masks,
            is_guarded,
            shapes,
        };
        let isa = self.compiled.options.isa;
        attention.run(isa, self.threads, cast_slice_mut(output), cast_slice_mut(scratch));
    }

    /// Applies the step's links to `first`, or else to `output` itself, in one pass.
    fn run_links(&self, first: Option<Operand<'_>>, step: &Step, output: &mut [f32]) {
        let links = &self.plan.links[step.links.clone()];
        let mut stages = [Stage::Softmax; MAX_LINKS];
        for (stage, link) in stages.iter_mut().zip(links) {
            *stage = match link.function {
                Function::Unary(function) => Stage::Unary(function),
                Function::Softmax { is_guarded: false } => Stage::Softmax,
                Function::Softmax { is_guarded: true } => Stage::GuardedSoftmax,
                Function::LayerNorm { affine, epsilon } => {
                    let weights = |at: usize| self.floats(&self.plan.operands[at]).data;
                    Stage::LayerNorm {
                        affine: affine.map(|at| [weights(at), weights(at + 1)]),
                        epsilon,
                    }
                }
                Function::RmsNorm { epsilon } => {
                    Stage::RmsNorm { epsilon: self.floats(&self.plan.operands[epsilon]).data[0] }
                }
                Function::Binary { function, operand, swapped, clamp } => {
                    let operand = self.floats(&self.plan.operands[operand]);
                    Stage::Binary { function, operand, swapped, clamp }
                }
            };
        }
        let chain = Chain { first, stages: &stages[..links.len()], shape: &step.link_dims };
        chain.run(self.compiled.options.isa, self.threads, output);
    }
}
