//! The patterns of nodes that one cheaper node replaces.
//!
//! A pattern is a method of [`Matcher`] and a line of [`Matcher::rewrite`]. It looks back from the
//! last node, and gives a node with the same output. Whatever nothing reads any longer is removed.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use unladen_kernels::elementwise::{Binary, Clamp, Unary};

use super::guard::{Guard, keeps_order};
use crate::Weights;
use crate::graph::{Bottleneck, Convolution, ConvolutionKind, Graph, Node, Op, Role, ValueId};

const ADD: Op = Op::Binary(Binary::Add);
const LINEAR: Op = Op::FullyConnected { transposed: false };
const MULTIPLY: Op = Op::Binary(Binary::Multiply);

pub(super) struct Rewrite {
    pub(super) node: Node,
    /// `None` if it holds for all shapes.
    pub(super) guard: Option<Guard>,
}

impl Rewrite {
    /// `op` on `inputs`, in place of `last`.
    fn new(last: &Node, op: Op, inputs: Vec<ValueId>, guard: Option<Guard>) -> Self {
        Self { node: Node { op, inputs, ..*last }, guard }
    }
}

/// What is known of the nodes so far.
pub(super) struct Matcher<'a> {
    pub(super) graph: &'a Graph,
    pub(super) weights: &'a [Weights],
    pub(super) producers: &'a [Option<usize>],
    /// As they were before any pattern was replaced.
    pub(super) uses: &'a [usize],
    /// Those of the nodes that have been replaced, by their outputs.
    pub(super) guards: &'a BTreeMap<ValueId, Guard>,
}

