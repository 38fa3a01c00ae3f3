//! Fingerprints of streams.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

use crate::Fingerprint;

/// A reader or a writer that hashes what passes through it.
#[derive(Debug)]
pub(crate) struct Hashing<T> {
    inner: T,
    hasher: Sha256,
    len: u64,
}

impl<T> Hashing<T> {
    pub(crate) fn new(inner: T) -> Self {
        Self { inner, hasher: Sha256::new(), len: 0 }
    }

    /// Of all bytes so far.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint { len: self.len, sha256: self.hasher.clone().finalize().into() }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    fn add(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
    }
}

impl<T: Read> Read for Hashing<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(bytes)?;
        self.add(&bytes[..len]);
        Ok(len)
    }
}

impl<T: Write> Write for Hashing<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.inner.write(bytes)?;
        self.add(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
