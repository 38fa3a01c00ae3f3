//! The layout of a patch, which `docs/formats.md` describes. Integers are little-endian.

use std::fmt;

use sha2::{Digest, Sha256};
use unladen_schema::FileKind;

use crate::PatchError;

const VERSION: u32 = 1;
const CHECK_LEN: usize = 8;

/// The most bytes of the result that one step of planes gives.
pub(crate) const BLOCK_LEN: usize = 256 << 10;
/// Deflate adds only a few bytes to what it cannot shrink.
pub(crate) const MAX_PACKED_LEN: usize = BLOCK_LEN + (1 << 10);
/// The sizes that a step may take the elements to have.
pub(crate) const WIDTHS: [usize; 4] = [1, 2, 4, 8];

/// A step that repeats a range of the base.
pub(crate) const COPY: u8 = 1;
/// A step that adds planes of differences to a range of the base.
pub(crate) const ADD: u8 = 2;
/// A step whose planes hold the result's own bytes.
pub(crate) const INSERT: u8 = 3;

/// What a patch knows a file by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fingerprint {
    /// The file's length.
    pub len: u64,
    /// The SHA-256 of all its bytes.
    pub sha256: [u8; 32],
}

impl Fingerprint {
    const LEN: usize = 40;

    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, sha256: Sha256::digest(bytes).into() }
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (len, rest) = bytes.split_first_chunk()?;
        Some(Self { len: u64::from_le_bytes(*len), sha256: *rest.first_chunk()? })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes with the SHA-256 {}", self.len, hex::encode(self.sha256))
    }
}

/// The start of a patch. It has a checksum of its own, so that damage to it is not taken for a
/// wrong base.
#[derive(Debug)]
pub(crate) struct Header {
    pub(crate) base: Fingerprint,
    pub(crate) result: Fingerprint,
}

impl Header {
    const VERSION_AT: usize = FileKind::PATCH_MAGIC.len();
    const BASE_AT: usize = Self::VERSION_AT + size_of::<u32>();
    const RESULT_AT: usize = Self::BASE_AT + Fingerprint::LEN;
    pub(crate) const LEN: usize = Self::RESULT_AT + Fingerprint::LEN + CHECK_LEN;

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = FileKind::PATCH_MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        for file in [self.base, self.result] {
            bytes.extend(file.len.to_le_bytes());
            bytes.extend(file.sha256);
        }
        let check = Sha256::digest(&bytes);
        bytes.extend(&check[..CHECK_LEN]);
        bytes
    }

    /// `start` is the first [`LEN`](Self::LEN) bytes of a file, or all that it has.
    pub(crate) fn parse(start: &[u8]) -> Result<Self, PatchError> {
        let kind = FileKind::of(start);
        if kind != FileKind::Patch && !FileKind::PATCH_MAGIC.starts_with(start) {
            return Err(PatchError::WrongKind(kind.to_string()));
        }
        if start.len() < Self::LEN {
            return Err(PatchError::Truncated);
        }
        let (fields, check) = start.split_at(Self::LEN - CHECK_LEN);
        if Sha256::digest(fields)[..CHECK_LEN] != *check {
            return Err(PatchError::Damaged("its header does not match its checksum"));
        }
        let version = fields[Self::VERSION_AT..].first_chunk().ok_or(PatchError::Truncated)?;
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            return Err(PatchError::Version(version));
        }
        let file = |at| Fingerprint::parse(&fields[at..]).ok_or(PatchError::Truncated);
        Ok(Self { base: file(Self::BASE_AT)?, result: file(Self::RESULT_AT)? })
    }
}
