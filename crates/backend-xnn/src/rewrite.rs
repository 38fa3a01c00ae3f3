//! Rewrites of a checked graph that hold for inputs of any shape.
//!
//! What depends on shapes is left to the plan: joining elementwise nodes to each other and to
//! products, and turning moves into strides.

use unladen_kernels::elementwise::{Binary, Clamp, Unary};

use crate::graph::{Bottleneck, ConvolutionKind, Graph, Node, Op, Role, ValueId};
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

/// Replaces patterns of nodes with cheaper ones.
pub(crate) fn fuse(graph: &mut Graph) {
    if graph.nodes.len() < 2 {
        return;
    }
    quantized::fold_clamps(graph);
    let uses = graph.count_uses();
    let mut facts = vec![Facts::default(); graph.values.len()];
    for index in 0..graph.nodes.len() {
        for input in &mut graph.nodes[index].inputs {
            *input = facts[input.0].same_as.unwrap_or(*input);
        }
        let (node, known) = (&graph.nodes[index], Known { graph, facts: &facts, uses: &uses });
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
            let [_, epsilon] = either_order(terms).find(|&[mean, epsilon]| {
                let (epsilon, x_dims) = (&self.graph[epsilon].dims, &self.graph[x].dims);
                epsilon.numel() == 1
                    && epsilon.len() <= x_dims.len()
                    && self.is_mean_square(mean, x)
            })?;
            Some(Node { op: Op::RmsNorm, inputs: vec![x, epsilon], ..*node })
        })
    }

    /// Whether `mean` holds the mean square of each row of `x`, with the last dimension kept.
    fn is_mean_square(&self, mean: ValueId, x: ValueId) -> bool {
        let (rows, column) = (&self.graph[x].dims, &self.graph[mean].dims);
        let Some((&width, leading)) = rows.split_last() else { return false };
        let pool = Op::GlobalAveragePool { keep_dims: true };
        let Some([images]) = self.private(self.before_reshapes(mean), pool) else { return false };
        let squares = self.before_reshapes(images);
        column.split_last() == Some((&1, leading))
            && matches!(*self.graph[images].dims, [_, height, across, 1] if height * across == width)
            && (self.private(squares, Op::Unary(Unary::Square)) == Some([x])
                || self.private(squares, Op::Binary(Binary::Multiply)) == Some([x, x]))
    }

    /// The value of which `value` is only a reshaped form.
    fn before_reshapes(&self, mut value: ValueId) -> ValueId {
        while let Some(node) =
            self.producer(value).filter(|node| self.uses[value.0] == 1 && self.keeps_order(node))
        {
            value = node.inputs[0];
        }
        value
    }

    /// Whether the node leaves every element where it is.
    fn keeps_order(&self, node: &Node) -> bool {
        let dims = &self.graph[node.inputs[0]].dims;
        match node.op {
            Op::Reshape { .. } | Op::Copy => true,
            Op::Transpose { permutation } => {
                permutation.iter().filter(|&&axis| dims.get(axis) != Some(&1)).is_sorted()
            }
            _ => false,
        }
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
