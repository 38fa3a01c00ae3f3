//! Evaluates nodes one element at a time.

use unladen_kernels::elementwise::{Binary, Unary};

use crate::graph::{Dims, Graph, Node, Op};

/// The result of `node`, given the contents of each value before it.
pub(super) fn evaluate(graph: &Graph, node: &Node, contents: &[Vec<f32>]) -> Vec<f32> {
    let dims = graph[node.output].dims;
    let shape = |input: usize| graph[node.inputs[input]].dims;
    // Broadcasts, so that it serves every kind of node.
    let read = |input: usize, index: &[usize]| {
        let shape = shape(input);
        let axes = shape.iter().zip(&index[index.len() - shape.len()..]);
        contents[node.inputs[input].0][axes.fold(0, |flat, (len, at)| flat * len + at % len)]
    };
    let replaced = |mut index: Dims, from_end: usize, at: usize| {
        let axis = index.len() - from_end;
        index[axis] = at;
        index
    };
    let element = |flat: usize| {
        let (rank, strides) = (dims.len(), dims.dense_strides());
        let mut index = Dims::from_fn(rank, |axis| flat / strides[axis] % dims[axis]);
        match node.op {
            Op::Copy | Op::Clamp | Op::Reshape { .. } => contents[node.inputs[0].0][flat],
            Op::Unary(Unary::Negate) => -read(0, &index),
            Op::Unary(Unary::Sigmoid) => 1.0 / (1.0 + (-read(0, &index)).exp()),
            Op::Binary(Binary::Add) => read(0, &index) + read(1, &index),
            Op::Binary(Binary::Subtract) => read(0, &index) - read(1, &index),
            Op::Binary(Binary::Multiply) => read(0, &index) * read(1, &index),
            Op::Softmax => {
                let power = |k| (read(0, &replaced(index, 1, k)) - read(0, &index)).exp();
                1.0 / (0..dims.width()).map(power).sum::<f32>()
            }
            Op::Transpose { permutation } => {
                let source =
                    |axis| index[permutation.iter().position(|&from| from == axis).unwrap()];
                read(0, &Dims::from_fn(rank, source))
            }
            Op::Slice { offsets, .. } => {
                read(0, &Dims::from_fn(rank, |axis| index[axis] + offsets[axis]))
            }
            Op::Pad { before, value, .. } => {
                let source = Dims::from_fn(rank, |axis| index[axis].wrapping_sub(before[axis]));
                let inside = (0..rank).all(|axis| source[axis] < shape(0)[axis]);
                if inside { read(0, &source) } else { value }
            }
            Op::Concat { axis } => {
                let mut input = 0;
                while index[axis] >= shape(input)[axis] {
                    index[axis] -= shape(input)[axis];
                    input += 1;
                }
                read(input, &index)
            }
            Op::FullyConnected { transposed: false } => (0..shape(0).width())
                .map(|k| read(0, &replaced(index, 1, k)) * read(1, &[index.width(), k]))
                .sum(),
            Op::BatchMatMul { transposed: true } => (0..shape(0).width())
                .map(|k| {
                    let left = replaced(index, 1, k);
                    read(0, &left) * read(1, &replaced(left, 2, index.width()))
                })
                .sum(),
            other => panic!("{other:?} has no plain form"),
        }
    };
    (0..dims.numel()).map(|flat| element(flat).clamp(node.clamp.min, node.clamp.max)).collect()
}
