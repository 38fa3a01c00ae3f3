//! Carries out the steps of a plan.

mod frame;
mod pass;

use std::time::Instant;

use unladen_backend_api::internal::{Progress, Turn};
use unladen_backend_api::{Result, RunContext};
use unladen_threads::Threads;

use self::frame::Frame;
use crate::compiled::Compiled;
use crate::plan::{Home, Plan, Share, View};
use crate::profile;
use crate::stacking::Stackable;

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
    let mut memory = Memory { compiled, plan, threads, arguments, arena };
    let first = match &turn {
        Some(Turn { rows, result: Some(_) }) => rows.step,
        _ => 0,
    };
    // A batch stacks the products that a pass would compute.
    let has_passes = turn.is_none();
    let mut passes = plan.passes.iter().filter(|_| has_passes).peekable();
    let mut next_result = turn.as_ref().and_then(|turn| turn.result);
    let mut rows = turn.map(|turn| turn.rows);
    for (number, step) in plan.steps.iter().enumerate().skip(first) {
        token.check()?;
        if let Some(pass) = passes.next_if(|pass| pass.step == number) {
            let start = profile.map(|_| Instant::now());
            memory.write(&pass.results, |frame, results| frame.run_pass(pass, results, scratch))?;
            if let Some((profile, start)) = profile.zip(start) {
                profile::record_pass(profile, start, compiled, plan, pass);
            }
        }
        let share = if has_passes { step.share } else { Share::Nothing };
        if step.absorbed || share == Share::Everything {
            continue;
        }
        let stacked = next_result.take();
        if let (None, Some(rows)) = (stacked, &mut rows)
            && let Some(product) = Stackable::of(compiled, plan, step)
        {
            product.hand_over(memory.frame().input(&plan.operands[step.inputs.start]).bytes, rows);
            rows.step = number;
            return Ok(Progress::Waiting);
        }
        let start = profile.map(|_| Instant::now());
        memory.write(&step.output, |frame, output| {
            let result = match share {
                Share::Product { pass, offset } => {
                    Some(&frame.input(&plan.passes[pass].results).bytes[offset..][..output.len()])
                }
                _ => stacked,
            };
            frame.run(step, result, output, scratch)
        })?;
        if let Some((profile, start)) = profile.zip(start) {
            profile::record(profile, start, compiled, plan, step, share);
        }
    }
    Ok(Progress::Finished)
}

/// The tensors of one call.
struct Memory<'a, 'call> {
    compiled: &'a Compiled,
    plan: &'a Plan,
    threads: &'a Threads,
    arguments: &'a mut [ArgumentBytes<'call>],
    arena: &'a mut [u8],
}

impl<'call> Memory<'_, 'call> {
    /// All of it, for reading.
    fn frame(&self) -> Frame<'_, 'call> {
        let Self { compiled, plan, threads, .. } = *self;
        let (arguments, before) = (&*self.arguments, &*self.arena);
        Frame { compiled, plan, threads, arguments, before, after: (usize::MAX, &[]) }
    }

    /// Lends `action` the bytes of `view`, and all the rest for reading.
    fn write(
        &mut self,
        view: &View,
        action: impl FnOnce(&Frame<'_, 'call>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let Self { compiled, plan, threads, .. } = *self;
        let View { buffer, offset, len, .. } = *view;
        match plan.buffers[buffer.0].home {
            Home::Arena(home) => {
                let (before, rest) = self.arena.split_at_mut(home + offset);
                let (output, after) = rest.split_at_mut(len);
                let after = (home + offset + len, &*after);
                let arguments = &*self.arguments;
                action(&Frame { compiled, plan, threads, arguments, before, after }, output)
            }
            Home::Argument(number) => {
                let ArgumentBytes::Output(whole) = &mut self.arguments[number] else {
                    unreachable!("inputs are not written")
                };
                let whole = std::mem::take(whole);
                let outcome = action(&self.frame(), &mut whole[offset..offset + len]);
                self.arguments[number] = ArgumentBytes::Output(whole);
                outcome
            }
            Home::Constant(_) => unreachable!("constants are not written"),
        }
    }
}
