//! The hash behind keys and checksums.

use std::io::{self, Write};

use sha2::{Digest, Sha256};
use unladen_tensor::Bytes;

/// From this length on, hashing on a second thread saves more than starting it costs.
const OVERLAP_FROM: usize = 1 << 20;

/// The SHA-256 of `bytes` in lowercase hexadecimal, as keys and manifests spell it.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Bytes with their hash, which a [`PtdWriter`](super::PtdWriter) then need not compute again.
#[derive(Clone, Debug)]
pub struct Hashed {
    bytes: Bytes,
    sha256: String,
}

impl Hashed {
    /// Reads all of `bytes`.
    pub fn new(bytes: Bytes) -> Self {
        Self { sha256: sha256(&bytes), bytes }
    }

    /// The bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Their hash, as [`sha256`] spells it.
    pub fn sha256(&self) -> &str {
        &self.sha256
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
    pub(super) fn finish(self) -> (String, u64) {
        (hex::encode(self.hasher.finalize()), self.len)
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
