//! Writing a patch.

use std::io::{self, Write};
use std::ops::Range;

use miniz_oxide::DataFormat;
use miniz_oxide::deflate::core::{
    CompressionStrategy, CompressorOxide, TDEFLFlush, compress_to_output,
};

use crate::format::{ADD, BLOCK_LEN, COPY, Header, INSERT, WIDTHS};
use crate::hashing::Hashing;
use crate::{Fingerprint, planes};

/// A range of the result, and the range of the base that it is likely to resemble.
#[derive(Clone, Debug)]
pub struct Pair {
    /// Where it is in the result.
    pub new: Range<usize>,
    /// Empty if the base has nothing like it.
    pub old: Range<usize>,
    /// The size of its elements, if that is known.
    pub width: Option<usize>,
}

/// Writes the patch from `base` to `result`, and has `advance` told of each run of bytes that is done.
///
/// `pairs` decide only how small the patch is. What lies between two of them, such as an index or
/// padding, is compared with what follows the first one in the base.
///
/// # Panics
/// If a pair lies outside its file.
pub fn write(
    base: &[u8],
    result: &[u8],
    mut pairs: Vec<Pair>,
    sink: impl Write,
    advance: &dyn Fn(usize),
) -> io::Result<()> {
    let mut writer = Writer { base, result, sink: Hashing::new(sink), copy: 0..0, advance };
    let header = Header { base: Fingerprint::of(base), result: Fingerprint::of(result) };
    writer.sink.write_all(&header.to_bytes())?;

    pairs.sort_by_key(|pair| (pair.new.start, pair.old.is_empty()));
    let mut done = 0;
    let mut old_end = 0;
    for pair in pairs {
        // Entries with equal bytes share a range.
        if pair.new.start < done || pair.new.is_empty() {
            continue;
        }
        writer.pair(&Pair { new: done..pair.new.start, old: old_end..base.len(), width: None })?;
        writer.pair(&pair)?;
        done = pair.new.end;
        if !pair.old.is_empty() {
            old_end = pair.old.end;
        }
    }
    writer.pair(&Pair { new: done..result.len(), old: old_end..base.len(), width: None })?;
    writer.end_copy()?;
    let checksum = writer.sink.fingerprint().sha256;
    writer.sink.write_all(&checksum)?;
    writer.sink.flush()
}

struct Writer<'a, W> {
    base: &'a [u8],
    result: &'a [u8],
    sink: Hashing<W>,
    /// The range of the base that the blocks since the last step repeat.
    copy: Range<usize>,
    advance: &'a dyn Fn(usize),
}

impl<W: Write> Writer<'_, W> {
    fn pair(&mut self, pair: &Pair) -> io::Result<()> {
        let new = &self.result[pair.new.clone()];
        let (matched, rest) = new.split_at(new.len().min(pair.old.len()));
        for (number, block) in matched.chunks(BLOCK_LEN).enumerate() {
            self.block(block, Some(pair.old.start + number * BLOCK_LEN), pair.width)?;
        }
        for block in rest.chunks(BLOCK_LEN) {
            self.block(block, None, pair.width)?;
        }
        Ok(())
    }

    /// `offset` is where the base has as many bytes that may resemble `new`.
    fn block(&mut self, new: &[u8], offset: Option<usize>, width: Option<usize>) -> io::Result<()> {
        (self.advance)(new.len());
        let old = offset.map(|offset| (offset, &self.base[offset..][..new.len()]));
        if let Some((offset, old)) = old
            && old == new
        {
            if self.copy.end != offset {
                self.end_copy()?;
                self.copy.start = offset;
            }
            self.copy.end = offset + new.len();
            return Ok(());
        }
        self.end_copy()?;

        let coding = Coding::cheapest(new, old, width);
        match coding.offset {
            Some(offset) => {
                self.sink.write_all(&[ADD])?;
                self.sink.write_all(&(offset as u64).to_le_bytes())?;
            }
            None => self.sink.write_all(&[INSERT])?,
        }
        self.sink.write_all(&(new.len() as u32).to_le_bytes())?;
        self.sink.write_all(&[coding.planes.len() as u8])?;
        for plane in &coding.planes {
            let packed = deflate(plane);
            self.sink.write_all(&(packed.len() as u32).to_le_bytes())?;
            self.sink.write_all(&packed)?;
        }
        Ok(())
    }

    fn end_copy(&mut self) -> io::Result<()> {
        let range = std::mem::take(&mut self.copy);
        if range.is_empty() {
            return Ok(());
        }
        self.sink.write_all(&[COPY])?;
        self.sink.write_all(&(range.start as u64).to_le_bytes())?;
        self.sink.write_all(&(range.len() as u64).to_le_bytes())
    }
}

/// One way to store a block.
struct Coding {
    /// Where in the base the planes are to be added, unless they hold the block itself.
    offset: Option<usize>,
    planes: Vec<Vec<u8>>,
    bits: f64,
}

impl Coding {
    /// About what a plane's length and its table of codes take.
    const PLANE_BITS: f64 = 256.0;

    fn new(elements: &[u8], width: usize, offset: Option<usize>) -> Self {
        let planes = Vec::from_iter((0..width).map(|at| planes::plane(elements, at, width)));
        let bits = planes.iter().map(|plane| entropy(plane) + Self::PLANE_BITS).sum();
        Self { offset, planes, bits }
    }

    /// Subtracting makes unrelated weights noisier, so storing them as they are is tried too.
    fn cheapest(new: &[u8], old: Option<(usize, &[u8])>, width: Option<usize>) -> Self {
        let mut best = Self::new(new, 1, None);
        let known = width.filter(|width| WIDTHS.contains(width));
        for width in WIDTHS {
            if known.is_some_and(|known| known != width) || !new.len().is_multiple_of(width) {
                continue;
            }
            let plain = (width > 1).then(|| Self::new(new, width, None));
            let difference =
                old.map(|(at, old)| Self::new(&planes::subtract(new, old, width), width, Some(at)));
            for coding in plain.into_iter().chain(difference) {
                if coding.bits < best.bits {
                    best = coding;
                }
            }
        }
        best
    }
}

/// How many bits `bytes` take if each is coded by how often it occurs.
fn entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0_u32; 256];
    for &byte in bytes {
        counts[usize::from(byte)] += 1;
    }
    let counts = counts.into_iter().filter(|&count| count > 0).map(f64::from);
    counts.map(|count| count * (bytes.len() as f64 / count).log2()).sum()
}

/// Noise has no repeats worth finding, and a search for them makes it larger. But without one, a
/// plane of mostly zeros takes a bit for each. So both are tried.
fn deflate(plane: &[u8]) -> Vec<u8> {
    const LEVEL: u8 = 6;
    const WINDOW_BITS: u8 = 15;
    let [codes, runs] = [CompressionStrategy::HuffmanOnly, CompressionStrategy::RLE].map(|how| {
        let mut compressor = CompressorOxide::with_params(DataFormat::Raw, LEVEL, how, WINDOW_BITS);
        let mut packed = Vec::new();
        compress_to_output(&mut compressor, plane, TDEFLFlush::Finish, |bytes| {
            packed.extend_from_slice(bytes);
            true
        });
        packed
    });
    if runs.len() < codes.len() { runs } else { codes }
}
