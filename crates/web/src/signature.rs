//! Describes a method as the type `Signature` of `js/index.d.ts`.

use serde_json::{Value, json};
use unladen::{Port, PortKind, Signature};

pub(crate) fn to_json(signature: &Signature) -> Value {
    json!({
        "inputs": Vec::from_iter(signature.inputs().iter().map(port_to_json)),
        "outputs": Vec::from_iter(signature.outputs().iter().map(port_to_json)),
        "conditions": Vec::from_iter(signature.conditions()),
    })
}

/// Each output's name, or its position if no name leads to it.
pub(crate) fn output_keys(signature: &Signature) -> impl Iterator<Item = String> {
    signature.outputs().iter().enumerate().map(|(position, port)| match &port.name {
        Some(name) if signature.output_position(name) == Some(position) => name.clone(),
        _ => position.to_string(),
    })
}

fn port_to_json(port: &Port) -> Value {
    let (dtype, shape) = match &port.kind {
        PortKind::Tensor(layout) => (Some(layout.dtype()), json!(layout.shape()[..])),
        PortKind::Bounded(layout) => {
            let sizes = layout.shape().iter().enumerate();
            (Some(layout.dtype()), sizes.map(|(dim, &bound)| size(port, dim, bound)).collect())
        }
        PortKind::Number(dtype) => (Some(*dtype), Value::Null),
        _ => (None, Value::Null),
    };
    json!({ "name": port.name, "dtype": dtype.map(|dtype| dtype.name()), "shape": shape })
}

/// The one size that a dimension may have, or its range.
fn size(port: &Port, dim: usize, bound: usize) -> Value {
    let range = port.ranges.get(dim).cloned().unwrap_or(0..=bound as i64);
    let (min, max) = (*range.start(), (*range.end()).min(bound as i64));
    if min == max { json!(min) } else { json!({ "min": min, "max": max }) }
}
