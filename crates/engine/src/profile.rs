//! Describes steps for a profile.

use std::time::Instant;

use unladen_backend_api::{Profile, Work};

use crate::compiled::Compiled;
use crate::graph::{ConvolutionKind, Op};
use crate::plan::{Action, Function, Link, Pass, Plan, Share, Step, View};

/// Records a step that began at `start`, named after every node that joined it.
pub(crate) fn record(
    profile: &Profile,
    start: Instant,
    compiled: &Compiled,
    plan: &Plan,
    step: &Step,
    share: Share,
) {
    if share != Share::Nothing {
        return record_result(profile, start, Described { compiled, plan, step });
    }
    let absorbed = match step.action {
        Action::Attention(number) => Some(&plan.steps[plan.attentions[number].scores]),
        _ => None,
    };
    let steps =
        || absorbed.into_iter().chain([step]).map(|step| Described { compiled, plan, step });
    let bytes = |view: &View| view.len.min(view.dims.numel() * view.element_size()) as u64;
    let work = Work::new(
        steps().map(|step| step.multiply_adds()).fold(0, u64::saturating_add).saturating_mul(2),
        steps().flat_map(Described::operands).chain([&step.output]).map(bytes).sum(),
    );
    profile.record(start, work, || {
        let names: Vec<_> = steps().flat_map(Described::names).collect();
        let inputs = steps().flat_map(|step| step.inputs().iter().take(2));
        let shapes: String = inputs.map(|input| format!("{:?} ", input.dims)).collect();
        (format!("engine::{}", names.join("+")), format!("{shapes}-> {:?}", step.output.dims))
    });
}

/// Records the products of a pass as one step.
pub(crate) fn record_pass(
    profile: &Profile,
    start: Instant,
    compiled: &Compiled,
    plan: &Plan,
    pass: &Pass,
) {
    let steps = || {
        let products = plan.pieces[pass.pieces.clone()].iter().filter(|it| it.outputs.start == 0);
        let numbers = products.flat_map(|piece| piece.feeder.into_iter().chain([piece.step]));
        numbers.map(|number| Described { compiled, plan, step: &plan.steps[number] })
    };
    let work = Work::new(
        2 * steps().map(Described::multiply_adds).sum::<u64>(),
        steps().flat_map(Described::inputs).map(|input| input.len as u64).sum(),
    );
    profile.record(start, work, || {
        let filters: Vec<_> = steps().map(|step| format!("{:?}", step.inputs()[1].dims)).collect();
        (format!("engine::FullyConnected*{}", filters.len()), filters.join(" "))
    });
}

/// Records what is left of a step whose product a pass has computed.
fn record_result(profile: &Profile, start: Instant, step: Described<'_>) {
    let output = &step.step.output;
    profile.record(start, Work::new(0, 2 * output.len as u64), || {
        let names: Vec<_> = ["Copy"].into_iter().chain(step.names().skip(1)).collect();
        (format!("engine::{}", names.join("+")), format!("-> {:?}", output.dims))
    });
}

#[derive(Clone, Copy)]
struct Described<'a> {
    compiled: &'a Compiled,
    plan: &'a Plan,
    step: &'a Step,
}

impl<'a> Described<'a> {
    fn op(self, node: usize) -> &'a Op {
        &self.compiled.graph.nodes[node].op
    }

    fn inputs(self) -> &'a [View] {
        &self.plan.operands[self.step.inputs.clone()]
    }

    fn links(self) -> &'a [Link] {
        &self.plan.links[self.step.links.clone()]
    }

    fn residual(self) -> Option<usize> {
        match self.step.action {
            Action::Kernel { residual, .. } => residual,
            _ => None,
        }
    }

    /// All that the step reads.
    fn operands(self) -> impl Iterator<Item = &'a View> {
        let linked = self.links().iter().filter_map(|link| match link.function {
            Function::Binary { operand, .. } => Some(operand),
            Function::Unary(_)
            | Function::Softmax { .. }
            | Function::LayerNorm { .. }
            | Function::RmsNorm { .. } => None,
        });
        let others = linked.chain(self.residual()).map(move |at| &self.plan.operands[at]);
        self.inputs().iter().chain(others)
    }

    fn names(self) -> impl Iterator<Item = &'static str> {
        let head = match (self.step.action, self.op(self.step.node)) {
            (Action::Links, _) => None,
            (Action::Cast, _) => Some("Convert"),
            (Action::Kernel { .. } | Action::Attention(_), op)
            | (_, op @ (Op::Pad { .. } | Op::Concat { .. })) => Some(op.name()),
            _ => Some("Copy"),
        };
        let links = self.links().iter().map(move |link| match link.function {
            Function::Binary { function, .. } => function.name(),
            _ => self.op(link.node).name(),
        });
        head.into_iter().chain(self.residual().map(|_| "Add")).chain(links)
    }

    fn multiply_adds(self) -> u64 {
        let output = &self.step.output;
        match self.step.action {
            Action::Kernel { .. } => multiply_adds(self.op(self.step.node), self.inputs(), output),
            Action::Attention(number) => {
                let keys = self.plan.attentions[number].shapes.scores.width();
                (output.dims.numel() as u64).saturating_mul(keys as u64)
            }
            _ => 0,
        }
    }
}

/// Those of the direct algorithm, for products and convolutions.
fn multiply_adds(op: &Op, inputs: &[View], output: &View) -> u64 {
    let (results, depth) = match op {
        Op::FullyConnected { .. } | Op::BatchMatMul { .. } => {
            (output.dims.numel(), inputs[0].dims.width())
        }
        Op::Convolution(convolution) => {
            let is_transposed = matches!(convolution.kind, ConvolutionKind::ConvTranspose2d { .. });
            let pixels = if is_transposed { &inputs[0] } else { output }.dims.rows();
            (pixels, inputs[1].dims.numel())
        }
        Op::Bottleneck(block) => {
            let images = block.images(|at| inputs[at].dims).unwrap_or_default();
            let stages = images[1..].iter().zip(inputs[1..].iter().step_by(2));
            let each =
                stages.map(|(image, filter)| image.rows().saturating_mul(filter.dims.numel()));
            (each.fold(0, usize::saturating_add), 1)
        }
        _ => (0, 0),
    };
    (results as u64).saturating_mul(depth as u64)
}
