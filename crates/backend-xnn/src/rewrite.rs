//! Rewrites of a checked graph that hold for the shapes that it declares. On others, a plan for the
//! rewritten graph gives the same results or fails, and the graph then runs as it was.
//!
//! What depends on shapes is left to the plan: joining elementwise nodes to each other and to
//! products, and turning moves into strides.

use std::cell::RefCell;

use unladen_kernels::elementwise::{Binary, Clamp, Unary};

use crate::graph::{Bottleneck, ConvolutionKind, Dims, Graph, Node, Op, Role, ValueId};
use crate::quantized;

/// Gives every node one result: a max pool takes over an argmax's values, and leaves the indices.
pub(crate) fn split_argmax(graph: &mut Graph) {
    if !graph.nodes.iter().any(|node| matches!(node.op, Op::ArgMaxPool { .. })) {
        return;
    }
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Op::ArgMaxPool { window, indices } = node.op {
            graph.nodes.push(Node { op: Op::MaxPool(window), ..node.clone() });
            node.output = indices;
        }
        graph.nodes.push(node);
    }
}

/// Moves and a pool that a fused norm has replaced.
pub(crate) struct RowMean {
    pub(crate) rows: ValueId,
    /// In the order in which they ran on the squares of `rows`.
    ops: Vec<Op>,
}

impl RowMean {
    /// Whether they give the mean of each row of this shape, with the last dimension kept.
    pub(crate) fn holds(&self, rows: &Dims) -> bool {
        let Some((&width, leading)) = rows.split_last() else { return false };
        let column = self.ops.iter().try_fold(*rows, |dims, op| {
            let suits = match (op, &*dims) {
                (Op::GlobalAveragePool { .. }, &[_, height, across, 1]) => {
                    height.checked_mul(across) == Some(width)
                }
                _ => keeps_order(op, &dims),
            };
            op.infer(&[dims]).ok().filter(|_| suits)
        });
        column.is_some_and(|column| column.split_last() == Some((&1, leading)))
    }
}

/// Whether `op` leaves every element of an input of this shape where it is.
fn keeps_order(op: &Op, dims: &Dims) -> bool {
    match op {
        Op::Reshape { .. } | Op::Copy => true,
        Op::Transpose { permutation } => {
            permutation.iter().filter(|&&axis| dims.get(axis) != Some(&1)).is_sorted()
        }
        _ => false,
    }
}

/// Replaces patterns of nodes with cheaper ones, and gives what a plan has to check.
pub(crate) fn fuse(graph: &mut Graph) -> Vec<RowMean> {
    if graph.nodes.len() < 2 {
        return Vec::new();
    }
    let row_means = RefCell::default();
    quantized::fold_clamps(graph);
    let uses = graph.count_uses();
    let mut facts = vec![Facts::default(); graph.values.len()];
    for index in 0..graph.nodes.len() {
        for input in &mut graph.nodes[index].inputs {
            *input = facts[input.0].same_as.unwrap_or(*input);
        }
        let (node, known) = (
            &graph.nodes[index],
            Known { graph, facts: &facts, uses: &uses, row_means: &row_means },
        );
        let output = node.output;
        let patterns = [
            Known::silu,
            Known::rotary,
            Known::rms_norm,
            Known::padded_convolution,
            Known::bottleneck,
        ];
        let simpler = patterns.into_iter().find_map(|pattern| pattern(&known, node));
        if let Some(simpler) = simpler {
            graph.nodes[index] = simpler;
        } else if node.op == Op::Convert && graph[output].role == Role::Internal {
            // Each dynamically quantized layer comes with its own conversion of a shared input.
            let first = *facts[node.inputs[0].0].converted.get_or_insert(output);
            facts[output.0].same_as = (graph[first] == graph[output]).then_some(first);
        }
        facts[output.0].producer = Some(index);
    }
    remove_dead_nodes(graph);
    row_means.into_inner()
}

