//! The checksums that cover every byte of a program or a data file that we write.
//!
//! A file is a head (its header and tables), a body (its segments), and then the XXH3 of each chunk
//! of the body. A record in the head says where the body is, and has the XXH3 of the head and of
//! that list. All of this lies outside the flatbuffer, so that a tool which rewrites the file
//! without knowing of it leaves no stale checksum behind.

use std::hash::Hasher;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use twox_hash::XxHash3_64;
use unladen_schema::{FormatError, SEAL_RECORD};
use unladen_tensor::Bytes;

/// Small enough that one row of a table costs microseconds, and as much as Linux maps at a fault.
const CHUNK_LEN: usize = 1 << 16;
const SUM_LEN: usize = 8;

const MAGIC: &[u8; 8] = b"unladen1";
const BODY_START_AT: usize = SEAL_RECORD.start + 8;
const BODY_LEN_AT: usize = SEAL_RECORD.start + 16;
const HEAD_SUM_AT: usize = SEAL_RECORD.start + 24;

/// The checksums of one opened file's body, and which of them have been verified.
#[derive(Debug)]
pub struct Seal {
    body: Bytes,
    sums: Bytes,
    /// For each chunk, the [mark](super::mark) of its last verification.
    verified: Box<[AtomicU32]>,
}

impl Seal {
    /// The seal of `file`, if it has one. This verifies the head, and reads nothing of the body.
    pub(super) fn read(file: &Bytes) -> Result<Option<Self>, FormatError> {
        if !file.get(SEAL_RECORD).is_some_and(|record| record.starts_with(MAGIC)) {
            return Ok(None);
        }
        let body_start = number_at(file, BODY_START_AT);
        let body_len = number_at(file, BODY_LEN_AT);
        let chunks = body_len.div_ceil(CHUNK_LEN as u64);
        let sums_start = body_start.saturating_add(body_len);
        let needed = sums_start.saturating_add(chunks * SUM_LEN as u64);
        let available = file.len() as u64;
        if needed > available {
            return Err(FormatError::Truncated { needed, available });
        }
        let part = |start: u64, end: u64| {
            file.slice(start as usize, (end - start) as usize).unwrap_or_default()
        };
        let head = part(0, body_start);
        let sums = part(sums_start, needed);
        if head.len() < SEAL_RECORD.end || head_sum(&head, &sums) != number_at(file, HEAD_SUM_AT) {
            let fault = "its tables do not match their checksum; copy or download it again";
            return Err(FormatError::Damaged(fault.into()));
        }
        let verified = (0..chunks).map(|_| AtomicU32::new(0)).collect();
        Ok(Some(Self { body: part(body_start, sums_start), sums, verified }))
    }

    /// Whether the chunks that hold `bytes`, a part of the file, have been verified with `mark`.
    pub(super) fn is_verified(&self, bytes: &[u8], mark: u32) -> bool {
        self.verified[self.chunks_of(bytes)].iter().all(|it| it.load(Ordering::Relaxed) == mark)
    }

    /// Whether those chunks match their checksums. Each is read once for each `mark`.
    pub(super) fn matches(&self, bytes: &[u8], mark: u32) -> bool {
        for chunk in self.chunks_of(bytes) {
            if self.verified[chunk].load(Ordering::Relaxed) == mark {
                continue;
            }
            let rest = &self.body[chunk * CHUNK_LEN..];
            let found = XxHash3_64::oneshot(&rest[..rest.len().min(CHUNK_LEN)]);
            if found != number_at(&self.sums, chunk * SUM_LEN) {
                return false;
            }
            self.verified[chunk].store(mark, Ordering::Relaxed);
        }
        true
    }

    /// Bytes of the head are in no chunk.
    fn chunks_of(&self, bytes: &[u8]) -> Range<usize> {
        let in_body = |address: *const u8| {
            address.addr().saturating_sub(self.body.as_ptr().addr()).min(self.body.len())
        };
        let start = in_body(bytes.as_ptr_range().start);
        let end = in_body(bytes.as_ptr_range().end);
        if start == end {
            return 0..0;
        }
        start / CHUNK_LEN..end.div_ceil(CHUNK_LEN)
    }
}

fn number_at(bytes: &[u8], at: usize) -> u64 {
    bytes[at..].first_chunk().map_or(0, |number| u64::from_le_bytes(*number))
}

fn head_sum(head: &[u8], sums: &[u8]) -> u64 {
    let mut hasher = XxHash3_64::new();
    hasher.write(&head[..HEAD_SUM_AT]);
    hasher.write(&head[SEAL_RECORD.end..]);
    hasher.write(sums);
    hasher.finish()
}

