//! Describes steps for a profile.

use std::time::Instant;

use unladen_backend_api::{Profile, Work};

use crate::delegate::XnnDelegate;
use crate::graph::{ConvolutionKind, Op};
use crate::plan::{Action, Function, Plan, Step, View};

/// Records a step that began at `start`, named after every node that joined it.
pub(crate) fn record(
    profile: &Profile,
    start: Instant,
    delegate: &XnnDelegate,
    plan: &Plan,
    step: &Step,
) {
    let op = |node: usize| &delegate.graph.nodes[node].op;
    let (inputs, links) = (&plan.operands[step.inputs.clone()], &plan.links[step.links.clone()]);
    let (residual, multiply_adds) = match step.action {
        Action::Kernel { residual, .. } => {
            (residual, multiply_adds(op(step.node), inputs, &step.output))
        }
        _ => (None, 0),
    };
    let linked = links.iter().filter_map(|link| match link.function {
        Function::Binary { operand, .. } => Some(operand),
        Function::Unary(_) => None,
    });
    let views = inputs.iter().chain(linked.chain(residual).map(|at| &plan.operands[at]));
    let bytes = |view: &View| view.len.min(view.dims.numel() * view.element_size()) as u64;
    let work =
        Work::new(multiply_adds.saturating_mul(2), views.chain([&step.output]).map(bytes).sum());

    profile.record(start, work, || {
        let head = match (step.action, op(step.node)) {
            (Action::Links, _) => None,
            (Action::Cast, _) => Some("Convert".to_owned()),
            (Action::Kernel { .. }, op) | (_, op @ (Op::Pad { .. } | Op::Concat { .. })) => {
                Some(op.name())
            }
            _ => Some("Copy".to_owned()),
        };
        let names = head.into_iter().chain(residual.map(|_| "Add".to_owned()));
        let names: Vec<_> = names.chain(links.iter().map(|link| op(link.node).name())).collect();
        let shapes: String =
            inputs.iter().take(2).map(|input| format!("{:?} ", input.dims)).collect();
        (format!("xnn::{}", names.join("+")), format!("{shapes}-> {:?}", step.output.dims))
    });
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
        _ => (0, 0),
    };
    (results as u64).saturating_mul(depth as u64)
}
