//! The streaming `.ptd` writer.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;
use unladen_schema::{DataHeader, SEGMENT_ALIGNMENT};
use unladen_tensor::Layout;

use super::WriteError;
use super::hashing::{Hashed, HashingSink, HexDigest};
use super::index::{self, Record};
use super::outputs::Outputs;
use crate::checksum::{Checkpoint, Sealer};
use crate::origin::Origin;
use crate::{Manifest, ManifestEntry, NamedDataMap};

const ALIGNMENT: u64 = SEGMENT_ALIGNMENT as u64;

/// Writes every entry of `map` as the `.ptd` at `path`, with `metadata` in its manifest.
///
/// The file is renamed into place once it is whole, so it may replace one that is mapped.
///
/// # Errors
/// Fails if the file cannot be written, if an entry is damaged, or if the format cannot hold one.
/// Nothing changes then.
pub fn write_ptd(
    path: impl AsRef<Path>,
    map: &dyn NamedDataMap,
    metadata: &BTreeMap<String, String>,
) -> Result<(), WriteError> {
    let (entries, mut outputs) = (map.entries(), Outputs::default());
    let keys = entries.iter().map(|(key, entry)| (key.len(), entry.layout().copied()));
    let mut writer = PtdWriter::new(outputs.create(path)?, keys)?;
    for (key, entry) in entries {
        let segment = writer.append_bytes(entry.bytes())?;
        // The new checksums would vouch for any damage.
        let intact = entry.verify_hashed(Some(key), segment.sha256());
        intact.map_err(|error| WriteError::entry(key, error))?;
        writer.insert(key, &segment, entry.layout().copied(), [key])?;
    }
    writer.set_origin(map.origin().cloned().unwrap_or_default());
    writer.finish(metadata.clone())?;
    outputs.commit()
}

/// Where a [`PtdWriter`] writes: something that can take back bytes which turn out to be a repeat.
pub trait Destination: Write + Seek {
    /// Drops everything past `len`.
    fn truncate(&mut self, len: u64) -> io::Result<()>;
}

impl Destination for File {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }
}

impl Destination for Cursor<Vec<u8>> {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.get_mut().truncate(len.try_into().unwrap_or(usize::MAX));
        Ok(())
    }
}

/// Bytes that a [`PtdWriter`] has stored, for its keys to point at.
#[derive(Clone, Debug)]
pub struct Segment {
    sha256: HexDigest,
    len: u64,
}

impl Segment {
    /// The SHA-256 of the bytes, in lowercase hexadecimal.
    pub fn sha256(&self) -> &str {
        self.sha256.as_str()
    }
}

/// Writes a `.ptd` in one pass, holding no weight in memory.
///
/// Bytes are [appended](Self::append) first and [given keys](Self::insert) afterwards, so a key
/// can be their hash. Equal bytes are stored once, and equal calls give an equal file.
///
/// ```
/// use std::io::Cursor;
/// use unladen_data_map::write::PtdWriter;
/// use unladen_data_map::{NamedDataMap, PtdMap, Source};
///
/// let mut writer = PtdWriter::new(Cursor::new(Vec::new()), [(64, None)])?;
/// let segment = writer.append_bytes(b"weights")?;
/// writer.insert(segment.sha256(), &segment, None, ["fc.weight"])?;
/// let file = writer.finish(Default::default())?.into_inner();
///
/// let map = PtdMap::open(Source::memory(file))?;
/// assert_eq!(map.require(segment.sha256())?.bytes()[..], *b"weights");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct PtdWriter<W: Destination> {
    file: BufWriter<W>,
    base: u64,
    /// Counted from `base`.
    segments: Vec<Range<u64>>,
    by_hash: IndexMap<HexDigest, u32>,
    records: IndexMap<String, Record>,
    manifest: Manifest,
    sealer: Sealer,
    /// The end of the last segment.
    sealed: Checkpoint,
}

impl<W: Destination> PtdWriter<W> {
    /// Starts a file, leaving room for its index. For each key that may be inserted, `keys` has the
    /// greatest length that it can have, and its layout.
    pub fn new(
        file: W,
        keys: impl IntoIterator<Item = (usize, Option<Layout>)>,
    ) -> Result<Self, WriteError> {
        let manifest = (Manifest::KEY_PREFIX.len() + 64, None);
        let bounds = keys.into_iter().chain([manifest]);
        let (count, entries) = bounds.fold((0, 0), |(count, bytes), (len, layout)| {
            (count + 1, bytes + index::entry_bound(len, layout.as_ref()))
        });
        let base = ((index::FIXED_BOUND + entries) as u64).next_multiple_of(ALIGNMENT);
        let mut file = BufWriter::new(file);
        file.rewind()?;
        pad(&mut file, base)?;
        Ok(Self {
            file,
            base,
            segments: Vec::new(),
            by_hash: IndexMap::with_capacity(count),
            records: IndexMap::with_capacity(count),
            manifest: Manifest::default(),
            sealer: Sealer::default(),
            sealed: Checkpoint::default(),
        })
    }

