//! Operators that work on each element alone.

use unladen_tensor::ScalarType;

use super::{Call, Types, broadcast, require, tensor};

pub(in crate::graph) fn same(call: &Call<'_>) -> Types {
    Ok(vec![call.tensor(0)?.clone().into()])
}

pub(in crate::graph) fn float(call: &Call<'_>) -> Types {
    require(call.tensor(0)?.dtype.is_float(), "the input must be floating-point")?;
    same(call)
}

pub(in crate::graph) fn predicate(call: &Call<'_>) -> Types {
    tensor(ScalarType::Bool, call.tensor(0)?.sizes.clone())
}

pub(in crate::graph) fn cast(call: &Call<'_>) -> Types {
    tensor(call.wanted_dtype()?, call.tensor(0)?.sizes.clone())
}

pub(in crate::graph) fn arithmetic(call: &Call<'_>) -> Types {
    let (a, b) = call.pair(0, 1)?;
    tensor(a.dtype, broadcast(&a.sizes, &b.sizes)?)
}

pub(in crate::graph) fn comparison(call: &Call<'_>) -> Types {
    let (a, b) = call.pair(0, 1)?;
    tensor(ScalarType::Bool, broadcast(&a.sizes, &b.sizes)?)
}

pub(in crate::graph) fn choice(call: &Call<'_>) -> Types {
    let (condition, (a, b)) = (call.tensor(0)?, call.pair(1, 2)?);
    require(condition.dtype == ScalarType::Bool, "the condition must be a bool tensor")?;
    tensor(a.dtype, broadcast(&condition.sizes, &broadcast(&a.sizes, &b.sizes)?)?)
}
