//! Reads a blob's constants and values, and verifies the graph.

use flatbuffers::Vector;
use unladen_backend_api::{Error, Result};
use unladen_kernels::elementwise::Clamp;
use unladen_schema::{FormatError, XnnHeader};
use unladen_tensor::{Bytes, Limit, Limits};

use super::read_node::NodeReader;
use super::{DATATYPES, flag, wire};
use crate::graph::{
    Constant, ConstantId, Datatype, Dims, Graph, MAX_RANK, Node, Op, Quantization, Role, Scales,
    Value, ValueId,
};

/// Returns a verified graph. Inline constants stay in `blob`, unread.
pub(crate) fn read(blob: &Bytes, limits: &Limits) -> Result<Graph> {
    let header = XnnHeader::parse(blob).map_err(Error::malformed)?;
    let flatbuffer = &blob[header.flatbuffer.clone()];
    let root = unladen_schema::verify::<wire::Graph>(flatbuffer, limits.tables);
    let root = root.map_err(|error| match error {
        FormatError::TooManyTables => limits.exceeded(Limit::Tables, "tables").into(),
        error => Error::malformed(error),
    })?;
    let (values, nodes) = (root.values().unwrap_or_default(), root.nodes().unwrap_or_default());
    let mut graph = Graph {
        values: Vec::with_capacity(values.len()),
        nodes: Vec::with_capacity(nodes.len()),
        constants: Vec::new(),
    };
    read_constants(blob, &header, root, &mut graph)?;

    let mut ids = Vec::with_capacity(values.len());
    for (index, value) in values.iter().enumerate() {
        let id = read_value(value, &mut graph);
        ids.push(id.map_err(|error| error.within(format_args!("value {index}")))?);
    }
    ids.sort_unstable_by_key(|&(id, _)| id);
    if let Some(pair) = ids.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(Error::malformed(format!("two values have the id {}", pair[0].0)));
    }

    for (index, node) in nodes.iter().enumerate() {
        let place =
            |error: Error| error.within(format_args!("node {index} ({:?})", node.kind_type()));
        let node = NodeReader::new(node, &ids).read().map_err(place)?;
        mark_indices(&node, &mut graph);
        graph.nodes.push(node);
    }
    graph.check()?;
    Ok(graph)
}

/// The length of a blob's tables. A blob with a damaged header is refused before they are read.
pub(crate) fn tables_len(blob: &Bytes) -> usize {
    XnnHeader::parse(blob).map_or(0, |header| header.flatbuffer.len())
}

/// Entry 0 of either table is a dummy.
fn read_constants(
    blob: &Bytes,
    header: &XnnHeader,
    root: wire::Graph<'_>,
    graph: &mut Graph,
) -> Result<()> {
    let Some(range) = &header.constants else {
        for entry in root.inline_constants().unwrap_or_default().iter().skip(1) {
            let data = entry.data().map_or(&blob[..0], |data| data.bytes());
            let offset = data.as_ptr().addr() - blob.as_ptr().addr();
            graph
                .add_constant(Constant::Inline(blob.slice(offset, data.len()).unwrap_or_default()));
        }
        return Ok(());
    };
    for (index, entry) in root.constants().unwrap_or_default().iter().enumerate().skip(1) {
        let [offset, len] =
            [entry.offset(), entry.size()].map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        graph.add_constant(match entry.key() {
            Some(key) => Constant::Named { key: key.to_owned(), len },
            None => {
                let data = blob.slice(range.start, range.len());
                Constant::Inline(data.and_then(|data| data.slice(offset, len)).ok_or_else(|| {
                    Error::malformed(format!(
                        "constant {index} needs {len} bytes at offset {offset}, but there are {}",
                        range.len()
                    ))
                })?)
            }
        });
    }
    Ok(())
}

fn constant_id(index: u32, graph: &Graph) -> Result<Option<ConstantId>> {
    match (index as usize, graph.constants.len()) {
        (index, count) if index <= count => Ok(index.checked_sub(1).map(ConstantId)),
        (index, count) => Err(Error::malformed(format!("it names constant {index} of {count}"))),
    }
}

