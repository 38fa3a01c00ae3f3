//! The headers that say where a flatbuffer ends and its bulk data begins.

use std::ops::Range;

use crate::{FileKind, FormatError};

/// What written segments are aligned to, counted from the start of the file.
pub const SEGMENT_ALIGNMENT: usize = 128;

/// A spliced header follows the flatbuffer's root offset and identifier.
const SPLICE_AT: usize = 8;

/// The room that is left behind either header for the record of a file's checksums. No offset
/// leads there, so other readers never see it.
pub const SEAL_RECORD: Range<usize> = 56..88;

/// How many bytes a header and that room add to a flatbuffer. As a multiple of 16, it keeps
/// everything behind it aligned.
const GAP: usize = SEAL_RECORD.end - SPLICE_AT;

/// Where the parts of a program lie.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProgramHeader {
    /// The flatbuffer runs from byte 0 to here, which is inside the file.
    pub flatbuffer_end: usize,
    /// What segment offsets count from. A program without segment data may have none.
    pub segment_base: Option<u64>,
}

impl ProgramHeader {
    const MAGIC: &[u8; 4] = b"eh00";
    /// Up to ExecuTorch 0.7 the header lacked the segments' total length.
    const SHORT_LEN: u32 = 24;
    const LEN: u32 = 32;

    /// Reads the header, and checks that `file` is a program and as long as the header says.
    pub fn parse(file: &[u8]) -> Result<Self, FormatError> {
        FileKind::Program.require(file)?;
        if &field(file, SPLICE_AT)? != Self::MAGIC {
            return Ok(Self { flatbuffer_end: file.len(), segment_base: None });
        }
        let len = header_len(file, Self::SHORT_LEN)?;
        let flatbuffer_end = u64_at(file, 16)?;
        let base = u64_at(file, 24)?;
        let segments_len = if len >= Self::LEN { u64_at(file, 32)? } else { 0 };
        require_segments(file, flatbuffer_end, base, segments_len)?;
        let flatbuffer_end = span(file, 0, flatbuffer_end)?.end;
        Ok(Self { flatbuffer_end, segment_base: (base != 0).then_some(base) })
    }

    /// Returns all of a program that comes before its `segments_len` bytes of segments.
    ///
    /// # Panics
    ///
    /// If `flatbuffer` is not a finished flatbuffer with an identifier.
    pub fn splice(flatbuffer: &[u8], segments_len: u64) -> Vec<u8> {
        let end = flatbuffer.len() + GAP;
        let base = end.next_multiple_of(SEGMENT_ALIGNMENT);
        let fields = [end as u64, base as u64, segments_len];
        let mut file = splice(flatbuffer, Self::MAGIC, Self::LEN, &fields);
        file.resize(base, 0);
        file
    }
}

/// Where the parts of a data file lie.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataHeader {
    /// The flatbuffer runs from byte 0 to here, which is inside the file.
    pub flatbuffer_end: usize,
    /// What segment offsets count from.
    pub segment_base: u64,
}

impl DataHeader {
    const MAGIC: &[u8; 4] = b"FH01";
    const LEN: u32 = 40;
    /// How many bytes the header adds to a flatbuffer.
    pub const PADDED_LEN: usize = GAP;

    /// Reads the header, and checks that `file` is a data file and as long as the header says.
    pub fn parse(file: &[u8]) -> Result<Self, FormatError> {
        FileKind::Data.require(file)?;
        let magic = field(file, SPLICE_AT)?;
        if &magic != Self::MAGIC {
            let magic = magic.escape_ascii();
            return Err(FormatError::Damaged(format!("the header starts with {magic}, not FH01")));
        }
        header_len(file, Self::LEN)?;
        let flatbuffer_end = u64_at(file, 16)?.saturating_add(u64_at(file, 24)?);
        let segment_base = u64_at(file, 32)?;
        require_segments(file, flatbuffer_end, segment_base, u64_at(file, 40)?)?;
        Ok(Self { flatbuffer_end: span(file, 0, flatbuffer_end)?.end, segment_base })
    }

