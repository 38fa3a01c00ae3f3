//! Every place in a program where bulk data can lie.

use unladen_schema::program as wire;
use unladen_tensor::Bytes;

use super::{Result, index, try_map};
use crate::Fault;

pub(super) struct Storage<'a> {
    file: &'a Bytes,
    root: wire::Program<'a>,
    segments: Vec<Bytes>,
}

impl<'a> Storage<'a> {
    /// Checks that each segment is inside the file, since older headers do not record their total.
    pub(super) fn new(file: &'a Bytes, root: wire::Program<'a>, base: Option<u64>) -> Result<Self> {
        let segments = try_map(root.segments(), |number, segment| match (segment.size(), base) {
            (0, _) => Ok(Bytes::default()),
            (size, Some(base)) => {
                let start = base.saturating_add(segment.offset());
                slice(file, start, size).ok_or(Fault::Truncated {
                    needed: start.saturating_add(size),
                    available: file.len() as u64,
                })
            }
            (size, None) => Err(Fault::Damaged(format!(
                "segment {number} has {size} bytes, but no header says where segments start"
            ))),
        })?;
        Ok(Self { file, root, segments })
    }

    pub(super) fn segment(&self, number: u32) -> Result<&Bytes> {
        Ok(&self.segments[index("segment", number, self.segments.len())?])
    }

    pub(super) fn constant(&self, number: u32, len: usize) -> Result<Bytes> {
        let lists_offsets = |packed: &wire::PackedSegment<'_>| {
            packed.offsets().is_some_and(|offsets| !offsets.is_empty())
        };
        match self.root.constants().filter(lists_offsets) {
            Some(packed) => self.packed(packed, number, len),
            None => {
                let buffers = self.root.inline_constants().unwrap_or_default();
                let buffer = buffers.get(index("constant", number, buffers.len())?);
                tensor_bytes(&self.inline(buffer), 0, len)
            }
        }
    }

    /// Like ExecuTorch, takes the first table of initial values whichever a tensor names.
    pub(super) fn initial_value(&self, number: u32, len: usize) -> Result<Bytes> {
        let tables = self.root.initial_values().unwrap_or_default();
        self.packed(tables.get(index("table of initial values", 0, tables.len())?), number, len)
    }

    pub(super) fn blob(&self, reference: wire::BlobReference<'_>) -> Result<Bytes> {
        match reference.home() {
            wire::BlobHome::Segment => self.segment(reference.index()).cloned(),
            wire::BlobHome::Inline => {
                let blobs = self.root.inline_blobs().unwrap_or_default();
                Ok(self.inline(blobs.get(index("blob", reference.index(), blobs.len())?)))
            }
            other => Err(Fault::Unsupported(format!("a blob is in a place of kind {}", other.0))),
        }
    }

    fn packed(&self, packed: wire::PackedSegment<'_>, number: u32, len: usize) -> Result<Bytes> {
        let offsets = packed.offsets().unwrap_or_default();
        let offset = offsets.get(index("constant", number, offsets.len())?);
        tensor_bytes(self.segment(packed.segment())?, offset.value(), len)
    }

    fn inline(&self, table: wire::InlineBytes<'_>) -> Bytes {
        let handle = table.data().and_then(|data| {
            self.file.slice(data.bytes().as_ptr().addr() - self.file.as_ptr().addr(), data.len())
        });
        handle.unwrap_or_default()
    }
}

fn slice(bytes: &Bytes, offset: u64, len: u64) -> Option<Bytes> {
    bytes.slice(offset.try_into().ok()?, len.try_into().ok()?)
}

fn tensor_bytes(segment: &Bytes, offset: u64, len: usize) -> Result<Bytes> {
    slice(segment, offset, len as u64).ok_or_else(|| {
        Fault::Damaged(format!(
            "the tensor takes {len} bytes at offset {offset}, but its segment has only {}",
            segment.len()
        ))
    })
}
