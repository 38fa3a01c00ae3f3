//! Builds the graph of one instruction.

use unladen_backend_api::internal::{Gain, Known, Lift, LiftCall};
use unladen_backend_api::{Access, InitContext};
use unladen_engine::graph::{
    ConstantId, Datatype, Dims, Node, Op, Role, Size, Sizes, Value, ValueId, stored_dims,
};
use unladen_engine::{Fragment, Weights};
use unladen_kernels::elementwise::Clamp;
use unladen_tensor::store::Argument;
use unladen_tensor::{Layout, Scalar, ScalarType};

use super::Lifting;
use crate::support::dims;

/// Its values have their logical shapes, whatever the dim order of the tensors behind them.
pub(crate) struct Lifter<'a, 'call> {
    call: &'a LiftCall<'call>,
    context: &'a InitContext<'a>,
    fragment: Fragment,
    operands: Vec<Argument>,
    gain: Gain,
    /// Whether every shape so far is the same in all calls.
    is_static: bool,
}

impl<'a, 'call> Lifter<'a, 'call> {
    pub(crate) fn lift(
        lifting: Lifting,
        gain: Gain,
        call: &'a LiftCall<'call>,
        context: &'a InitContext<'a>,
    ) -> Option<Lift> {
        // Most lifts are one node, and a method holds thousands of them at once.
        let mut fragment = Fragment::default();
        fragment.graph.nodes.reserve_exact(1);
        fragment.graph.values.reserve_exact(2);
        let mut lifter =
            Self { call, context, fragment, operands: Vec::new(), gain, is_static: true };
        lifting(&mut lifter)?;
        lifter.fragment.graph.nodes.shrink_to_fit();
        lifter.fragment.graph.values.shrink_to_fit();
        Some(Lift { body: Box::new(lifter.fragment), operands: lifter.operands, gain: lifter.gain })
    }

    /// The number of the value at `position` among the arguments.
    pub(super) fn argument(&self, position: usize) -> usize {
        self.call.arguments[position]
    }

    /// That of the last argument.
    pub(super) fn result(&self) -> usize {
        self.argument(self.call.arguments.len() - 1)
    }

