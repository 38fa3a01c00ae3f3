//! What a key leads to.

use std::ops::Range;
use std::sync::Arc;

use unladen_tensor::{Bytes, Layout, TensorError, TensorView};

use crate::DataError;
use crate::checksum::{Checksums, Cover, sha256, short_hash};

/// Some bytes, what they mean if that is known, and where they came from.
///
/// An entry keeps its file mapped, and cloning it copies no bytes.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) source: Arc<str>,
    bytes: Bytes,
    layout: Option<Layout>,
    pub(crate) checksums: Arc<Checksums>,
}

impl Entry {
    /// An entry that errors will say is in `source`.
    pub fn new(source: impl Into<Arc<str>>, bytes: Bytes, layout: Option<Layout>) -> Self {
        Self { source: source.into(), bytes, layout, checksums: Arc::default() }
    }

    /// The bytes, at any alignment. They have not been [verified](Self::verify).
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// What the bytes mean. ExecuTorch stores no layout with a delegate's constants.
    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// The name of the file that holds the entry.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// What sets two entries apart, if anything does.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        if self.layout != other.layout {
            Some("layouts")
        } else {
            (self.bytes != other.bytes).then_some("bytes")
        }
    }

    /// Exactly `len` bytes, at any alignment. `key` is only for the error.
    ///
    /// An entry with a layout must have that length. One without may be longer, because
    /// ExecuTorch stores all of a tensor's storage.
    pub fn require_len(&self, key: &str, len: usize) -> Result<Bytes, DataError> {
        let found = match &self.layout {
            Some(layout) if layout.byte_len() != len => layout.byte_len(),
            _ => match self.bytes.slice(0, len) {
                Some(bytes) => return Ok(bytes),
                None => self.bytes.len(),
            },
        };
        let (key, file) = (key.into(), self.source().into());
        Err(DataError::WrongLength { key, file, expected: len, found })
    }

    /// The bytes of a tensor of this layout, aligned for its type. `key` is only for the error.
    ///
    /// An entry without a layout need only be long enough.
    pub fn require_layout(&self, key: &str, expected: &Layout) -> Result<Bytes, DataError> {
        if let Some(found) = &self.layout
            && !(found.dtype() == expected.dtype() && found.is_stored_like(expected))
        {
            return Err(DataError::WrongLayout {
                key: key.into(),
                file: self.source().into(),
                expected: Box::new(*expected),
                found: Box::new(*found),
            });
        }
        let bytes = self.require_len(key, expected.byte_len())?;
        bytes.aligned(expected.dtype().size()).map_err(|error| match error {
            TensorError::OutOfMemory { bytes: len, .. } => {
                DataError::OutOfMemory { key: key.into(), len }
            }
            other => DataError::damaged(self.source(), other),
        })
    }
}

/// Checksums.
impl Entry {
    /// Fails if the bytes contradict a checksum of their file, or if that file has changed under
    /// its mapping. The bytes are read once for each opened file. `key` is only for the error.
    pub fn verify(&self, key: &str) -> Result<(), DataError> {
        self.require_unchanged()?;
        self.verify_part(Some(key), 0..self.bytes.len())
    }

    /// Like [`verify`](Self::verify), for a caller that has `found` the SHA-256 of the bytes.
    pub fn verify_hashed(&self, key: Option<&str>, found: &str) -> Result<(), DataError> {
        self.require_unchanged()?;
        if self.sha256().is_none() || matches!(self.checksums.cover, Cover::Damaged(_)) {
            return self.verify_part(key, 0..self.bytes.len());
        }
        self.checksums.compare(found, self.source(), key)
    }

    /// Verifies at least `range` of the bytes.
    pub fn verify_part(&self, key: Option<&str>, range: Range<usize>) -> Result<(), DataError> {
        let part = self.bytes.get(range).unwrap_or(&self.bytes);
        self.checksums.verify(&self.bytes, part, self.source(), key)
    }

    /// Whether `range` of the bytes needs no more verifying.
    pub fn is_verified(&self, range: Range<usize>) -> bool {
        self.checksums.is_verified(&self.bytes, self.bytes.get(range).unwrap_or(&self.bytes))
    }

