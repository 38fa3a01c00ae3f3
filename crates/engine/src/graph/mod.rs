//! A graph as owned values. Blobs are read into one and written from one, and operators are lifted
//! into one.
//!
//! Shapes and axes are in memory order, and images are NHWC.

mod bottleneck;
mod check;
mod dims;
mod node;
mod shape;
mod sizes;
mod value;

use std::ops::Index;

pub use bottleneck::Bottleneck;
pub use check::MAX_ARGUMENTS;
pub use dims::{Dims, MAX_RANK, stored_dims};
pub use node::{Convolution, ConvolutionKind, MAX_INPUTS, Node, Op, Window};
pub use sizes::{Size, Sizes, slice_bound};
pub use value::{Constant, ConstantId, Datatype, Quantization, Role, Scales, Value, ValueId};

/// Nodes in the order in which they run, with their values and constants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub constants: Vec<Constant>,
}

impl Graph {
    pub fn add_value(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }

    pub fn add_constant(&mut self, constant: Constant) -> ConstantId {
        self.constants.push(constant);
        ConstantId(self.constants.len() - 1)
    }

    /// How often each value is read, where being an output counts as once.
    pub fn count_uses(&self) -> Vec<usize> {
        let is_output = |value: &Value| matches!(value.role, Role::Output(_));
        let mut uses: Vec<usize> =
            self.values.iter().map(|value| is_output(value).into()).collect();
        for input in self.nodes.iter().flat_map(|node| &node.inputs) {
            uses[input.0] += 1;
        }
        uses
    }

    /// Whether any of the node's values is quantized.
    pub fn is_quantized(&self, node: &Node) -> bool {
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
