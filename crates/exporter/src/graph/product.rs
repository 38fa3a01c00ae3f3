//! One view of the operators that multiply by a matrix.

use super::{Arg, Graph, Node, Op, Value};

/// `input · weightᵀ + bias`
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub(crate) input: Value,
    pub(crate) weight: Value,
    /// Whether the weight is `[inputs, outputs]` instead.
    pub(crate) transposed: bool,
    pub(crate) bias: Option<Value>,
}

impl Graph {
    /// What `node` multiplies, if it is a linear layer in any spelling.
    pub(crate) fn product(&self, node: &Node) -> Option<Product> {
        let is_one = |arg: &Arg| arg.as_float() == Some(1.0);
        let (input, weight, bias) = match (&node.op, &node.args[..]) {
            (Op::Linear, [input, weight, bias]) => (input, weight, bias.as_value()),
            (Op::Mm | Op::MatMul, [input, weight]) => (input, weight, None),
            (Op::Addmm, [bias, input, weight, beta, alpha]) if is_one(beta) && is_one(alpha) => {
                (input, weight, bias.as_value())
            }
            _ => return None,
        };
        let weight = weight.as_value()?;
        let transposed = node.op != Op::Linear;
        let sizes = &self.tensor(weight).filter(|ty| ty.rank() == 2)?.sizes;
        let outputs = &sizes[usize::from(transposed)];
        if let Some(bias) = bias
            && self.tensor(bias)?.sizes != [outputs.clone()]
        {
            return None;
        }
        Some(Product { input: input.as_value()?, weight, transposed, bias })
    }
}
