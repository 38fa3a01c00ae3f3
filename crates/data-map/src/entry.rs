//! What a key leads to.

use std::sync::Arc;

use unladen_tensor::{Bytes, Layout, TensorError};

use crate::DataError;

/// Some bytes, what they mean if that is known, and where they came from.
///
/// An entry keeps its file mapped, and cloning it copies no bytes.
#[derive(Clone, Debug)]
pub struct Entry {
    source: Arc<str>,
    bytes: Bytes,
    layout: Option<Layout>,
}

impl Entry {
    /// An entry that errors will say is in `source`.
    pub fn new(source: impl Into<Arc<str>>, bytes: Bytes, layout: Option<Layout>) -> Self {
        Self { source: source.into(), bytes, layout }
    }

    /// The bytes, at any alignment.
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
