//! Copies of whole tensors. The output's own dtype and dim order say what to convert to.

use unladen_backend_api::{Parameters, Result};

use crate::lift;
use crate::support::Call;
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("dim_order_ops::_to_dim_order_copy.out", 3, duplicate).lifted_as_view(lift::copy),
    Row::out("dim_order_ops::_clone_dim_order.out", 3, duplicate).lifted_as_view(lift::copy),
    Row::out("aten::_to_copy.out", 3, duplicate).lifted_as_view(lift::copy),
    Row::out("aten::clone.out", 2, duplicate).lifted_as_view(lift::copy),
    Row::out("aten::alias_copy.out", 1, duplicate).lifted_as_view(lift::copy),
    Row::out("aten::detach_copy.out", 1, duplicate).lifted_as_view(lift::copy),
    Row::out("aten::lift_fresh_copy.out", 1, duplicate).lifted_as_view(lift::copy),
    Row::out("llama::fallback.out", 1, duplicate).lifted_as_view(lift::copy),
    Row::out("aten::copy.out", 3, fill_like),
    Row::out("aten::fill.Scalar_out", 2, fill_like),
    Row::out("aten::fill.Tensor_out", 2, fill_like),
    Row::out("aten::full_like.out", 3, fill_like).lifted_as_view(lift::full_like),
    Row::new("aten::copy_", Parameters::new().write(1).read(2), overwrite),
];

fn duplicate(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    call.copy(&input, call.result(input.shape())?)
}

/// Broadcasts the second argument to the shape of the first.
fn fill_like(call: &Call<'_>) -> Result<()> {
    call.copy(&call.operand(1)?, call.result(call.layout(0)?.shape())?)
}

fn overwrite(call: &Call<'_>) -> Result<()> {
    // State that was already updated in place is still copied onto itself at the end of a method.
    if call.is_same_tensor(0, 1) {
        return Ok(());
    }
    call.copy(&call.input(1)?, call.in_place(0)?.into())
}
