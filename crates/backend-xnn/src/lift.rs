//! Presents a blob's graph to the engine as part of a region.

use unladen_backend_api::internal::{Gain, Known, Lift, LiftCall};
use unladen_engine::graph::stored_dims;
use unladen_engine::{Fragment, Weights};
use unladen_tensor::store::Argument;
use unladen_tensor::{Access, Bytes, ScalarType};

use crate::graph::{ConstantId, Datatype, Role, Value};

/// Exporters pass most constants other than filters as arguments. Here they become the graph's own,
/// so that a call has fewer arguments to check and a plan can look at them.
pub(crate) fn lift(mut fragment: Fragment, call: &LiftCall<'_>) -> Lift {
    let Fragment { graph, weights } = &mut fragment;
    let read = |&value| Argument { value, access: Access::Read };
    let mut operands: Vec<_> = call.arguments.iter().map(read).collect();
    for value in &mut graph.values {
        if let Role::Output(position) = value.role
            && let Some(operand) = operands.get_mut(position)
        {
            operand.access = Access::Write;
        } else if let Role::Input(position) = value.role
            && let Some(bytes) = constant(value, position, call)
        {
            value.role = Role::Constant(ConstantId(weights.len()));
            weights.push(Weights::Mapped(bytes.clone()));
        }
    }
    Lift { body: Box::new(fragment), operands, gain: Gain::Always }
}

/// The bytes of the argument at `position`, if they are floats of the shape of `value` in every call.
fn constant<'a>(value: &Value, position: usize, call: &LiftCall<'a>) -> Option<&'a Bytes> {
    let known = (call.describe)(*call.arguments.get(position)?);
    let Known::Tensor { layout, is_dynamic: false, constant } = known else { return None };
    let dims = stored_dims(layout)?;
    // A graph has dimensions of size one where a program has a scalar.
    let dims = if dims.is_empty() { dims.with_rank(value.dims.len()) } else { dims };
    let fits = (layout.dtype(), value.datatype) == (ScalarType::F32, Datatype::F32);
    constant.filter(|_| fits && dims == value.dims)
}
