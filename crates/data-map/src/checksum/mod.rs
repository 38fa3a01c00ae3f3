//! The one check of checksums.
//!
//! Bytes are verified by their file's [seal](seal) if it has one, and otherwise by a SHA-256 from
//! a manifest or a key. The verdict is kept with the opened file, so each is read once.

mod checks;
mod seal;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use unladen_schema::FormatError;
use unladen_tensor::Bytes;

pub use self::checks::{Checks, Parallel};
use self::seal::Seal;
pub use self::seal::{Checkpoint, Sealer};
use crate::DataError;

/// The SHA-256 of `bytes` in lowercase hexadecimal, as keys and manifests spell it.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The start of a hash, which is enough to tell contents apart that nobody chose to collide.
pub fn short_hash(hash: &str) -> &str {
    hash.get(..16).unwrap_or(hash)
}

/// What vouches for a whole file.
#[derive(Clone, Debug, Default)]
pub enum Cover {
    /// Nothing: another tool wrote it.
    #[default]
    None,
    /// Its seal.
    Seal(Arc<Seal>),
    /// It was opened in spite of this damage, so none of its bytes can be relied on.
    Damaged(Arc<str>),
}

impl Cover {
    /// Looks for a seal, and verifies the tables if there is one.
    pub fn read(file: &Bytes) -> Result<Self, FormatError> {
        Ok(Seal::read(file)?.map_or(Self::None, |seal| Self::Seal(Arc::new(seal))))
    }
}

/// What one entry can be checked against. All clones of the entry share it.
#[derive(Debug, Default)]
pub(crate) struct Checksums {
    pub(crate) cover: Cover,
    pub(crate) sha256: Option<String>,
    /// The [`mark`] of the last time that `sha256` was verified.
    verified: AtomicU32,
    /// See [`Entry::digest`](crate::Entry::digest).
    pub(crate) digest: OnceLock<String>,
}

/// Stands for the present contents of the file behind `bytes`, and is never 0.
fn mark(bytes: &Bytes) -> u32 {
    bytes.mapped_file().map_or(0, |file| file.revision()).saturating_add(1)
}

impl Checksums {
    pub(crate) fn new(cover: Cover, sha256: Option<String>) -> Self {
        Self { cover, sha256, ..Self::default() }
    }

    pub(crate) fn are_absent(&self) -> bool {
        matches!(self.cover, Cover::None) && self.sha256.is_none()
    }

    /// Whether a part of the entry can be verified without reading the rest.
    pub(crate) fn are_chunked(&self) -> bool {
        matches!(self.cover, Cover::Seal(_))
    }

    /// Whether verifying `part` of the entry `whole` would succeed without reading anything.
    pub(crate) fn is_verified(&self, whole: &Bytes, part: &[u8]) -> bool {
        match &self.cover {
            Cover::Seal(seal) => seal.is_verified(part, mark(whole)),
            Cover::None => {
                self.sha256.is_none() || self.verified.load(Ordering::Relaxed) == mark(whole)
            }
            Cover::Damaged(_) => false,
        }
    }

    /// Verifies at least `part` of the entry `whole`. `file` and `key` are only for the error.
    pub(crate) fn verify(
        &self,
        whole: &Bytes,
        part: &[u8],
        file: &str,
        key: Option<&str>,
    ) -> Result<(), DataError> {
        let mark = mark(whole);
        match &self.cover {
            Cover::Seal(seal) if seal.matches(part, mark) => Ok(()),
            Cover::Seal(_) => Err(mismatch(file, key)),
            Cover::None if self.is_verified(whole, part) => Ok(()),
            Cover::None => {
                self.compare(&sha256(whole), file, key)?;
                self.verified.store(mark, Ordering::Relaxed);
                Ok(())
            }
            Cover::Damaged(fault) => Err(DataError::damaged(file, fault)),
        }
    }

    /// Fails if a SHA-256 is recorded, and is not `found`.
    pub(crate) fn compare(
        &self,
        found: &str,
        file: &str,
        key: Option<&str>,
    ) -> Result<(), DataError> {
        match &self.sha256 {
            Some(expected) if expected != found => Err(mismatch(file, key)),
            _ => Ok(()),
        }
    }
}

fn mismatch(file: &str, key: Option<&str>) -> DataError {
    DataError::WrongChecksum { file: file.into(), key: key.map(String::from) }
}