/// Computes the seal of a file from its body, which is written to this.
#[derive(Default)]
pub struct Sealer {
    sums: Vec<u8>,
    /// Of the chunk that is not yet full.
    hasher: XxHash3_64,
    len: u64,
}

/// A place in a body that a [`Sealer`] can go back to.
#[derive(Clone, Default)]
pub struct Checkpoint {
    hasher: XxHash3_64,
    len: u64,
}

impl Sealer {
    /// The present place.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { hasher: self.hasher.clone(), len: self.len }
    }

    /// Forgets what was written after `checkpoint`.
    pub fn rewind(&mut self, checkpoint: &Checkpoint) {
        if self.len != checkpoint.len {
            self.sums.truncate((checkpoint.len / CHUNK_LEN as u64) as usize * SUM_LEN);
            self.hasher = checkpoint.hasher.clone();
            self.len = checkpoint.len;
        }
    }

    /// Adds `bytes` to the body.
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = CHUNK_LEN - (self.len % CHUNK_LEN as u64) as usize;
            let (part, rest) = bytes.split_at(room.min(bytes.len()));
            self.hasher.write(part);
            self.len += part.len() as u64;
            if part.len() == room {
                self.end_chunk();
            }
            bytes = rest;
        }
    }

    /// Fills in the record of `head`, which is all that comes before the body. Returns what has to
    /// follow the body.
    ///
    /// # Panics
    ///
    /// If `head` has no room for the record.
    pub fn finish(mut self, head: &mut [u8]) -> Vec<u8> {
        if !self.len.is_multiple_of(CHUNK_LEN as u64) {
            self.end_chunk();
        }
        let fields = [*MAGIC, (head.len() as u64).to_le_bytes(), self.len.to_le_bytes()];
        head[SEAL_RECORD.start..HEAD_SUM_AT].copy_from_slice(fields.as_flattened());
        let sum = head_sum(head, &self.sums);
        head[HEAD_SUM_AT..SEAL_RECORD.end].copy_from_slice(&sum.to_le_bytes());
        self.sums
    }

    fn end_chunk(&mut self) {
        let sum = std::mem::take(&mut self.hasher).finish();
        self.sums.extend(sum.to_le_bytes());
    }
}

impl Write for Sealer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD_LEN: usize = 128;

    /// A file whose body has `len` bytes, and was written with a detour.
    fn sealed(len: usize) -> Vec<u8> {
        let body: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let mut sealer = Sealer::default();
        sealer.update(&body[..len / 3]);
        let checkpoint = sealer.checkpoint();
        sealer.update(&vec![7; 2 * CHUNK_LEN]);
        sealer.rewind(&checkpoint);
        sealer.update(&body[len / 3..]);
        let mut head = vec![1; HEAD_LEN];
        let sums = sealer.finish(&mut head);
        [head, body, sums].concat()
    }

    #[test]
    fn a_body_of_any_length_matches() {
        for len in [0, 1, CHUNK_LEN - 1, CHUNK_LEN, CHUNK_LEN + 1, 3 * CHUNK_LEN] {
            let file = Bytes::from(sealed(len));
            let seal = Seal::read(&file).unwrap().unwrap();
            assert_eq!(seal.is_verified(&file, 1), len == 0);
            assert!(seal.matches(&file, 1), "{len}");
            assert!(seal.is_verified(&file, 1));
        }
    }

    #[test]
    fn damage_shows_only_in_its_chunk() {
        let mut file = sealed(3 * CHUNK_LEN);
        file[HEAD_LEN + CHUNK_LEN] ^= 1;
        let file = Bytes::from(file);
        let seal = Seal::read(&file).unwrap().unwrap();
        let chunks = file[HEAD_LEN..][..3 * CHUNK_LEN].chunks(CHUNK_LEN);
        let verdicts: Vec<bool> = chunks.map(|chunk| seal.matches(chunk, 1)).collect();
        assert_eq!(verdicts, [true, false, true]);
    }

    #[test]
    fn the_head_and_the_list_are_verified_at_once() {
        let file = sealed(100);
        let magic = SEAL_RECORD.start..BODY_START_AT;
        for at in (0..HEAD_LEN).chain(HEAD_LEN + 100..file.len()).filter(|at| !magic.contains(at)) {
            let mut damaged = file.clone();
            damaged[at] ^= 0x80;
            assert!(Seal::read(&damaged.into()).is_err(), "byte {at}");
        }
        let cut = Seal::read(&file[..file.len() - 1].to_vec().into());
        assert!(matches!(cut, Err(FormatError::Truncated { .. })));
    }
}
