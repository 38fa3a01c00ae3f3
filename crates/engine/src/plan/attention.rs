//! Joins a batch of products to the one whose softmax it reads.

use super::builder::Builder;
use super::{Action, Function, View};
use crate::float::Attention;
use crate::graph::{Datatype, Dims, Node, Op, Role};
use crate::kernel::Kernel;

impl Builder<'_> {
    /// Plans the product `node` as attention, if nothing else needs its left operand.
    pub(super) fn attention(
        &mut self,
        node: &Node,
        kernel: &dyn Kernel,
        dims: Dims,
    ) -> Option<View> {
        let Op::BatchMatMul { .. } = node.op else { return None };
        let weights = self.view(node.inputs[0]);
        let at = self.scores_step(&weights)?;
        if dims.contains(&0) || dims.rows() != weights.dims.rows() {
            return None;
        }
        let values = self.input(node.inputs[1], kernel.form(1));
        let scores = &mut self.plan.steps[at];
        scores.absorbed = true;
        let (queries, scratch) =
            (scores.inputs.start, Attention::scratch(&scores.output.dims, self.threads));
        self.plan.scratch_len = self.plan.scratch_len.max(scratch);
        self.plan.buffers[weights.buffer.0].len = 0;

        // Heads that were split off the queries' rows are nearly always joined again.
        let (rank, queries) = (dims.len(), self.plan.operands[queries]);
        let interleaved = rank > 2
            && self.compiled.graph[node.output].role == Role::Internal
            && matches!(*queries.strides, [.., head, row, _] if head < row)
            && dims[rank - 3] > 1;
        let mut order = Dims::from_fn(rank, |axis| axis);
        if interleaved {
            order.swap(rank - 3, rank - 2);
        }
        let output = self.intermediate(Datatype::F32, dims.permuted(&order));
        self.emit(Action::Attention { scores: at, interleaved }, &[values], output);
        let now = self.plan.steps.len() - 1;
        let (scores, next) = (&self.plan.steps[at], &self.plan.steps[at + 1]);
        for operand in &self.plan.operands[scores.inputs.start..next.inputs.start] {
            self.plan.buffers[operand.buffer.0].last = now;
        }
        Some(output.transposed(&order))
    }

    /// The step that wrote `weights`, if it is a batch of products with a softmax.
    fn scores_step(&self, weights: &View) -> Option<usize> {
        let buffer = &self.plan.buffers[weights.buffer.0];
        let is_whole = weights.len != 0 && self.can_overwrite(weights, &weights.dims);
        let step = self.plan.steps.get(buffer.last).filter(|_| is_whole)?;
        let matrix = |dims: &Dims| dims.last_chunk::<2>().copied();
        let links = &self.plan.links[step.links.clone()];
        let suits = matches!(step.action, Action::Kernel { .. })
            && matches!(self.compiled.graph.nodes[step.node].op, Op::BatchMatMul { .. })
            && step.output.buffer == weights.buffer
            && self.plan.operands[step.inputs.start].len != 0
            && matrix(&step.output.dims) == matrix(&weights.dims)
            && step.link_dims.width() == weights.dims.width()
            && links.iter().any(|link| matches!(link.function, Function::Softmax { .. }));
        suits.then_some(buffer.last)
    }
}