    /// Returns the start of a data file. The caller pads it up to `segment_base`.
    ///
    /// # Panics
    ///
    /// If `flatbuffer` is not a finished flatbuffer with an identifier.
    pub fn splice(flatbuffer: &[u8], segment_base: u64, segments_len: u64) -> Vec<u8> {
        let fields = [Self::PADDED_LEN as u64, flatbuffer.len() as u64, segment_base, segments_len];
        splice(flatbuffer, Self::MAGIC, Self::LEN, &fields)
    }
}

/// Where the parts of an XNNPACK delegate's blob lie. Both ranges are inside the blob.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct XnnHeader {
    /// The graph.
    pub flatbuffer: Range<usize>,
    /// What the offsets in `Graph.constants` count from. `None` for a blob without a header,
    /// whose constants are `Graph.inline_constants`.
    pub constants: Option<Range<usize>>,
}

impl XnnHeader {
    const MAGIC: &[u8; 4] = b"XH00";
    const LEN: u16 = 30;
    const ALIGNMENT: usize = 16;

    /// Reads the header if there is one, and checks the graph's identifier.
    pub fn parse(blob: &[u8]) -> Result<Self, FormatError> {
        let header = if &field(blob, 4)? == Self::MAGIC {
            let u32_at = |at| field(blob, at).map(|bytes| u64::from(u32::from_le_bytes(bytes)));
            let constants = match u64_at(blob, 22)? {
                0 => 0..0,
                len => span(blob, u32_at(18)?, len)?,
            };
            Self { flatbuffer: span(blob, u32_at(10)?, u32_at(14)?)?, constants: Some(constants) }
        } else {
            Self { flatbuffer: 0..blob.len(), constants: None }
        };
        match &field(&blob[header.flatbuffer.clone()], 4)? {
            b"XN00" | b"XN01" => Ok(header),
            other => Err(FormatError::Damaged(format!(
                "the graph's identifier is {}, not XN00 or XN01",
                other.escape_ascii()
            ))),
        }
    }

    /// Returns a whole blob: the header, a finished graph and its inline constants.
    ///
    /// # Panics
    ///
    /// If `flatbuffer` is longer than a flatbuffer can be.
    pub fn assemble(flatbuffer: &[u8], constants: &[u8]) -> Vec<u8> {
        assert!(flatbuffer.len() <= flatbuffers::FLATBUFFERS_MAX_BUFFER_SIZE);
        let start = usize::from(Self::LEN).next_multiple_of(Self::ALIGNMENT);
        let constants_start = (start + flatbuffer.len()).next_multiple_of(Self::ALIGNMENT);
        let mut blob = vec![0; 4];
        blob.extend(Self::MAGIC);
        blob.extend(Self::LEN.to_le_bytes());
        for value in [start, flatbuffer.len(), constants_start] {
            blob.extend((value as u32).to_le_bytes());
        }
        blob.extend((constants.len() as u64).to_le_bytes());
        blob.resize(start, 0);
        blob.extend(flatbuffer);
        blob.resize(constants_start, 0);
        blob.extend(constants);
        blob
    }
}

/// The `len` bytes at `start`, if the file has them.
fn span(file: &[u8], start: u64, len: u64) -> Result<Range<usize>, FormatError> {
    let (needed, available) = (start.saturating_add(len), file.len() as u64);
    if needed > available {
        return Err(FormatError::Truncated { needed, available });
    }
    Ok(start as usize..needed as usize)
}

fn field<const N: usize>(file: &[u8], at: usize) -> Result<[u8; N], FormatError> {
    let mut bytes = [0; N];
    bytes.copy_from_slice(&file[span(file, at as u64, N as u64)?]);
    Ok(bytes)
}

fn u64_at(file: &[u8], at: usize) -> Result<u64, FormatError> {
    field(file, at).map(u64::from_le_bytes)
}