/// What is known of a value from the nodes so far.
#[derive(Clone, Copy, Default)]
struct Facts {
    producer: Option<usize>,
    /// The result of the first conversion of this value.
    converted: Option<ValueId>,
    /// An earlier value with the same contents.
    same_as: Option<ValueId>,
}

struct Known<'a> {
    graph: &'a Graph,
    facts: &'a [Facts],
    /// As they were before any rewrite.
    uses: &'a [usize],
    row_means: &'a RefCell<Vec<RowMean>>,
}

impl Known<'_> {
    fn producer(&self, value: ValueId) -> Option<&Node> {
        self.facts[value.0].producer.map(|index| &self.graph.nodes[index])
    }

    /// `x * sigmoid(x)`, in either order.
    fn silu(&self, node: &Node) -> Option<Node> {
        let factors = self.plain(node, Op::Binary(Binary::Multiply))?;
        let sigmoid_of = |gate| self.plain(self.producer(gate)?, Op::Unary(Unary::Sigmoid));
        let [x, _] = either_order(factors).find(|&[x, gate]| sigmoid_of(gate) == Some([x]))?;
        Some(Node { op: Op::Unary(Unary::Silu), inputs: vec![x], ..*node })
    }

    /// The inputs of the float node `op` that computes `value` for one reader only.
    fn private<const N: usize>(&self, value: ValueId, op: Op) -> Option<[ValueId; N]> {
        let node = self.producer(value).filter(|_| self.uses[value.0] == 1)?;
        self.plain(node, op)
    }

    /// The inputs of `node`, if it is `op` on floats with no bounds.
    fn plain<const N: usize>(&self, node: &Node, op: Op) -> Option<[ValueId; N]> {
        let suits = node.op == op && node.clamp == Clamp::NONE && !self.graph.is_quantized(node);
        node.inputs[..].try_into().ok().filter(|_| suits)
    }

    /// `x * cos + concat(-second, first) * sin`, with each pair in either order. The sign may be
    /// part of `sin` instead.
    fn rotary(&self, node: &Node) -> Option<Node> {
        let factors = |term| self.private::<2>(term, Op::Binary(Binary::Multiply));
        let [left, right] = self.plain(node, Op::Binary(Binary::Add))?;
        either_order([factors(left)?, factors(right)?]).find_map(|[[x, cos], crossed]| {
            either_order(crossed).find_map(|[turned, sin]| {
                let axis = self.graph[turned].dims.len().checked_sub(1)?;
                let [second, first] = self.private(turned, Op::Concat { axis })?;
                let negated = self.private(second, Op::Unary(Unary::Negate));
                let (sign, second) = negated.map_or((1.0, second), |[second]| (-1.0, second));
                let inputs = vec![x, cos, second, first, sin];
                Some(Node { op: Op::Rotary { sign }, inputs, ..*node })
            })
        })
    }

    /// `x * rsqrt(mean(x²) + epsilon)`, where the mean is that of images with one channel.
    fn rms_norm(&self, node: &Node) -> Option<Node> {
        let factors = self.plain(node, Op::Binary(Binary::Multiply))?;
        either_order(factors).find_map(|[x, factor]| {
            let [sum] = self.private(factor, Op::Unary(Unary::Rsqrt))?;
            let terms = self.private(sum, Op::Binary(Binary::Add))?;
            let (row_mean, epsilon) = either_order(terms).find_map(|[mean, epsilon]| {
                Op::RmsNorm.infer(&[x, epsilon].map(|value| self.graph[value].dims)).ok()?;
                Some((self.mean_square(mean, x)?, epsilon))
            })?;
            self.row_means.borrow_mut().push(row_mean);
            Some(Node { op: Op::RmsNorm, inputs: vec![x, epsilon], ..*node })
        })
    }

    /// How `mean` is made, if it holds the mean square of each row of `x`.
    fn mean_square(&self, mean: ValueId, x: ValueId) -> Option<RowMean> {
        let (pool, mut ops) = (Op::GlobalAveragePool { keep_dims: true }, Vec::new());
        let [images] = self.private(self.before_moves(mean, &mut ops), pool)?;
        ops.push(pool);
        let squares = self.before_moves(images, &mut ops);
        ops.reverse();
        let is_square = self.private(squares, Op::Unary(Unary::Square)) == Some([x])
            || self.private(squares, Op::Binary(Binary::Multiply)) == Some([x, x]);
        Some(RowMean { rows: x, ops }).filter(|it| is_square && it.holds(&self.graph[x].dims))
    }

    /// The value of which `value` is only a reshaped form. Adds the moves to `ops`, last first.
    fn before_moves(&self, mut value: ValueId, ops: &mut Vec<Op>) -> ValueId {
        while let Some(node) = self.producer(value).filter(|_| self.uses[value.0] == 1)
            && keeps_order(&node.op, &self.graph[node.inputs[0]].dims)
        {
            ops.push(node.op);
            value = node.inputs[0];
        }
        value
    }

    /// A dense, a depthwise and a pointwise convolution on floats, each with a bias.
    fn bottleneck(&self, last: &Node) -> Option<Node> {
        let stage = |node: &Node| match (node.op, &node.inputs[..]) {
            (Op::Convolution(it), [_, _, _]) if !self.graph.is_quantized(node) => Some(it),
            _ => None,
        };
        let feeding =
            |node: &Node| self.producer(node.inputs[0]).filter(|it| self.uses[it.output.0] == 1);
        let (project, second) = (stage(last)?, feeding(last)?);
        let (spatial, first) = (stage(second)?, feeding(second)?);
        let expand = stage(first)?;
        let block = Bottleneck {
            channels: [expand.group_inputs, expand.group_outputs, project.group_outputs],
            windows: [expand.window, spatial.window],
            clamps: [first.clamp, second.clamp],
            bounds: [first, second].map(|node| self.graph[node.output].dims.extent()),
        };
        (block.stages() == [expand, spatial, project]).then(|| {
            let inputs = [&first.inputs[..], &second.inputs[1..], &last.inputs[1..]].concat();
            Node { op: Op::Bottleneck(block), inputs, ..*last }
        })
    }

    /// A convolution of an image that was just padded with zeros.
    fn padded_convolution(&self, node: &Node) -> Option<Node> {
        let Op::Convolution(mut convolution) = node.op else { return None };
        let pad = self.producer(node.inputs[0])?;
        let Op::Pad { before, after, value: 0.0 } = pad.op else { return None };
        let (&[0, top, left, 0], &[0, bottom, right, 0]) = (&*before, &*after) else { return None };
        let rounds = self.graph[pad.inputs[0]].datatype != self.graph[pad.output].datatype;
        if rounds || matches!(convolution.kind, ConvolutionKind::ConvTranspose2d { .. }) {
            return None;
        }
        let add = |[y, x]: [usize; 2], dy: usize, dx: usize| {
            Some([y.checked_add(dy)?, x.checked_add(dx)?])
        };
        let window = &mut convolution.window;
        (window.before, window.after) =
            (add(window.before, top, left)?, add(window.after, bottom, right)?);
        let mut fused = Node { op: Op::Convolution(convolution), ..node.clone() };
        fused.inputs[0] = pad.inputs[0];
        Some(fused)
    }
}

fn either_order<T: Copy>([left, right]: [T; 2]) -> impl Iterator<Item = [T; 2]> {
    [[left, right], [right, left]].into_iter()
}

fn remove_dead_nodes(graph: &mut Graph) {
    let mut uses = graph.count_uses();
    for node in graph.nodes.iter().rev() {
        if uses[node.output.0] == 0 {
            node.inputs.iter().for_each(|input| uses[input.0] -= 1);
        }
    }
    graph.nodes.retain(|node| uses[node.output.0] > 0);
}
