//! Gathers neighbouring products of one row into a single pass of the threads.
//!
//! In decoding, a product takes so few microseconds that forking and joining show, and an adapter's
//! are too thin to share at all. So the first product of a pass computes all whose inputs are ready,
//! and each later step only takes its result. The steps stay, since a batch stacks them instead.

use std::ops::Range;

use unladen_threads::Threads;

use super::builder::Builder;
use super::view::BufferId;
use super::{Action, Buffer, Home, View};
use crate::graph::{Datatype, Dims, MAX_INPUTS};
use crate::kernel::Shapes;

/// The most tasks in a pass.
pub(crate) const MAX_TASKS: usize = 32;
/// How many steps a pass looks ahead, and the most products that it takes.
const WINDOW: usize = 32;
/// The bytes of weights that are worth a thread, and those that are worth a further task on one.
const THREAD_BYTES: usize = 12 << 10;
const TASK_BYTES: usize = 256 << 10;
const TASKS_PER_THREAD: usize = 4;
/// The most bytes in both matrices of an adapter that one task takes whole.
const THIN_BYTES: usize = 256 << 10;
/// Products are cut at multiples of this many outputs, which fill whole cache lines.
const UNIT: usize = 32;

pub(crate) struct Pass {
    /// The step before which it runs.
    pub(crate) step: usize,
    pub(crate) results: View,
    /// Of the plan's pieces, in the order of their tasks and of their results.
    pub(crate) pieces: Range<usize>,
    /// The bytes of each thread's scratch: for the result of a feeder, and for a kernel.
    pub(crate) scratch: [usize; 2],
}

/// Some outputs of one product.
pub(crate) struct Piece {
    pub(crate) task: usize,
    pub(crate) step: usize,
    /// The step that gives its input, if the task runs that too.
    pub(crate) feeder: Option<usize>,
    pub(crate) outputs: Range<usize>,
    /// In bytes, among the results of the pass.
    pub(crate) offset: usize,
}

/// What a pass does for a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Share {
    Nothing,
    /// The product, which lies at this offset in the results of this pass.
    Product {
        pass: usize,
        offset: usize,
    },
    /// All of it, as the feeder of another product.
    Everything,
}

#[derive(Clone, Copy, Default)]
struct Member {
    step: usize,
    feeder: Option<usize>,
    /// Of the weights of both.
    bytes: usize,
}

