//! Gives a blob a new table of constants.
//!
//! Nodes and values are copied as bytes and never written anew, so whatever another runtime made of
//! them it still makes of them, fields that we do not know included.

use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, Vector, WIPOffset};
use unladen_backend_api::{Error, Result};
use unladen_schema::XnnHeader;

use super::wire;
use crate::graph::Constant;

const CONSTANT_ALIGNMENT: usize = 16;
/// The largest alignment that anything in a flatbuffer asks for.
const TABLE_ALIGNMENT: usize = 16;

/// `blob`, with `constants` in place of its own.
pub(crate) fn rekey(blob: &[u8], constants: &[Constant]) -> Result<Vec<u8>> {
    let old = &blob[XnnHeader::parse(blob).map_err(Error::malformed)?.flatbuffer];
    let root = unladen_schema::verify::<wire::Graph>(old, usize::MAX).map_err(Error::malformed)?;
    // A vector starts with its length, four bytes before its items.
    let start_of = |items: &[u8]| items.as_ptr().addr() - old.as_ptr().addr() - 4;
    let nodes = root.nodes().map(|nodes| start_of(nodes.bytes()));
    let values = root.values().map(|values| start_of(values.bytes()));

    // Flatbuffers are built from the back, so all that a vector refers to lies behind it.
    let first = nodes.into_iter().chain(values).min().unwrap_or(old.len());
    let end = old.len().next_multiple_of(TABLE_ALIGNMENT);
    let mut kept = old[first..].to_vec();
    kept.resize(end - first, 0);
    let mut builder = FlatBufferBuilder::new();
    builder.create_vector(&kept);

    let mut inline = Vec::new();
    let mut copy =
        |ids: Option<Vector<'_, u32>>| Some(builder.create_vector_from_iter(ids?.iter()));
    let args = wire::GraphArgs {
        input_ids: copy(root.input_ids()),
        output_ids: copy(root.output_ids()),
        version: root.version().map(|version| builder.create_string(version)),
        // The builder counts offsets from the end.
        nodes: nodes.map(|start| WIPOffset::new((end - start) as u32)),
        values: values.map(|start| WIPOffset::new((end - start) as u32)),
        external_count: root.external_count(),
        constants: Some(constant_table(&mut builder, constants, &mut inline)),
        ..Default::default()
    };
    let root = wire::Graph::create(&mut builder, &args);
    wire::finish_graph_buffer(&mut builder, root);
    Ok(XnnHeader::assemble(builder.finished_data(), &inline))
}

/// Writes a graph's table of constants, and appends the bytes of those that have no key to `inline`.
pub(super) fn constant_table<'a>(
    builder: &mut FlatBufferBuilder<'a>,
    constants: &[Constant],
    inline: &mut Vec<u8>,
) -> WIPOffset<Vector<'a, ForwardsUOffset<wire::Constant<'a>>>> {
    let mut entries = vec![wire::Constant::create(builder, &Default::default())];
    for constant in constants {
        let (offset, key) = match constant {
            Constant::Named { key, .. } => (u64::MAX, Some(builder.create_string(key))),
            Constant::Inline(bytes) => {
                let offset = inline.len();
                inline.extend_from_slice(bytes);
                inline.resize(inline.len().next_multiple_of(CONSTANT_ALIGNMENT), 0);
                (offset as u64, None)
            }
        };
        let args = wire::ConstantArgs { offset, size: constant.len() as u64, key };
        entries.push(wire::Constant::create(builder, &args));
    }
    builder.create_vector(&entries)
}
