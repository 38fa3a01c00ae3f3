//! The flatbuffer at the start of a `.ptd`, and how large it can get.

use std::ops::Range;

use flatbuffers::FlatBufferBuilder;
use indexmap::IndexMap;
use unladen_schema::{DataHeader, FORMAT_VERSION, data};
use unladen_tensor::Layout;

/// The header, the root table, both vectors' lengths, and each vtable that can occur.
pub(super) const FIXED_BOUND: usize = DataHeader::PADDED_LEN + 192;

#[derive(PartialEq)]
pub(super) struct Record {
    pub(super) segment: u32,
    pub(super) layout: Option<Layout>,
}

/// The most that an entry and its segment add to the index, padding included.
pub(super) fn entry_bound(key_len: usize, layout: Option<&Layout>) -> usize {
    const SEGMENT_AND_ENTRY: usize = 64;
    const LAYOUT: usize = 32;
    SEGMENT_AND_ENTRY + key_len + layout.map_or(0, |layout| LAYOUT + 5 * layout.rank())
}

/// Every size of every layout must fit an `i32`.
pub(super) fn build(segments: &[Range<u64>], records: &IndexMap<String, Record>) -> Vec<u8> {
    let builder = &mut FlatBufferBuilder::new();
    let segments = Vec::from_iter(segments.iter().map(|range| {
        let args = data::SegmentArgs { offset: range.start, size: range.end - range.start };
        data::Segment::create(builder, &args)
    }));
    let entries = Vec::from_iter(records.iter().map(|(key, record)| {
        let layout = record.layout.map(|layout| {
            let sizes = layout.shape().iter().map(|&size| size as i32);
            let args = data::LayoutArgs {
                scalar_type: layout.dtype().code(),
                sizes: Some(builder.create_vector_from_iter(sizes)),
                dim_order: Some(builder.create_vector(&layout.dim_order()[..])),
            };
            data::Layout::create(builder, &args)
        });
        let key = Some(builder.create_string(key));
        data::Entry::create(builder, &data::EntryArgs { key, segment: record.segment, layout })
    }));
    let args = data::DataFileArgs {
        version: FORMAT_VERSION,
        segments: Some(builder.create_vector(&segments)),
        entries: Some(builder.create_vector(&entries)),
    };
    let root = data::DataFile::create(builder, &args);
    data::finish_data_file_buffer(builder, root);
    builder.finished_data().to_vec()
}