    /// Stores whatever `write` writes, unless the file has those bytes already.
    pub fn append<E: From<io::Error>>(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<Segment, E> {
        let start = self.seek_next_segment()?;
        let mut sink = HashingSink::new(self.body());
        write(&mut sink)?;
        let (sha256, len) = sink.finish();
        Ok(self.keep(start, Segment { sha256, len }))
    }

    /// Stores bytes whose hash is known, unless the file has them already.
    #[doc(hidden)]
    pub fn append_hashed(&mut self, hashed: &Hashed) -> Result<Segment, WriteError> {
        let segment = Segment { sha256: hashed.digest(), len: hashed.bytes().len() as u64 };
        if self.by_hash.contains_key(&segment.sha256) {
            return Ok(segment);
        }
        let start = self.seek_next_segment()?;
        self.body().write_all(hashed.bytes())?;
        Ok(self.keep(start, segment))
    }

    /// Stores `bytes`, unless the file has them already.
    pub fn append_bytes(&mut self, bytes: &[u8]) -> Result<Segment, WriteError> {
        Ok(self.append(|sink| sink.write_all(bytes))?)
    }

    /// Points `key` at `segment`. `names` are the parameters that the bytes came from.
    ///
    /// Inserting a key again with the same bytes and layout only adds to its names.
    pub fn insert(
        &mut self,
        key: &str,
        segment: &Segment,
        layout: Option<Layout>,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), WriteError> {
        if key.starts_with(Manifest::KEY_PREFIX) {
            return Err(WriteError::entry(key, "such keys are kept for the file's manifest"));
        }
        self.record(key, segment, layout)?;
        let entry = self.manifest.entries.entry(key.into());
        let entry = entry.or_insert_with(|| ManifestEntry {
            sha256: segment.sha256().into(),
            names: Vec::new(),
        });
        entry.names.extend(names.into_iter().map(Into::into));
        entry.names.sort();
        entry.names.dedup();
        Ok(())
    }

    /// Has the manifest say what the file belongs to.
    #[doc(hidden)]
    pub fn set_origin(&mut self, origin: Origin) {
        self.manifest.origin = origin;
    }

    /// Writes the manifest, with the caller's `metadata` in it, and then the index and the
    /// checksums.
    pub fn finish(mut self, metadata: BTreeMap<String, String>) -> Result<W, WriteError> {
        let mut manifest = std::mem::take(&mut self.manifest);
        manifest.metadata = metadata;
        for (key, entry) in &mut manifest.entries {
            if entry.names == [key.as_str()] {
                entry.names.clear();
            }
        }
        let json = serde_json::to_vec(&manifest).map_err(io::Error::from)?;
        let segment = self.append_bytes(&json)?;
        self.record(&format!("{}{}", Manifest::KEY_PREFIX, segment.sha256()), &segment, None)?;

        let (base, segments_len) = (self.base, self.segments_len());
        let index = index::build(&self.segments, &self.records);
        let mut head = DataHeader::splice(&index, base, segments_len);
        if head.len() as u64 > base {
            return Err(WriteError::IndexOverflow { needed: head.len(), reserved: base });
        }
        head.resize(base as usize, 0);
        self.sealer.rewind(&self.sealed);
        let sums = self.sealer.finish(&mut head);

        let mut file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.truncate(base + segments_len)?;
        file.seek(SeekFrom::Start(base + segments_len))?;
        file.write_all(&sums)?;
        file.rewind()?;
        file.write_all(&head)?;
        Ok(file)
    }

    /// Going back overwrites what a repeat or a failed call left behind.
    fn seek_next_segment(&mut self) -> io::Result<u64> {
        let end = self.segments_len();
        let start = end.next_multiple_of(ALIGNMENT);
        self.file.seek(SeekFrom::Start(self.base + end))?;
        self.sealer.rewind(&self.sealed);
        pad(&mut self.body(), start - end).map(|()| start)
    }

    fn body(&mut self) -> Body<'_, BufWriter<W>> {
        Body { file: &mut self.file, sealer: &mut self.sealer }
    }

    /// Makes a segment of the bytes just written at `start`, unless they are a repeat.
    fn keep(&mut self, start: u64, segment: Segment) -> Segment {
        self.by_hash.entry(segment.sha256).or_insert_with(|| {
            self.segments.push(start..start + segment.len);
            self.sealed = self.sealer.checkpoint();
            self.segments.len() as u32 - 1
        });
        segment
    }

    fn record(
        &mut self,
        key: &str,
        segment: &Segment,
        layout: Option<Layout>,
    ) -> Result<(), WriteError> {
        if let Some(layout) = layout {
            if layout.byte_len() as u64 != segment.len {
                let reason = format!("{layout} does not take {} bytes", segment.len);
                return Err(WriteError::entry(key, reason));
            }
            if layout.shape().iter().any(|&size| i32::try_from(size).is_err()) {
                return Err(WriteError::entry(key, format!("{layout} has a size past 32 bits")));
            }
        }
        let &segment = (self.by_hash.get(&segment.sha256))
            .ok_or_else(|| WriteError::entry(key, "its bytes were appended to another file"))?;
        let earlier = self.records.entry(key.into()).or_insert(Record { segment, layout });
        if *earlier != (Record { segment, layout }) {
            return Err(WriteError::entry(
                key,
                "the file has that key already, for other contents",
            ));
        }
        Ok(())
    }

    fn segments_len(&self) -> u64 {
        self.segments.last().map_or(0, |last| last.end)
    }
}

impl<W: Destination> fmt::Debug for PtdWriter<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PtdWriter").field("keys", &self.records.len()).finish_non_exhaustive()
    }
}

/// The part of a file that holds its segments.
struct Body<'a, W> {
    file: &'a mut W,
    sealer: &'a mut Sealer,
}

impl<W: Write> Write for Body<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.sealer.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn pad(file: &mut impl Write, len: u64) -> io::Result<()> {
    io::copy(&mut io::repeat(0).take(len), file).map(drop)
}
