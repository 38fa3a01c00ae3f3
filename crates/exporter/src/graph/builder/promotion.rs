//! PyTorch's rules for the element type of a result.

use unladen_tensor::ScalarType;

use super::Builder;
use crate::graph::error::Result;
use crate::graph::{Arg, Op, Type};

fn category(dtype: ScalarType) -> u8 {
    match dtype {
        ScalarType::Bool => 0,
        _ if dtype.is_float() => 2,
        _ => 1,
    }
}

fn promote(a: ScalarType, b: ScalarType) -> ScalarType {
    let rank = |dtype: ScalarType| (category(dtype), dtype.size());
    match rank(a).cmp(&rank(b)) {
        std::cmp::Ordering::Greater => a,
        std::cmp::Ordering::Less => b,
        _ if a == b => a,
        // Two types of one size, neither of which holds the other.
        _ if a.is_float() => ScalarType::F32,
        _ if a.size() == 1 => ScalarType::I16,
        _ => ScalarType::I64,
    }
}

impl Builder {
    /// The element type in which PyTorch combines `operands`. A tensor of rank 0 counts only if
    /// it is of a higher kind (bool, integer, float) than those with dimensions, and a number only
    /// if it is of a higher kind than all tensors.
    pub(crate) fn result_type(&self, op: &Op, operands: &[Arg]) -> Result<ScalarType> {
        let mut tiers = [None; 3];
        for operand in operands {
            let (tier, dtype) = match self.graph().arg_type(operand) {
                Some(Type::Tensor(tensor)) => (usize::from(tensor.rank() == 0), tensor.dtype),
                Some(Type::Int(_)) => (2, ScalarType::I64),
                Some(Type::Float) => (2, ScalarType::F32),
                Some(Type::Bool) => (2, ScalarType::Bool),
                None => {
                    let problem = "each operand must be a tensor or a number".into();
                    return Err(self.graph().refusal(op, operands, problem));
                }
            };
            tiers[tier] = Some(tiers[tier].map_or(dtype, |other| promote(other, dtype)));
        }
        let winner = tiers
            .into_iter()
            .flatten()
            .reduce(|a, b| if category(b) > category(a) { b } else { a });
        Ok(winner.unwrap_or(ScalarType::F32))
    }
}
