//! Lays out a program's bulk data.

use std::hash::{Hash, Hasher};
use std::io::{self, Read, Write};

use flatbuffers::FlatBufferBuilder;
use indexmap::{IndexMap, IndexSet};
use unladen_schema::{SEGMENT_ALIGNMENT, program as wire};

/// The least that ExecuTorch needs of a constant.
const SMALL_ALIGNMENT: usize = 16;
const CACHE_LINE: usize = 64;

/// The segments: that of the constants, that of the initial values, then one for each blob.
#[derive(Default)]
pub(super) struct Storage<'a> {
    constants: Pack<'a>,
    initial_values: Pack<'a>,
    blobs: Pack<'a>,
    /// The segments after the first two: a pack, and an offset and a length in it.
    segments: IndexSet<(usize, u64, u64)>,
}

impl<'a> Storage<'a> {
    /// The `data_index` of a tensor with these bytes. Index 0 means no data.
    pub(super) fn tensor(&mut self, bytes: &'a [u8], mutable: bool) -> u32 {
        let pack = if mutable { &mut self.initial_values } else { &mut self.constants };
        1 + pack.add(bytes, if bytes.len() < CACHE_LINE { SMALL_ALIGNMENT } else { CACHE_LINE })
    }

    /// The number of a segment that holds exactly these bytes.
    pub(super) fn segment(&mut self, bytes: &'a [u8]) -> u32 {
        // A weight that a tensor and a backend share lies among the constants for both.
        let shared = self.constants.offsets.get(&Contents(bytes)).copied();
        let (pack, offset) = match shared.filter(|_| bytes.len() >= CACHE_LINE) {
            Some(offset) => (0, offset),
            None => {
                let position = self.blobs.add(bytes, SEGMENT_ALIGNMENT);
                (2, self.blobs.offsets[position as usize])
            }
        };
        2 + self.segments.insert_full((pack, offset, bytes.len() as u64)).0 as u32
    }

    /// The length of all segments, with the padding between them.
    pub(super) fn len(&self) -> u64 {
        self.starts()[2] + self.blobs.len
    }

    /// The fields of the root table that say where everything is.
    pub(super) fn describe<'b>(
        &self,
        builder: &mut FlatBufferBuilder<'b>,
    ) -> wire::ProgramArgs<'b> {
        let starts @ [constants, initial_values, _] = self.starts();
        let packed = [(constants, self.constants.len), (initial_values, self.initial_values.len)];
        let whole = self.segments.iter().map(|&(pack, offset, len)| (starts[pack] + offset, len));
        let segments = Vec::from_iter(packed.into_iter().chain(whole).map(|(offset, size)| {
            wire::Segment::create(builder, &wire::SegmentArgs { offset, size })
        }));
        let mut table = |segment, pack: &Pack<'_>| {
            let offsets = [0].into_iter().chain(pack.offsets.values().copied());
            let offsets: Vec<_> = offsets.map(wire::Ulong::new).collect();
            let offsets = Some(builder.create_vector(&offsets));
            wire::PackedSegment::create(builder, &wire::PackedSegmentArgs { segment, offsets })
        };
        let (constants, initial_values) =
            (table(0, &self.constants), table(1, &self.initial_values));
        wire::ProgramArgs {
            constants: Some(constants),
            initial_values: Some(builder.create_vector(&[initial_values])),
            segments: Some(builder.create_vector(&segments)),
            ..Default::default()
        }
    }

    pub(super) fn write(&self, sink: &mut impl Write) -> io::Result<()> {
        let mut written = 0;
        let packs = [&self.constants, &self.initial_values, &self.blobs];
        for (pack, start) in packs.into_iter().zip(self.starts()) {
            for (offset, bytes) in pack.items() {
                io::copy(&mut io::repeat(0).take(start + offset - written), sink)?;
                sink.write_all(bytes)?;
                written = start + offset + bytes.len() as u64;
            }
        }
        io::copy(&mut io::repeat(0).take(self.len() - written), sink).map(drop)
    }

    fn starts(&self) -> [u64; 3] {
        let padded = |pack: &Pack<'_>| pack.len.next_multiple_of(SEGMENT_ALIGNMENT as u64);
        [0, padded(&self.constants), padded(&self.constants) + padded(&self.initial_values)]
    }
}

/// Distinct byte strings, one after another.
#[derive(Default)]
struct Pack<'a> {
    offsets: IndexMap<Contents<'a>, u64>,
    len: u64,
}

impl<'a> Pack<'a> {
    /// The position of `bytes` among the items.
    fn add(&mut self, bytes: &'a [u8], alignment: usize) -> u32 {
        let entry = self.offsets.entry(Contents(bytes));
        let position = entry.index();
        entry.or_insert_with(|| {
            let offset = self.len.next_multiple_of(alignment as u64);
            self.len = offset + bytes.len() as u64;
            offset
        });
        position as u32
    }

    fn items(&self) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.offsets.iter().map(|(contents, &offset)| (offset, contents.0))
    }
}

/// Hashes only the ends of its bytes, so that a large weight is read whole only if it may be a repeat.
#[derive(PartialEq, Eq)]
struct Contents<'a>(&'a [u8]);

impl Hash for Contents<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (len, end) = (self.0.len(), self.0.len().min(1024));
        (len, &self.0[..end], &self.0[len - end..]).hash(state);
    }
}
