//! Carries out the steps of a plan.

use std::time::Instant;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use unladen_backend_api::internal::{Progress, Turn};
use unladen_backend_api::{Result, RunContext};
use unladen_kernels::elementwise::{self, Binary, Chain, Operand, Stage};
use unladen_kernels::strided::{self, Strided};
use unladen_threads::Threads;

use crate::compiled::Compiled;
use crate::float::Attention;
use crate::graph::{Datatype, MAX_INPUTS, MAX_RANK};
use crate::kernel::{Call, Input};
use crate::plan::{Action, AttentionPlan, Function, Home, MAX_LINKS, Plan, Step, View, Weighing};
use crate::profile;
use crate::stacking::{Stackable, take_result};

/// The bytes of one of the call's arguments.
pub(crate) enum ArgumentBytes<'a> {
    Input(&'a [u8]),
    /// Empty while a step writes it.
    Output(&'a mut [u8]),
}

/// With a `turn`, goes on from where that waited, and as far as the next product that can be stacked.
pub(crate) fn run(
    compiled: &Compiled,
    plan: &Plan,
    arguments: &mut [ArgumentBytes<'_>],
    turn: Option<Turn<'_>>,
    context: &mut RunContext<'_>,
) -> Result<Progress> {
    let threads = context.threads();
    let profile = context.profile();
    let token = context.cancel_token();
    let [arena, scratch] = context.scratch_parts([plan.arena_len, plan.scratch_len])?;
    let first = match &turn {
        Some(Turn { rows, result: Some(_) }) => rows.step,
        _ => 0,
    };
    let mut next_result = turn.as_ref().and_then(|turn| turn.result);
    let mut rows = turn.map(|turn| turn.rows);
    for (number, step) in plan.steps.iter().enumerate().skip(first) {
        if step.absorbed {
            continue;
        }
        token.check()?;
        let result = next_result.take();
        if let (None, Some(rows)) = (result, &mut rows)
            && let Some(product) = Stackable::of(compiled, plan, step)
        {
            let frame = Frame { compiled, plan, threads, arguments, before: arena, after: NOTHING };
            product.hand_over(frame.input(&plan.operands[step.inputs.start]).bytes, rows);
            rows.step = number;
            return Ok(Progress::Waiting);
        }
        let start = profile.map(|_| Instant::now());
        let View { buffer, offset, len, .. } = step.output;
        match plan.buffers[buffer.0].home {
            Home::Arena(home) => {
                let (before, rest) = arena.split_at_mut(home + offset);
                let (output, after) = rest.split_at_mut(len);
                let after = (home + offset + len, &*after);
                Frame { compiled, plan, threads, arguments, before, after }
                    .run(step, result, output, scratch)?;
            }
            Home::Argument(number) => {
                let ArgumentBytes::Output(whole) = &mut arguments[number] else {
                    unreachable!("inputs are not written")
                };
                let whole = std::mem::take(whole);
                let frame =
                    Frame { compiled, plan, threads, arguments, before: arena, after: NOTHING };
                frame.run(step, result, &mut whole[offset..offset + len], scratch)?;
                arguments[number] = ArgumentBytes::Output(whole);
            }
            Home::Constant(_) => unreachable!("constants are not written"),
        }
        if let Some((profile, start)) = profile.zip(start) {
            profile::record(profile, start, compiled, plan, step);
        }
    }
    Ok(Progress::Finished)
}

/// What follows the output of a step that writes none of the arena.
const NOTHING: (usize, &[u8]) = (usize::MAX, &[]);

/// All that one step may read.
struct Frame<'a, 'call> {
    compiled: &'a Compiled,
    plan: &'a Plan,
    threads: &'a Threads,
    arguments: &'a [ArgumentBytes<'call>],
    /// The arena up to the step's output.
    before: &'a [u8],
    /// The rest of the arena, and where it starts.
    after: (usize, &'a [u8]),
}

impl<'a> Frame<'a, '_> {
    fn input(&self, view: &'a View) -> Input<'a> {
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

    fn floats(&self, view: &'a View) -> Operand<'a> {
        Operand { data: self.input(view).elements(), shape: &view.dims }
    }

    /// `result` is what a batch has computed in place of the step's kernel.
    fn run(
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
                let mut inputs = [self.input(&views[0]); MAX_INPUTS];
                for (input, view) in inputs.iter_mut().zip(views).skip(1) {
                    *input = self.input(view);
                }
                let kernel = self.compiled.kernels[step.node].as_ref();
                kernel.expect("the step was planned for this kernel").run(Call {
                    inputs: &inputs[..views.len()],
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
        let Weighing { scale, ref masks, scaled_masks, is_guarded } = plan.weighing;
        let scale = scale.map_or(1.0, |(function, operand)| {
            let number = self.floats(&self.plan.operands[operand]).data[0];
            if function == Binary::Divide { number.recip() } else { number }
        });
        let masks = masks.each_ref().map(|mask| mask.as_ref().map(|view| self.input(view)));
        let shapes = plan.shapes;
        let attention =
            Attention { queries, keys, values, scale, masks, scaled_masks, is_guarded, shapes };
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
