//! Operators whose result is a scalar.

use unladen_tensor::ScalarType;

use super::{Call, Checked, Types, require};
use crate::graph::size::SymbolSource;
use crate::graph::{Op, Size, Type};

fn operands(call: &Call<'_>) -> Checked<Vec<Type>> {
    let scalar = |position| {
        call.read(position, "a scalar", |arg| {
            call.graph.arg_type(arg).filter(|ty| ty.as_tensor().is_none())
        })
    };
    (0..call.args.len()).map(scalar).collect()
}

fn any_integer(call: &Call<'_>) -> Type {
    Type::Int(Size::symbol(SymbolSource::Integer(call.result), i64::MIN, i64::MAX))
}

pub(in crate::graph) fn size(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    Ok(vec![Type::Int(input.sizes[call.dim(1, input)?].clone())])
}

pub(in crate::graph) fn item(call: &Call<'_>) -> Types {
    let input = call.tensor(0)?;
    require(!input.numel().differs_from(&1.into()), "the tensor must have one element")?;
    Ok(vec![match input.dtype {
        ScalarType::Bool => Type::Bool,
        dtype if dtype.is_float() => Type::Float,
        _ => any_integer(call),
    }])
}

pub(in crate::graph) fn arithmetic(call: &Call<'_>) -> Types {
    let [Type::Int(a), Type::Int(b)] = &operands(call)?[..] else { return Ok(vec![Type::Float]) };
    Ok(vec![Type::Int(match call.op {
        Op::ScalarAdd => a + b,
        Op::ScalarSub => a - b,
        Op::ScalarMul => a * b,
        Op::ScalarMin => a.at_most(b),
        Op::ScalarMax => a.at_least(b),
        _ => a.floor_div(b),
    })])
}

pub(in crate::graph) fn float(call: &Call<'_>) -> Types {
    operands(call).map(|_| vec![Type::Float])
}

pub(in crate::graph) fn rounding(call: &Call<'_>) -> Types {
    operands(call).map(|_| vec![any_integer(call)])
}

pub(in crate::graph) fn comparison(call: &Call<'_>) -> Types {
    operands(call).map(|_| vec![Type::Bool])
}