impl Matcher<'_> {
    pub(super) fn rewrite(&self, node: &Node) -> Option<Rewrite> {
        match node.op {
            MULTIPLY => self.silu(node).or_else(|| self.rms_norm(node)),
            ADD => self.rotary(node).or_else(|| self.empty_slot(node)),
            Op::Where => self.guarded_softmax(node),
            Op::Convolution(convolution) => {
                self.padded_convolution(node, convolution).or_else(|| self.bottleneck(node))
            }
            _ => None,
        }
    }

    /// `x * sigmoid(x)`, in either order.
    fn silu(&self, node: &Node) -> Option<Rewrite> {
        let factors = self.plain(node, MULTIPLY)?;
        let is_gate =
            |[x, gate]: &[ValueId; 2]| self.shared(*gate, Op::Unary(Unary::Sigmoid)) == Some([*x]);
        let [x, _] = either_order(factors).find(is_gate)?;
        Some(Rewrite::new(node, Op::Unary(Unary::Silu), vec![x], None))
    }

    /// `x * cos + concat(-second, first) * sin`, with each pair in either order. The sign may be
    /// part of `sin` instead.
    fn rotary(&self, node: &Node) -> Option<Rewrite> {
        let [left, right] = self.plain(node, ADD)?;
        let terms = [self.private(left, MULTIPLY)?, self.private(right, MULTIPLY)?];
        for [[x, cos], crossed] in either_order(terms) {
            for [turned, sin] in either_order(crossed) {
                let rank = self.graph[turned].dims.len();
                let join = Op::Concat { axis: rank.saturating_sub(1) };
                let Some([second, first]) = self.private(turned, join) else { continue };
                let (sign, second) = match self.private(second, Op::Unary(Unary::Negate)) {
                    Some([negated]) => (-1.0, negated),
                    None => (1.0, second),
                };
                let inputs = vec![x, cos, second, first, sin];
                let guard = Some(Guard::HalvesHaveRank(rank));
                return Some(Rewrite::new(node, Op::Rotary { sign }, inputs, guard));
            }
        }
        None
    }

    /// `y + (x Aᵀ * scale) Bᵀ`, with or without the scale, which is `y` while no adapter fills `B`.
    /// That is exactly what the layer gives with no slot, where the nodes would make NaN of an infinity.
    fn empty_slot(&self, node: &Node) -> Option<Rewrite> {
        for [y, change] in either_order(self.plain(node, ADD)?) {
            let Some([scaled, b]) = self.private(change, LINEAR) else { continue };
            let Role::Constant(constant) = self.graph[b].role else { continue };
            let (narrow, scale) = match self.private(scaled, MULTIPLY) {
                Some([narrow, scale]) => (narrow, Some(scale)),
                None => (scaled, None),
            };
            let Some([x, a]) = self.private(narrow, LINEAR) else { continue };
            let inputs = [y, x, a, b].into_iter().chain(scale).collect();
            let guard = Guard::SlotIsEmpty { b: constant, is_zero: OnceLock::new() };
            return Some(Rewrite::new(node, Op::EmptySlot, inputs, Some(guard)));
        }
        None
    }

    /// `x * rsqrt(mean(x²) + epsilon)`. A blob takes that mean as the one of an image.
    fn rms_norm(&self, node: &Node) -> Option<Rewrite> {
        for [x, factor] in either_order(self.plain(node, MULTIPLY)?) {
            let Some([sum]) = self.private(factor, Op::Unary(Unary::Rsqrt)) else { continue };
            let Some(terms) = self.private(sum, ADD) else { continue };
            for [mean, epsilon] in either_order(terms) {
                let Some(ops) = self.mean_square(mean, x) else { continue };
                let guard = Guard::IsRowMean(ops);
                if guard.holds(&[self.graph[x].dims, self.graph[epsilon].dims], self.weights) {
                    return Some(Rewrite::new(node, Op::RmsNorm, vec![x, epsilon], Some(guard)));
                }
            }
        }
        None
    }

    /// The moves and the mean that make `mean` of the squares of `x`, in their order.
    fn mean_square(&self, mean: ValueId, x: ValueId) -> Option<Vec<Op>> {
        let mut ops = Vec::new();
        let averaged = self.before_moves(mean, &mut ops);
        let means = [Op::Mean, Op::GlobalAveragePool { keep_dims: true }];
        let (op, [terms]) =
            means.into_iter().find_map(|op| Some((op, self.private(averaged, op)?)))?;
        ops.push(op);
        let squares = self.before_moves(terms, &mut ops);
        ops.reverse();
        let is_square = self.private(squares, Op::Unary(Unary::Square)) == Some([x])
            || self.private(squares, MULTIPLY) == Some([x, x]);
        is_square.then_some(ops)
    }

    /// The value of which `value` is only a reshaped form. Adds the moves to `ops`, last first.
    fn before_moves(&self, mut value: ValueId, ops: &mut Vec<Op>) -> ValueId {
        while let Some(node) = self.private_producer(value)
            && keeps_order(&node.op, &self.graph[node.inputs[0]].dims)
        {
            ops.push(node.op);
            value = node.inputs[0];
        }
        value
    }

    /// `where(not any(not x == -inf), 0, softmax(x))`, which is what PyTorch makes of the softmax
    /// of attention, so that a query that sees no key gives zeros.
    fn guarded_softmax(&self, node: &Node) -> Option<Rewrite> {
        let [sees_none, zeros, weights] = self.plain(node, Op::Where)?;
        let [x] = self.shared(weights, Op::Softmax)?;
        let [zero, like] = self.shared(zeros, Op::ExpandLike)?;
        let [is_seen] = self.shared(self.compared_with(sees_none, 0.0)?, Op::Any)?;
        let is_hidden = self.compared_with(is_seen, 0.0)?;
        let matches = self.compared_with(is_hidden, f32::NEG_INFINITY)? == x
            && self.literal(zero)?.to_bits() == 0
            && [weights, x].contains(&like);
        matches.then(|| Rewrite::new(node, Op::GuardedSoftmax, vec![x], None))
    }

    /// `x`, if `value` is `x == number`.
    fn compared_with(&self, value: ValueId, number: f32) -> Option<ValueId> {
        let [x, other] = self.shared(value, Op::Binary(Binary::Equal))?;
        (self.literal(other)? == number).then_some(x)
    }

    /// A dense, a depthwise and a pointwise convolution on floats, each with a bias.
    fn bottleneck(&self, last: &Node) -> Option<Rewrite> {
        let stage = |node: &Node| match (node.op, node.inputs.len()) {
            (Op::Convolution(it), 3) if !self.graph.is_quantized(node) => Some(it),
            _ => None,
        };
        let second = self.private_producer(last.inputs[0])?;
        let first = self.private_producer(second.inputs[0])?;
        let stages = [stage(first)?, stage(second)?, stage(last)?];
        let [expand, spatial, project] = stages;
        let block = Bottleneck {
            channels: [expand.group_inputs, expand.group_outputs, project.group_outputs],
            windows: [expand.window, spatial.window],
            clamps: [first.clamp, second.clamp],
            bounds: [first, second].map(|node| self.graph[node.output].dims.extent()),
        };
        if block.stages() != stages {
            return None;
        }
        let inputs = [&first.inputs[..], &second.inputs[1..], &last.inputs[1..]].concat();
        let guard = self.guards.get(&first.output).cloned();
        Some(Rewrite::new(last, Op::Bottleneck(block), inputs, guard))
    }

    /// A convolution of an image that was just padded with zeros.
    fn padded_convolution(&self, node: &Node, mut convolution: Convolution) -> Option<Rewrite> {
        let pad = self.producer(node.inputs[0])?;
        let Op::Pad { before, after, value: 0.0 } = pad.op else { return None };
        let &[0, top, left, 0] = &*before else { return None };
        let &[0, bottom, right, 0] = &*after else { return None };
        let padded = &self.graph[pad.output];
        let rounds = self.graph[pad.inputs[0]].datatype != padded.datatype;
        let is_transposed = matches!(convolution.kind, ConvolutionKind::ConvTranspose2d { .. });
        if rounds || is_transposed || padded.role != Role::Internal {
            return None;
        }
        let window = &mut convolution.window;
        window.before = [window.before[0].checked_add(top)?, window.before[1].checked_add(left)?];
        window.after = [window.after[0].checked_add(bottom)?, window.after[1].checked_add(right)?];
        let mut inputs = node.inputs.clone();
        inputs[0] = pad.inputs[0];
        Some(Rewrite::new(node, Op::Convolution(convolution), inputs, Some(Guard::HasPixels)))
    }

    fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producers[value.0].map(|position| &self.graph.nodes[position])
    }

    /// The node that computes `value` for one reader only.
    fn private_producer(&self, value: ValueId) -> Option<&Node> {
        self.producer(value).filter(|_| self.uses[value.0] == 1)
    }

    /// The inputs of the float node `op` that computes `value` for one reader only.
    fn private<const N: usize>(&self, value: ValueId, op: Op) -> Option<[ValueId; N]> {
        self.plain(self.private_producer(value)?, op)
    }

    /// The same, for any number of readers.
    fn shared<const N: usize>(&self, value: ValueId, op: Op) -> Option<[ValueId; N]> {
        self.plain(self.producer(value)?, op)
    }

    /// The inputs of `node`, if it is `op` on floats with no bounds.
    fn plain<const N: usize>(&self, node: &Node, op: Op) -> Option<[ValueId; N]> {
        let suits = node.op == op && node.clamp == Clamp::NONE && !self.graph.is_quantized(node);
        node.inputs[..].try_into().ok().filter(|_| suits)
    }

    fn literal(&self, value: ValueId) -> Option<f32> {
        let Role::Constant(constant) = self.graph[value].role else { return None };
        match self.weights[constant.0] {
            Weights::Literal(number) => Some(number),
            Weights::Mapped(_) | Weights::Transposed { .. } => None,
        }
    }
}

fn either_order<T: Copy>([left, right]: [T; 2]) -> impl Iterator<Item = [T; 2]> {
    [[left, right], [right, left]].into_iter()
}
