//! Joins a batch of products to the one whose softmax it reads.

use unladen_kernels::elementwise::{Binary, Clamp};

use super::builder::Builder;
use super::{Action, Function, Step, View};
use crate::float::AttentionShapes;
use crate::graph::{Datatype, Dims, Node, Op, Role};
use crate::kernel::Kernel;

/// Two batches of products, and what happens between them.
pub(crate) struct AttentionPlan {
    /// The step of the first product, which no longer runs.
    pub(crate) scores: usize,
    /// The queries, the keys and the values, each with a row for each position.
    pub(crate) operands: [View; 3],
    pub(crate) weighing: Weighing,
    pub(crate) shapes: AttentionShapes,
}

/// What turns scores into weights.
#[derive(Default)]
pub(crate) struct Weighing {
    /// One number among the plan's operands, which multiplies or divides the scores.
    pub(crate) scale: Option<(Binary, usize)>,
    /// The numbers that the queries and the keys were to be multiplied by, among those too.
    pub(crate) factors: [Option<usize>; 2],
    pub(crate) masks: [Option<View>; 2],
    /// How many of the masks come before the scale.
    pub(crate) scaled_masks: usize,
    pub(crate) is_guarded: bool,
}

impl Builder<'_> {
    /// Plans the product `node` as attention, if nothing else needs its left operand.
    pub(super) fn attention(
        &mut self,
        node: &Node,
        kernel: &dyn Kernel,
        dims: Dims,
    ) -> Option<View> {
        let Op::BatchMatMul { transposed } = node.op else { return None };
        let weights = self.view(node.inputs[0]);
        let position = self.scores_step(&weights)?;
        let mut weighing = self.weighing(&self.plan.steps[position])?;
        if dims.contains(&0) || dims.rows() != weights.dims.rows() {
            return None;
        }
        let values = self.input(node.inputs[1], kernel.form(1));
        let values = if transposed { values.with_matrices_transposed() } else { values };
        let step = &self.plan.steps[position];
        let queries = self.plan.operands[step.inputs.start];
        let mut keys = self.plan.operands[step.inputs.start + 1];
        if self.compiled.graph.nodes[step.node].op == (Op::BatchMatMul { transposed: false }) {
            keys = keys.with_matrices_transposed();
        }

        let all = [step.output.dims, step.link_dims, dims];
        let heads = self.heads_side_by_side(node, &queries, &all);
        let shapes = AttentionShapes {
            scores: step.output.dims,
            weights: step.link_dims,
            result: dims,
            heads,
            shares_keys: repeats_over_heads(&keys) && repeats_over_heads(&values),
            key_dim: queries.dims.width(),
        };
        self.plan.scratch_len = self.plan.scratch_len.max(shapes.scratch(self.threads));
        self.plan.steps[position].absorbed = true;
        self.plan.buffers[weights.buffer.0].len = 0;

        let rank = dims.len();
        let mut order = Dims::from_fn(rank, |axis| axis);
        if heads > 1 && dims[rank - 2] > 1 {
            order.swap(rank - 3, rank - 2);
        }
        let output = self.intermediate(Datatype::F32, dims.permuted(&order));
        let operands = [queries, keys, values];
        self.emit(Action::Attention(self.plan.attentions.len()), &[values], output);
        weighing.factors = [queries, keys].map(|operand| self.take_factor(&operand, position));
        let plan = AttentionPlan { scores: position, operands, weighing, shapes };
        self.plan.attentions.push(plan);
        self.keep_operands_of(position);
        Some(output.transposed(&order))
    }

    /// Spares the step that last wrote `view` a final multiplication by one number, and gives that
    /// number's operand. PyTorch scales queries and keys so, which would cost a pass over each.
    fn take_factor(&mut self, view: &View, reader: usize) -> Option<usize> {
        let first = self.plan.buffers[view.buffer.0].first;
        let steps = self.plan.steps.get(first..reader).filter(|_| view.exclusive)?;
        let writer = first + steps.iter().rposition(|step| step.output.buffer == view.buffer)?;
        let step = &self.plan.steps[writer];
        let link = self.plan.links[step.links.clone()].last()?;
        let Function::Binary { function: Binary::Multiply, operand, clamp: Clamp::NONE, .. } =
            link.function
        else {
            return None;
        };
        let factor = self.plan.operands[operand];
        // Without that link, nothing would write the step's output.
        let only_link_copies = matches!(step.action, Action::Links)
            && !step.inputs.is_empty()
            && step.links.len() == 1;
        if factor.dims.numel() != 1 || only_link_copies || !self.covers_intermediate(&step.output) {
            return None;
        }
        self.plan.steps[writer].links.end -= 1;
        self.plan.buffers[factor.buffer.0].last = self.plan.steps.len() - 1;
        Some(operand)
    }

    /// Has what an absorbed step reads last until the latest step.
    fn keep_operands_of(&mut self, step: usize) {
        let latest = self.plan.steps.len() - 1;
        let operands = self.operands_of(step);
        for operand in &self.plan.operands[operands] {
            self.plan.buffers[operand.buffer.0].last = latest;
        }
    }

    /// Heads that were split off the queries' rows are nearly always joined again. With one
    /// position, either order is the same.
    fn heads_side_by_side(&self, node: &Node, queries: &View, shapes: &[Dims; 3]) -> usize {
        let [scores, weights, result] = shapes.map(|dims| dims.with_rank(3));
        let (heads, positions) = (result[0], result[1]);
        let is_internal = self.compiled.graph[node.output].role == Role::Internal;
        let were_split = matches!(*queries.strides, [.., head, row, _] if head < row);
        let agree = scores[0].is_multiple_of(heads) && weights[0].is_multiple_of(heads);
        if agree && (positions == 1 || is_internal && were_split) { heads } else { 1 }
    }

    /// The step that wrote `weights`, if it is a batch of products.
    fn scores_step(&self, weights: &View) -> Option<usize> {
        let buffer = &self.plan.buffers[weights.buffer.0];
        let is_whole = weights.len != 0 && self.can_overwrite(weights, &weights.dims);
        let step = self.plan.steps.get(buffer.last).filter(|_| is_whole)?;
        let matrix = |dims: &Dims| dims.last_chunk::<2>().copied();
        let suits = matches!(self.compiled.graph.nodes[step.node].op, Op::BatchMatMul { .. })
            && matches!(step.action, Action::Kernel { clamp: Clamp::NONE, .. })
            && step.output.buffer == weights.buffer
            && self.plan.operands[step.inputs.start].len != 0
            && matrix(&step.output.dims) == matrix(&weights.dims)
            && matrix(&step.link_dims) == matrix(&weights.dims);
        suits.then_some(buffer.last)
    }

    /// What follows the product in `step`, if that is a scale and masks, and then a softmax.
    fn weighing(&self, step: &Step) -> Option<Weighing> {
        let (last, links) = self.plan.links[step.links.clone()].split_last()?;
        let Function::Softmax { is_guarded } = last.function else { return None };
        let mut weighing = Weighing { is_guarded, ..Weighing::default() };
        if let Action::Kernel { residual: Some(residual), .. } = step.action {
            weighing.masks[0] = Some(self.plan.operands[residual].reshaped(step.link_dims)?);
        }
        for link in links {
            let Function::Binary { function, operand, swapped, clamp: Clamp::NONE } = link.function
            else {
                return None;
            };
            let view = self.plan.operands[operand];
            match (function, swapped) {
                (Binary::Multiply, _) | (Binary::Divide, false)
                    if weighing.scale.is_none() && view.dims.numel() == 1 =>
                {
                    weighing.scale = Some((function, operand));
                    weighing.scaled_masks = weighing.masks.iter().flatten().count();
                }
                (Binary::Add, _) if view.dims.width() == step.link_dims.width() => {
                    *weighing.masks.iter_mut().find(|mask| mask.is_none())? = Some(view);
                }
                _ => return None,
            }
        }
        Some(weighing)
    }
}

fn repeats_over_heads(view: &View) -> bool {
    let view = view.with_rank(3);
    view.dims[0] == 1 || view.strides[0] == 0
}