    /// Whether damage to the bytes would be noticed.
    pub fn has_checksums(&self) -> bool {
        !self.checksums.are_absent()
    }

    /// Whether a part of the bytes can be verified without reading the rest.
    pub fn has_chunked_checksums(&self) -> bool {
        self.checksums.are_chunked()
    }

    /// The SHA-256 that the file records for the bytes.
    pub fn sha256(&self) -> Option<&str> {
        self.checksums.sha256.as_deref()
    }

    /// Says what the bytes can be checked against.
    #[doc(hidden)]
    pub fn set_checksums(&mut self, cover: Cover, sha256: Option<&str>) {
        self.checksums = Arc::new(Checksums::new(cover, sha256.map(String::from)));
    }

    /// The short hash of the contents in row-major order, which is the same in any container. The
    /// bytes are read only if the file does not record it, and then once.
    pub fn digest(&self, key: &str) -> Result<&str, DataError> {
        let reordered = self.layout.filter(|layout| !layout.is_row_major());
        let known = self.sha256().filter(|_| reordered.is_none());
        if let Some(hash) = known.or(self.checksums.digest.get().map(String::as_str)) {
            return Ok(short_hash(hash));
        }
        self.require_unchanged()?;
        let hash = match reordered {
            None => sha256(&self.bytes),
            Some(layout) => {
                let stored = self.require_layout(key, &layout)?;
                let copy = TensorView::from_bytes(layout, &stored).and_then(|it| it.to_tensor());
                let no_room = |_| DataError::OutOfMemory { key: key.into(), len: stored.len() };
                sha256(copy.map_err(no_room)?.bytes())
            }
        };
        Ok(short_hash(self.checksums.digest.get_or_init(|| hash)))
    }

    fn require_unchanged(&self) -> Result<(), DataError> {
        match self.bytes.mapped_file() {
            Some(file) => Ok(file.require_unchanged()?),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use unladen_tensor::ScalarType;

    use super::*;

    fn f32s(shape: &[usize]) -> Layout {
        Layout::new(ScalarType::F32, shape).unwrap()
    }

    #[test]
    fn a_wrong_layout_names_the_key_and_both_layouts() {
        let entry = Entry::new("a.ptd", vec![0; 24].into(), Some(f32s(&[2, 3])));
        assert_eq!(entry.require_layout("w", &f32s(&[2, 3])).unwrap().len(), 24);
        let message = entry.require_layout("w", &f32s(&[3, 2])).unwrap_err().to_string();
        assert!(message.starts_with("`w` in a.ptd is f32[2, 3], but the program needs f32[3, 2]"));
        let ints = Layout::new(ScalarType::I32, [2, 3]).unwrap();
        assert!(matches!(entry.require_layout("w", &ints), Err(DataError::WrongLayout { .. })));
    }

    #[test]
    fn only_an_entry_without_a_layout_may_be_too_long() {
        let bare = Entry::new("a.ptd", vec![0; 24].into(), None);
        assert_eq!(bare.require_len("w", 20).unwrap().len(), 20);
        assert!(matches!(bare.require_len("w", 25), Err(DataError::WrongLength { found: 24, .. })));
        let typed = Entry::new("a.ptd", vec![0; 24].into(), Some(f32s(&[6])));
        assert!(matches!(typed.require_len("w", 20), Err(DataError::WrongLength { .. })));
    }

    #[test]
    fn only_misaligned_bytes_are_copied() {
        let file = Bytes::build(16, |bytes| bytes.fill(7)).unwrap();
        for offset in 0..8 {
            let stored = file.slice(offset, 8).unwrap();
            let entry = Entry::new("a.ptd", stored.clone(), None);
            let bytes = entry.require_layout("w", &f32s(&[2])).unwrap();
            assert_eq!((&bytes, bytes.as_ptr().addr() % 4), (&stored, 0));
            assert_eq!(bytes.as_ptr() == stored.as_ptr(), offset % 4 == 0);
        }
    }
}