/// The length of a spliced header. Later versions may append fields, so only a least is enforced.
fn header_len(file: &[u8], least: u32) -> Result<u32, FormatError> {
    match u32::from_le_bytes(field(file, SPLICE_AT + 4)?) {
        len if len >= least => Ok(len),
        len => {
            Err(FormatError::Damaged(format!("the header has {len} bytes, not {least} or more")))
        }
    }
}

fn require_segments(file: &[u8], after: u64, base: u64, len: u64) -> Result<(), FormatError> {
    if len == 0 {
        return Ok(());
    }
    span(file, base, len)?;
    if base < after {
        let fault = format!("the segments start at byte {base}, before the tables end at {after}");
        return Err(FormatError::Damaged(fault));
    }
    Ok(())
}

/// Inserts a header into a flatbuffer. Only the root offset spans the gap, so only it changes.
fn splice(flatbuffer: &[u8], magic: &[u8; 4], len: u32, fields: &[u64]) -> Vec<u8> {
    let (start, tables) = flatbuffer.split_at(SPLICE_AT);
    let root = u32::from_le_bytes([start[0], start[1], start[2], start[3]]);
    // A program is then padded up to its segments, which must not copy it again.
    let mut file = Vec::with_capacity(flatbuffer.len() + GAP + SEGMENT_ALIGNMENT);
    file.extend((root + GAP as u32).to_le_bytes());
    file.extend(&start[4..]);
    file.extend(magic);
    file.extend(len.to_le_bytes());
    file.extend(fields.iter().flat_map(|field| field.to_le_bytes()));
    file.resize(SPLICE_AT + GAP, 0);
    file.extend(tables);
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_header_round_trips() {
        let mut file = ProgramHeader::splice(b"\x08\0\0\0ET12root", 5);
        assert_eq!((file[0], &file[88..92]), (88, &b"root"[..]));
        let cut = FormatError::Truncated { needed: 133, available: 128 };
        assert_eq!(ProgramHeader::parse(&file), Err(cut));
        file.extend(b"bytes");
        let header = ProgramHeader { flatbuffer_end: 92, segment_base: Some(128) };
        assert_eq!(ProgramHeader::parse(&file), Ok(header));
    }

    #[test]
    fn a_program_header_may_be_short_or_absent() {
        let mut file = ProgramHeader::splice(b"\x08\0\0\0ET12root", u64::MAX);
        file[12] = 24;
        assert_eq!(ProgramHeader::parse(&file).unwrap().segment_base, Some(128));
        file[12] = 23;
        assert!(matches!(ProgramHeader::parse(&file), Err(FormatError::Damaged(_))));
        let bare = ProgramHeader { flatbuffer_end: 12, segment_base: None };
        assert_eq!(ProgramHeader::parse(b"\x08\0\0\0ET12root"), Ok(bare));
    }

    #[test]
    fn a_data_header_round_trips() {
        let mut file = DataHeader::splice(b"\x08\0\0\0FT01root", 96, 2);
        assert_eq!((file[0], &file[88..]), (88, &b"root"[..]));
        file.resize(98, 0);
        let header = DataHeader { flatbuffer_end: 92, segment_base: 96 };
        assert_eq!(DataHeader::parse(&file), Ok(header));
        for len in 0..file.len() {
            assert!(DataHeader::parse(&file[..len]).is_err(), "{len} bytes");
        }
    }

    #[test]
    fn an_xnn_header_round_trips_or_is_absent() {
        let graph = b"\x08\0\0\0XN01root";
        let blob = XnnHeader::assemble(graph, b"abc");
        let header = XnnHeader { flatbuffer: 32..44, constants: Some(48..51) };
        assert_eq!(XnnHeader::parse(&blob), Ok(header));
        assert!(XnnHeader::parse(&blob[..50]).is_err());
        assert_eq!(XnnHeader::parse(graph), Ok(XnnHeader { flatbuffer: 0..12, constants: None }));
        assert!(XnnHeader::parse(b"\x08\0\0\0XN02root").is_err());
    }
}
