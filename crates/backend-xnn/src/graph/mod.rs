//! An XNNPACK graph as owned values: what a blob is read into, and written from.
//!
//! Shapes and axes are in memory order, and images are NHWC.

mod bottleneck;
mod check;
mod dims;
mod node;
mod shape;
mod value;

use std::ops::Index;

pub(crate) use bottleneck::Bottleneck;
#[cfg(feature = "export")]
pub(crate) use check::MAX_ARGUMENTS;
pub(crate) use dims::{Dims, MAX_RANK};
pub(crate) use node::{Convolution, ConvolutionKind, Node, Op, Window};
pub(crate) use value::{
    Constant, ConstantId, Datatype, Quantization, Role, Scales, Value, ValueId,
};

/// Nodes in the order in which they run, with their values and constants.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Graph {
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) constants: Vec<Constant>,
}

impl Graph {
    pub(crate) fn add_value(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }

    pub(crate) fn add_constant(&mut self, constant: Constant) -> ConstantId {
        self.constants.push(constant);
        ConstantId(self.constants.len() - 1)
    }

    /// How often each value is read, where being an output counts as once.
    pub(crate) fn count_uses(&self) -> Vec<usize> {
        let is_output = |value: &Value| matches!(value.role, Role::Output(_));
        let mut uses: Vec<usize> =
            self.values.iter().map(|value| is_output(value).into()).collect();
        self.nodes.iter().flat_map(|node| &node.inputs).for_each(|input| uses[input.0] += 1);
        uses
    }

    /// Whether any of the node's values is quantized.
    pub(crate) fn is_quantized(&self, node: &Node) -> bool {
        node.inputs.iter().chain([&node.output]).any(|&id| self[id].datatype.is_quantized())
    }
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl Index<ConstantId> for Graph {
    type Output = Constant;

    fn index(&self, id: ConstantId) -> &Constant {
        &self.constants[id.0]
    }
}