impl Builder<'_> {
    pub(super) fn gather_passes(&mut self) {
        if !self.compiled.options.fusion || !(2..=MAX_TASKS).contains(&self.threads.count()) {
            return;
        }
        for first in 0..self.plan.steps.len() {
            if self.row_product(first).is_none() {
                continue;
            }
            let mut members = [Member::default(); WINDOW];
            let count = self.find_members(first, &mut members);
            let members = &mut members[..count];
            let bytes: usize = members.iter().map(|member| member.bytes).sum();
            if members.len() > 1 && bytes >= 2 * THREAD_BYTES {
                // Those that cannot be cut come first, so that the others can even out the tasks.
                members.sort_unstable_by_key(|member| (member.feeder.is_none(), member.step));
                self.add_pass(first, members, bytes);
            }
        }
    }

    /// The step as a member, if it multiplies one row by weights that can be cut, and is in no pass.
    fn row_product(&self, number: usize) -> Option<Member> {
        let step = &self.plan.steps[number];
        let Action::Kernel { .. } = step.action else { return None };
        self.compiled.kernels[step.node].as_ref()?.divisible()?;
        let filter = &self.inputs_of(number)[1];
        let suits = step.share == Share::Nothing
            && step.output.dims.rows() == 1
            && filter.len != 0
            && matches!(self.plan.buffers[filter.buffer.0].home, Home::Constant(_))
            && matches!(*filter.strides, [_, 1]);
        suits.then_some(Member { step: number, feeder: None, bytes: filter.len })
    }

    fn find_members(&self, first: usize, members: &mut [Member; WINDOW]) -> usize {
        let mut count = 0;
        for number in first..self.plan.steps.len().min(first + WINDOW) {
            let Some(product) = self.row_product(number) else { continue };
            let (input, weights) = self.inputs_of(number).split_at(1);
            if !self.are_unchanged(weights, first..number) {
                continue;
            }
            if self.are_unchanged(input, first..number) {
                members[count] = product;
                count += 1;
            } else if let Some(feeder) =
                members[..count].iter_mut().find(|member| self.can_feed(member, &product, first))
            {
                let bytes = feeder.bytes + product.bytes;
                *feeder = Member { step: number, feeder: Some(feeder.step), bytes };
            }
        }
        count
    }

    /// Whether `feeder` and `product` are thin, like an adapter, and nothing else needs what is
    /// between them.
    fn can_feed(&self, feeder: &Member, product: &Member, first: usize) -> bool {
        let step = &self.plan.steps[feeder.step];
        let input = &self.inputs_of(product.step)[0];
        let operands = self.operands_of(feeder.step);
        feeder.feeder.is_none()
            && feeder.bytes + product.bytes <= THIN_BYTES
            && step.output.buffer == input.buffer
            && self.can_overwrite(input, &step.output.dims)
            && self.are_unchanged(&[*input], feeder.step + 1..product.step)
            && self.are_unchanged(&self.plan.operands[operands], first..feeder.step)
    }

    fn inputs_of(&self, step: usize) -> &[View] {
        &self.plan.operands[self.plan.steps[step].inputs.clone()]
    }

    fn are_unchanged(&self, views: &[View], steps: Range<usize>) -> bool {
        let mut written = self.plan.steps[steps].iter().map(|step| step.output.buffer);
        !written.any(|buffer| views.iter().any(|view| view.buffer == buffer))
    }

    fn add_pass(&mut self, first: usize, members: &[Member], bytes: usize) {
        let threads = self.threads.count();
        let tasks_per_thread = (bytes / TASK_BYTES / threads).clamp(1, TASKS_PER_THREAD);
        let tasks = (threads * tasks_per_thread.min(MAX_TASKS / threads)).min(bytes / THREAD_BYTES);
        let task_bytes = bytes.div_ceil(tasks);
        let first_piece = self.plan.pieces.len();
        let (mut bytes_before, mut len) = (0, 0);
        for member in members {
            let outputs = self.plan.steps[member.step].output.dims.width();
            self.cut(member, outputs, bytes_before, task_bytes, len);
            let pass = self.plan.passes.len();
            self.plan.steps[member.step].share = Share::Product { pass, offset: len };
            if let Some(feeder) = member.feeder {
                self.plan.steps[feeder].share = Share::Everything;
            }
            bytes_before += member.bytes;
            len += outputs.next_multiple_of(UNIT) * size_of::<f32>();
        }

        let last = members.iter().map(|member| member.step).fold(first, usize::max);
        let buffer = BufferId(self.plan.buffers.len());
        self.plan.buffers.push(Buffer { home: Home::Arena(0), len, first, last });
        let scratch = self.scratch_of(members);
        self.plan.scratch_len = self.plan.scratch_len.max((scratch[0] + scratch[1]) * threads);
        self.plan.passes.push(Pass {
            step: first,
            results: View::whole(buffer, len, Datatype::F32, Dims::from([len / size_of::<f32>()])),
            pieces: first_piece..self.plan.pieces.len(),
            scratch,
        });
    }

    /// Gives each unit of a member's outputs to the task in whose share of the weights its middle is.
    fn cut(
        &mut self,
        member: &Member,
        outputs: usize,
        bytes_before: usize,
        task_bytes: usize,
        offset: usize,
    ) {
        let unit = if member.feeder.is_some() { outputs } else { UNIT };
        for start in (0..outputs).step_by(unit) {
            let end = outputs.min(start + unit);
            let task = (bytes_before + member.bytes / outputs * start.midpoint(end)) / task_bytes;
            match self.plan.pieces.last_mut() {
                Some(piece) if start > 0 && piece.task == task => piece.outputs.end = end,
                _ => self.plan.pieces.push(Piece {
                    task,
                    step: member.step,
                    feeder: member.feeder,
                    outputs: start..end,
                    offset: offset + start * size_of::<f32>(),
                }),
            }
        }
    }

    /// See [`Pass::scratch`].
    fn scratch_of(&self, members: &[Member]) -> [usize; 2] {
        let feeders = members.iter().filter_map(|member| member.feeder);
        let between = feeders.clone().map(|feeder| self.plan.steps[feeder].output.len);
        let steps = members.iter().map(|member| member.step).chain(feeders);
        let kernels = steps.map(|step| self.serial_scratch(step));
        [between.max(), kernels.max()].map(|len| len.unwrap_or(0).next_multiple_of(64))
    }

    fn serial_scratch(&self, number: usize) -> usize {
        let step = &self.plan.steps[number];
        let mut inputs = [Dims::default(); MAX_INPUTS];
        for (dims, view) in inputs.iter_mut().zip(self.inputs_of(number)) {
            *dims = view.dims;
        }
        let shapes = Shapes { inputs: &inputs[..step.inputs.len()], output: &step.output.dims };
        let kernel = self.compiled.kernels[step.node].as_ref();
        kernel.map_or(0, |kernel| kernel.scratch(&shapes, &Threads::serial()))
    }
}