/// Adds a value, and returns the id by which nodes name it and what they then mean.
fn read_value(value: wire::Value<'_>, graph: &mut Graph) -> Result<(u32, ValueId)> {
    let quantized = value.kind_as_quantized_tensor();
    let tensor = value.kind_as_tensor().or_else(|| quantized?.tensor());
    let tensor = tensor.ok_or_else(|| Error::malformed("it is not a tensor"))?;
    let datatype = DATATYPES.iter().find(|pair| pair.0 == tensor.datatype()).ok_or_else(|| {
        Error::unsupported(format!("the datatype {:?} is not supported", tensor.datatype()))
    })?;
    let position = tensor.external_id() as usize;
    let role = match (tensor.flags(), constant_id(tensor.constant(), graph)?) {
        (0, None) => Role::Internal,
        (0, Some(constant)) => Role::Constant(constant),
        (flag::INPUT, None) => Role::Input(position),
        (flag::OUTPUT, None) => Role::Output(position),
        (flags, _) => return Err(Error::malformed(format!("it cannot have the flags {flags:#x}"))),
    };
    let dims = read_dims(tensor.dims(), Some(tensor.rank()))?;
    let quantization = quantized.map(|value| read_quantization(value, graph)).transpose()?;
    let id = graph.add_value(Value { datatype: datatype.1, dims, role, quantization });
    match tensor.dynamic_datatype() {
        wire::Datatype::Invalid => Ok((tensor.id(), id)),
        wire::Datatype::Qint8 => Ok((tensor.id(), quantize_per_token(id, graph))),
        other => Err(Error::unsupported(format!("inputs cannot be quantized to {other:?}"))),
    }
}

/// Old exports mark an input for dynamic quantization, where newer ones have a node.
fn quantize_per_token(input: ValueId, graph: &mut Graph) -> ValueId {
    let output = graph.add_value(Value {
        datatype: Datatype::Qdint8,
        dims: graph[input].dims,
        role: Role::Internal,
        quantization: Some(Quantization::PerToken { token_dims: 1 }),
    });
    let inputs = vec![input];
    graph.nodes.push(Node { op: Op::Convert, inputs, output, clamp: Clamp::NONE, debug_handle: 0 });
    output
}

fn read_quantization(value: wire::QuantizedTensor<'_>, graph: &Graph) -> Result<Quantization> {
    let size = |size: i32| {
        usize::try_from(size)
            .map_err(|_| Error::malformed(format!("a quantization size is {size}")))
    };
    let scales = |inline: Option<Vector<'_, f32>>, constant, count: u32| -> Result<Scales> {
        Ok(match constant_id(constant, graph)? {
            Some(constant) => Scales::Stored { constant, count: count as usize },
            None => Scales::Inline(inline.unwrap_or_default().iter().collect()),
        })
    };
    Ok(if let Some(table) = value.quantization_as_per_tensor() {
        Quantization::PerTensor { scale: table.scale(), zero_point: table.zero_point() }
    } else if let Some(table) = value.quantization_as_per_channel() {
        let scales = scales(table.scales(), table.scale_constant(), table.scale_count())?;
        Quantization::PerChannel { axis: size(table.channel_dim())?, scales }
    } else if let Some(table) = value.quantization_as_per_group() {
        let scales = scales(table.scales(), table.scale_constant(), table.scale_count())?;
        let (axis, group_size) = (size(table.channel_dim())?, size(table.group_size())?);
        Quantization::PerGroup { axis, group_size, scales }
    } else if let Some(table) = value.quantization_as_per_token() {
        Quantization::PerToken { token_dims: size(table.token_dims())? }
    } else {
        return Err(Error::malformed("it has no known kind of quantization"));
    })
}

/// Reads a list with one number for each dimension, whose length the file may state again.
pub(super) fn read_dims(list: Option<Vector<'_, u32>>, rank: Option<u32>) -> Result<Dims> {
    let list = list.unwrap_or_default();
    let len = list.len();
    match rank {
        Some(rank) if rank as usize != len => {
            Err(Error::malformed(format!("the rank is {rank}, but {len} sizes are listed")))
        }
        _ if len > MAX_RANK => {
            Err(Error::malformed(format!("the rank is {len}, but the most is {MAX_RANK}")))
        }
        _ => Ok(Dims::from_fn(len, |axis| list.get(axis) as usize)),
    }
}

/// Exporters declare the indices of an argmax, and what is moved from them, as `f32`.
fn mark_indices(node: &Node, graph: &mut Graph) {
    let indices = match node.op {
        Op::ArgMaxPool { indices, .. } => indices,
        op if op.moves() && graph[node.inputs[0]].datatype == Datatype::Int32 => node.output,
        _ => return,
    };
    if graph[indices].datatype == Datatype::F32 {
        graph.values[indices.0].datatype = Datatype::Int32;
    }
}