    pub(super) fn describe(&self, value: usize) -> Known<'call> {
        (self.call.describe)(value)
    }

    pub(super) fn known(&self, position: usize) -> Known<'call> {
        self.describe(self.argument(position))
    }

    pub(super) fn is_static(&self) -> bool {
        self.is_static
    }

    pub(super) fn is_none(&self, position: usize) -> bool {
        matches!(self.known(position), Known::None)
    }

    pub(super) fn scalar(&self, position: usize) -> Option<Scalar> {
        match self.known(position) {
            Known::Scalar(number) => Some(number),
            _ => None,
        }
    }

    pub(crate) fn number(&self, position: usize) -> Option<f32> {
        Some(self.scalar(position)?.to_f64() as f32)
    }

    pub(super) fn flag(&self, position: usize) -> Option<bool> {
        Some(self.scalar(position)?.to_bool())
    }

    pub(crate) fn int(&self, position: usize) -> Option<i64> {
        fixed_int(self.known(position))
    }

    pub(super) fn list(&self, position: usize) -> Option<&'call [usize]> {
        match self.known(position) {
            Known::List(items) => Some(items),
            _ => None,
        }
    }

    pub(crate) fn ints(&self, position: usize) -> Option<Vec<i64>> {
        self.list(position)?.iter().map(|&item| fixed_int(self.describe(item))).collect()
    }

    /// The axis of `of` that the argument at `position` names.
    pub(super) fn axis(&self, position: usize, of: ValueId) -> Option<usize> {
        axis_among(self.int(position)?, self.dims(of).len())
    }

    /// An integer. One that a call computes is appended to the node's `inputs`.
    pub(super) fn size(&mut self, value: usize, inputs: &mut Vec<ValueId>) -> Option<Size> {
        let Known::Size = self.describe(value) else {
            return fixed_int(self.describe(value)).map(Size::Fixed);
        };
        self.is_static = false;
        let role = Role::Input(self.add_operand(value, Access::Read));
        inputs.push(self.add_value(Datatype::Size, [1].into(), role));
        Some(Size::Given)
    }

    /// A tensor of any type that the engine can move.
    pub(super) fn tensor(&mut self, position: usize) -> Option<ValueId> {
        self.read(self.argument(position))
    }

    /// The same by its number, as a list has it.
    pub(super) fn read(&mut self, value: usize) -> Option<ValueId> {
        let Known::Tensor { layout, is_dynamic, constant } = self.describe(value) else {
            return None;
        };
        let (datatype, stored) = as_stored(layout)?;
        self.is_static &= !is_dynamic;
        let role = match constant {
            Some(bytes) => self.add_weights(Weights::Mapped(bytes.clone())),
            None => Role::Input(self.add_operand(value, Access::Read)),
        };
        let id = self.add_value(datatype, stored, role);
        self.transposed(id, dim_order(layout).inverse())
    }

    /// A tensor of `f32`.
    pub(super) fn floats(&mut self, position: usize) -> Option<ValueId> {
        self.tensor(position).filter(|&id| self.datatype(id) == Datatype::F32)
    }

    /// A tensor of truth values.
    pub(super) fn flags(&mut self, position: usize) -> Option<ValueId> {
        self.tensor(position).filter(|&id| self.datatype(id) == Datatype::Bool)
    }

    /// A tensor of `f32`, or a number.
    pub(super) fn operand(&mut self, position: usize) -> Option<ValueId> {
        match self.number(position) {
            Some(number) => Some(self.literal(number)),
            None => self.floats(position),
        }
    }

    pub(super) fn literal(&mut self, number: f32) -> ValueId {
        let role = self.add_weights(Weights::Literal(number));
        self.add_value(Datatype::F32, Dims::default(), role)
    }

    /// A transposed copy of a row-major weight, if the budget has room for one.
    pub(super) fn derived(&mut self, position: usize, permutation: Dims) -> Option<ValueId> {
        let Known::Tensor { layout, constant: Some(bytes), .. } = self.known(position) else {
            return None;
        };
        let dims = stored_dims(layout).filter(|_| layout.dim_order().is_identity())?;
        let source = bytes.slice(0, layout.byte_len())?;
        let form = format!("engine.transposed/{dims:?}/{permutation:?}");
        let copy = Box::new(self.context.claim(&source, &form, source.len())?);
        // The claim stands even if the instruction has no neighbours.
        self.gain = Gain::Always;
        let weights =
            Weights::Transposed { copy, dims: Box::new(dims), permutation: Box::new(permutation) };
        let role = self.add_weights(weights);
        Some(self.add_value(Datatype::F32, dims.permuted(&permutation), role))
    }

    /// The elements of `id` in their order, under another shape. A weight stays one, so that a
    /// kernel may prepare it.
    pub(super) fn relabelled(&mut self, id: ValueId, dims: Dims) -> Option<ValueId> {
        match self.fragment.graph[id].role {
            role @ Role::Constant(_) => Some(self.add_value(self.datatype(id), dims, role)),
            _ => self.apply(Op::View(Sizes::fixed(&dims)), &[id]),
        }
    }

    /// The largest shape of a value.
    pub(super) fn dims(&self, id: ValueId) -> Dims {
        self.fragment.graph[id].dims
    }

    pub(super) fn is_weight(&self, id: ValueId) -> bool {
        matches!(self.fragment.graph[id].role, Role::Constant(_))
    }

    pub(super) fn datatype(&self, id: ValueId) -> Datatype {
        self.fragment.graph[id].datatype
    }

    /// Adds a node whose result has the type of its first input.
    pub(super) fn apply(&mut self, op: Op, inputs: &[ValueId]) -> Option<ValueId> {
        let dims = self.infer(op, inputs).filter(Dims::suits_a_graph)?;
        let output = self.add_value(self.datatype(inputs[0]), dims, Role::Internal);
        self.fragment.graph.nodes.push(Node::new(op, inputs.to_vec(), output));
        Some(output)
    }

    pub(super) fn transposed(&mut self, id: ValueId, permutation: Dims) -> Option<ValueId> {
        if permutation.is_sorted() {
            Some(id)
        } else {
            self.apply(Op::Transpose { permutation }, &[id])
        }
    }

    /// Adds the node that computes the last argument, which has the type of its first input.
    pub(super) fn finish(&mut self, op: Op, inputs: &[ValueId]) -> Option<()> {
        self.write(self.result(), self.datatype(inputs[0]), op, inputs)
    }

    /// The same for a node that limits its input.
    pub(super) fn finish_clamp(&mut self, input: ValueId, clamp: Clamp) -> Option<()> {
        let position = self.fragment.graph.nodes.len();
        self.finish(Op::Clamp, &[input])?;
        self.fragment.graph.nodes[position].clamp = clamp;
        Some(())
    }

    /// Adds the node that computes the tensor with the number `value`, which must be of `datatype`.
    pub(super) fn write(
        &mut self,
        value: usize,
        datatype: Datatype,
        op: Op,
        inputs: &[ValueId],
    ) -> Option<()> {
        let Known::Tensor { layout, .. } = self.describe(value) else { return None };
        as_stored(layout).filter(|&(declared, _)| declared == datatype)?;
        let dims = Dims::new(layout.shape())?;
        let ranks = inputs.iter().map(|&input| self.dims(input).len());
        if op.rank(ranks) != dims.len() || self.is_static && self.infer(op, inputs)? != dims {
            return None;
        }
        let logical = self.add_value(datatype, dims, Role::Internal);
        self.fragment.graph.nodes.push(Node::new(op, inputs.to_vec(), logical));
        let stored = self.transposed(logical, dim_order(layout))?;
        self.fragment.graph.values[stored.0].role =
            Role::Output(self.add_operand(value, Access::Write));
        Some(())
    }

    /// The type of the last argument.
    pub(super) fn result_datatype(&self) -> Option<Datatype> {
        let Known::Tensor { layout, .. } = self.describe(self.result()) else { return None };
        Some(as_stored(layout)?.0)
    }

    fn infer(&self, op: Op, inputs: &[ValueId]) -> Option<Dims> {
        let shapes: Vec<_> = inputs.iter().map(|&input| self.dims(input)).collect();
        op.infer(&shapes).ok()
    }

    fn add_operand(&mut self, value: usize, access: Access) -> usize {
        self.operands.push(Argument { value, access });
        self.operands.len() - 1
    }

    fn add_weights(&mut self, weights: Weights) -> Role {
        self.fragment.weights.push(weights);
        Role::Constant(ConstantId(self.fragment.weights.len() - 1))
    }

    fn add_value(&mut self, datatype: Datatype, dims: Dims, role: Role) -> ValueId {
        self.fragment.graph.add_value(Value { datatype, dims, role, quantization: None })
    }
}

/// A dimension among `rank`, which may be counted from the end.
pub(super) fn axis_among(dim: i64, rank: usize) -> Option<usize> {
    dims::wrap(dim, rank).ok().filter(|&axis| axis < rank)
}

fn fixed_int(known: Known<'_>) -> Option<i64> {
    match known {
        Known::Scalar(Scalar::Int(number)) => Some(number),
        _ => None,
    }
}

/// PyTorch has rules of its own for empty tensors, which the operators keep.
fn as_stored(layout: &Layout) -> Option<(Datatype, Dims)> {
    let datatype = match layout.dtype() {
        ScalarType::F32 => Datatype::F32,
        ScalarType::F16 => Datatype::F16,
        ScalarType::BF16 => Datatype::Bf16,
        ScalarType::Bool => Datatype::Bool,
        _ => return None,
    };
    Some((datatype, stored_dims(layout).filter(|_| layout.numel() > 0)?))
}

fn dim_order(layout: &Layout) -> Dims {
    Dims::from_fn(layout.rank(), |axis| layout.dim_order()[axis].into())
}
