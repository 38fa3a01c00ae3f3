//! Finds the bytes of a graph's constants, without reading them.

use unladen_backend_api::{Error, ErrorKind, InitContext, Result};
use unladen_data_map::Entry;
use unladen_engine::Weights;
use unladen_tensor::Layout;

use crate::graph::{Constant, Graph, Quantization, Role, Scales, Value};

/// What the graph reads from one constant.
#[derive(Clone, Copy)]
struct Demand<'a> {
    /// The first value that names it. Later ones are views of that.
    value: Option<&'a Value>,
    alignment: usize,
}

/// The bytes of each constant, aligned for what they hold.
pub(crate) fn resolve(graph: &Graph, context: &InitContext<'_>) -> Result<Vec<Weights>> {
    let mut demands = vec![Demand { value: None, alignment: 1 }; graph.constants.len()];
    for value in &graph.values {
        if let Role::Constant(id) = value.role {
            let demand = &mut demands[id.0];
            demand.value.get_or_insert(value);
            demand.alignment = demand.alignment.max(value.datatype.storage().size());
        }
        let (scales, size) = match &value.quantization {
            Some(Quantization::PerChannel { scales, .. }) => (scales, size_of::<f32>()),
            Some(Quantization::PerGroup { scales, .. }) => (scales, size_of::<u16>()),
            _ => continue,
        };
        if let Scales::Stored { constant, .. } = scales {
            demands[constant.0].alignment = demands[constant.0].alignment.max(size);
        }
    }
    let resolve = |(constant, demand): (&Constant, Demand<'_>)| match constant {
        Constant::Inline(bytes) => Ok(Weights::Mapped(bytes.aligned(demand.alignment)?)),
        Constant::Named { key, len } => {
            let entry = context.require(key)?;
            if let Some(value) = demand.value {
                check_layout(key, value, &entry)?;
            }
            Ok(Weights::Mapped(entry.require_len(key, *len)?.aligned(demand.alignment)?))
        }
    };
    graph.constants.iter().zip(demands).map(resolve).collect()
}

fn check_layout(key: &str, value: &Value, entry: &Entry) -> Result<()> {
    let Some(found) = entry.layout().filter(|found| !fits(value, found)) else { return Ok(()) };
    let (key, source, dtype) = (key.escape_debug(), entry.source(), value.datatype.storage());
    let message =
        format!("`{key}` in {source} is {found}, but the program needs {dtype}{:?}", value.dims);
    Err(Error::new(ErrorKind::DataMismatch, message))
}

/// Dimensions of size one do not count: a 1x1 filter has the same bytes in either channel order.
fn fits(value: &Value, layout: &Layout) -> bool {
    if value.datatype.is_packed() {
        return layout.dtype().size() == 1;
    }
    let is_long = |size: &&usize| **size != 1;
    layout.dtype() == value.datatype.storage()
        && layout.stored_shape().iter().filter(is_long).eq(value.dims.iter().filter(is_long))
}
