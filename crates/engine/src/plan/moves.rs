//! Plans the nodes that only rearrange elements, of whatever size.

use half::{bf16, f16};
use unladen_backend_api::{Error, Result};

use super::builder::Builder;
use super::{Action, View};
use crate::graph::{Datatype, Dims, Node, Op, Quantization, slice_bound};

impl Builder<'_> {
    /// The result of a move.
    pub(super) fn movement(&mut self, node: &Node, dims: Dims) -> Result<View> {
        let input = self.view(node.inputs[0]);
        Ok(match node.op {
            Op::Copy | Op::EmptySlot => input,
            Op::Transpose { permutation } => input.transposed(&permutation),
            Op::Slice { offsets, .. } => input.sliced(&offsets, dims),
            Op::Narrow { axis, start, step, .. } => {
                let start = slice_bound(start, input.dims[axis]);
                input.stepped(axis, start, dims[axis], step)
            }
            Op::Reshape { .. } | Op::View(_) | Op::Squeeze { .. } | Op::Unsqueeze { .. } => {
                self.reshape(input, dims)
            }
            Op::Adapt { .. } => {
                let mut view = self.reshape(input, dims);
                if !view.datatype.is_computed_as_f32() {
                    view.datatype = self.compiled.graph[node.output].datatype;
                }
                view
            }
            Op::Expand(_) | Op::ExpandLike => input.expanded(dims),
            Op::Pad { before, value, .. } => self.pad(node, &before, value, dims),
            Op::Concat { axis } => self.concat(node, axis, dims),
            _ => return Err(Error::unsupported("it is no move, and has no kernel")),
        })
    }

    fn reshape(&mut self, input: View, dims: Dims) -> View {
        match input.reshaped(dims) {
            Some(view) => view,
            None => View { dims, strides: dims.dense_strides(), ..self.copy(input) },
        }
    }

    /// What the node's inputs are joined in: as declared, unless one is still unrounded.
    fn common_datatype(&self, node: &Node) -> Datatype {
        let is_wide = node.inputs.iter().any(|&id| self.view(id).datatype == Datatype::F32);
        if is_wide { Datatype::F32 } else { self.compiled.graph[node.output].datatype }
    }

    fn pad(&mut self, node: &Node, before: &Dims, padding: f32, dims: Dims) -> View {
        let datatype = self.common_datatype(node);
        let input = self.cast(self.view(node.inputs[0]), datatype);
        let output = self.intermediate(datatype, dims);
        let quantization = self.compiled.graph[node.output].quantization.as_ref();
        let fill = Action::Fill(encode(padding, datatype, quantization));
        // Each axis in turn fills two slabs of what the earlier ones left.
        let mut inside = output;
        for axis in 0..dims.len() {
            let end = before[axis] + input.dims[axis];
            self.emit(fill, &[], span(inside, axis, 0, before[axis]));
            self.emit(fill, &[], span(inside, axis, end, dims[axis] - end));
            inside = span(inside, axis, before[axis], input.dims[axis]);
        }
        self.emit(Action::Copy, &[input], inside);
        output
    }

    fn concat(&mut self, node: &Node, axis: usize, dims: Dims) -> View {
        let datatype = self.common_datatype(node);
        let output = self.intermediate(datatype, dims);
        let mut start = 0;
        for &id in &node.inputs {
            let input = self.cast(self.view(id), datatype);
            self.emit(Action::Copy, &[input], span(output, axis, start, input.dims[axis]));
            start += input.dims[axis];
        }
        output
    }
}

/// The part of `view` that is `len` long from `start` on along one axis.
fn span(view: View, axis: usize, start: usize, len: usize) -> View {
    view.stepped(axis, start, len, 1)
}

/// One element that stands for `real`, in the first bytes of the result.
fn encode(real: f32, datatype: Datatype, quantization: Option<&Quantization>) -> [u8; 4] {
    let integer = match quantization {
        Some(&Quantization::PerTensor { scale, zero_point }) => {
            (real / scale).round_ties_even() + zero_point as f32
        }
        _ => real,
    };
    let widened = |[first, second]: [u8; 2]| [first, second, 0, 0];
    match datatype {
        Datatype::F32 => real.to_ne_bytes(),
        Datatype::F16 => widened(f16::from_f32(real).to_ne_bytes()),
        Datatype::Bf16 => widened(bf16::from_f32(real).to_ne_bytes()),
        Datatype::Qint8 => [(integer as i8).cast_unsigned(); 4],
        Datatype::Quint8 => [integer as u8; 4],
        _ => (integer as i32).to_ne_bytes(),
    }
}
