//! The hash behind keys and checksums.

use std::fmt;
use std::io::{self, Write};

use sha2::{Digest, Sha256};
use unladen_tensor::Bytes;

/// From this length on, hashing on a second thread saves more than starting it costs.
const OVERLAP_FROM: usize = 1 << 20;

/// A SHA-256 in lowercase hexadecimal, held inline, since a writer looks one up for each key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct HexDigest([u8; 64]);

impl HexDigest {
    fn new(hasher: Sha256) -> Self {
        let mut digits = [0; 64];
        hex::encode_to_slice(hasher.finalize(), &mut digits).expect("32 bytes take 64 digits");
        Self(digits)
    }

    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("digits are ASCII")
    }
}

impl fmt::Debug for HexDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Bytes with their hash, which a [`PtdWriter`](super::PtdWriter) then need not compute again.
#[derive(Clone, Debug)]
pub struct Hashed {
    bytes: Bytes,
    sha256: HexDigest,
}

impl Hashed {
    /// Reads all of `bytes`.
    pub fn new(bytes: Bytes) -> Self {
        Self { sha256: HexDigest::new(Sha256::new_with_prefix(&bytes[..])), bytes }
    }

    /// The bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Their SHA-256, in lowercase hexadecimal.
    pub fn sha256(&self) -> &str {
        self.sha256.as_str()
    }

    pub(super) fn digest(&self) -> HexDigest {
        self.sha256
    }
}

/// Hashes and counts what passes through it.
pub(super) struct HashingSink<W> {
    sink: W,
    hasher: Sha256,
    len: u64,
}

impl<W: Write> HashingSink<W> {
    pub(super) fn new(sink: W) -> Self {
        Self { sink, hasher: Sha256::new(), len: 0 }
    }

    /// The hash and the length of all that was written.
    pub(super) fn finish(self) -> (HexDigest, u64) {
        (HexDigest::new(self.hasher), self.len)
    }
}

impl<W: Write> Write for HashingSink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() < OVERLAP_FROM {
            self.hasher.update(bytes);
            self.sink.write_all(bytes)?;
        } else {
            std::thread::scope(|scope| {
                std::thread::Builder::new().spawn_scoped(scope, || self.hasher.update(bytes))?;
                self.sink.write_all(bytes)
            })?;
        }
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
