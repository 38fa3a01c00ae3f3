//! Keeps images channels-last from one convolution to the next.
//!
//! Programs have their images channels-first, so a transpose follows each convolution, and another
//! precedes the next. The first moves past the nodes between them, until the two meet and cancel.
//! The convolutions are then neighbours, which the patterns need.

use std::collections::BTreeMap;

use unladen_kernels::elementwise::Binary;

use crate::graph::{Datatype, Dims, Graph, Node, Op, Role, Value, ValueId};

/// A value that is a transpose of an image.
#[derive(Clone, Copy)]
struct Transposed {
    image: ValueId,
    permutation: Dims,
}

#[derive(Default)]
struct Sinker {
    /// The results of convolutions and pools, and what is computed from them in the same layout.
    is_image: Vec<bool>,
    transposed: BTreeMap<ValueId, Transposed>,
}

pub(super) fn sink(graph: &mut Graph) {
    // Between a single convolution and its neighbours there is nothing to cancel.
    if graph.nodes.iter().filter(|node| matches!(node.op, Op::Convolution(_))).count() < 2 {
        return;
    }
    let mut sinker = Sinker { is_image: vec![false; graph.values.len()], ..Sinker::default() };
    let room = Vec::with_capacity(2 * graph.nodes.len());
    for node in std::mem::replace(&mut graph.nodes, room) {
        if graph[node.output].datatype == Datatype::F32 && !graph.is_quantized(&node) {
            sinker.visit(graph, node);
        } else {
            graph.nodes.push(node);
        }
    }
}

impl Sinker {
    fn visit(&mut self, graph: &mut Graph, mut node: Node) {
        match node.op {
            Op::Convolution(_) | Op::MaxPool(_) | Op::AveragePool(_) => {
                self.is_image[node.output.0] = true;
            }
            Op::Transpose { permutation } => self.compose(&mut node, permutation),
            _ => match self.in_image_layout(graph, &node) {
                Some((inner, permutation)) => node = self.swap(graph, inner, permutation),
                None => {
                    let are_images = node.inputs.iter().all(|input| self.is_image[input.0]);
                    self.is_image[node.output.0] = are_images;
                }
            },
        }
        graph.nodes.push(node);
    }

    /// Makes one transpose of two.
    fn compose(&mut self, node: &mut Node, mut permutation: Dims) {
        if let Some(first) = self.transposed.get(&node.inputs[0])
            && first.permutation.len() == permutation.len()
        {
            permutation = first.permutation.permuted(&permutation);
            node.inputs[0] = first.image;
            if permutation.is_sorted() {
                node.op = Op::Copy;
                self.is_image[node.output.0] = true;
                return;
            }
            node.op = Op::Transpose { permutation };
        }
        let image = node.inputs[0];
        if self.is_image[image.0] {
            self.transposed.insert(node.output, Transposed { image, permutation });
        }
    }

    /// `node` as it would work on the images behind its inputs, if all are transposed alike.
    fn in_image_layout(&self, graph: &Graph, node: &Node) -> Option<(Node, Dims)> {
        let first = node.inputs.iter().find_map(|input| self.transposed.get(input))?;
        let permutation = first.permutation;
        let rank = permutation.len();
        let op = match node.op {
            _ if graph[node.output].dims.len() != rank => return None,
            Op::Binary(Binary::Prelu) => return None,
            Op::Unary(_) | Op::Binary(_) | Op::Clamp | Op::Copy => node.op,
            Op::Concat { axis } => Op::Concat { axis: *permutation.get(axis)? },
            Op::Pad { before, after, value } if before.len() == rank => {
                let inverse = permutation.inverse();
                Op::Pad {
                    before: before.permuted(&inverse),
                    after: after.permuted(&inverse),
                    value,
                }
            }
            _ => return None,
        };
        let mut inputs = Vec::new();
        for &input in &node.inputs {
            let value = &graph[input];
            let is_number = matches!(value.role, Role::Constant(_)) && value.dims.is_empty();
            inputs.push(match self.transposed.get(&input) {
                Some(other) if other.permutation == permutation => other.image,
                None if is_number => input,
                _ => return None,
            });
        }
        Some((Node { op, inputs, ..*node }, permutation))
    }

    /// Adds `inner`, and gives the transpose that makes the old result of its new one.
    fn swap(&mut self, graph: &mut Graph, inner: Node, permutation: Dims) -> Node {
        let output = inner.output;
        let dims = graph[output].dims.permuted(&permutation.inverse());
        let image = graph.add_value(Value::internal(Datatype::F32, dims));
        self.is_image.push(true);
        self.transposed.insert(output, Transposed { image, permutation });
        let transpose = Node::new(Op::Transpose { permutation }, vec![image], output);
        let transpose = Node { debug_handle: inner.debug_handle, ..transpose };
        graph.nodes.push(Node { output: image, ..inner });
        transpose
    }
}
