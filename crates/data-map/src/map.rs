//! The one seam through which weights arrive.

use std::sync::Arc;

use unladen_tensor::Tensor;

use crate::checksum::Cover;
use crate::origin::Origin;
use crate::{DataError, Entry};

/// An immutable set of byte strings, each found by its key.
///
/// Implement it to keep weights anywhere else, such as in an archive or a database.
pub trait NamedDataMap: Send + Sync {
    /// The entry under `key`. This reads none of its bytes.
    fn get(&self, key: &str) -> Option<Entry>;

    /// Every key, once, in an order that is the same each time.
    fn keys(&self) -> Vec<&str>;

    /// The names of the files behind this map, for errors to say where a key was looked for.
    fn sources(&self) -> Vec<&str>;

    /// The SHA-256 that the bytes under `key` should have, in lowercase hexadecimal, if one is
    /// recorded. This does not read them.
    ///
    /// # Errors
    /// If the record itself is damaged.
    fn checksum(&self, _key: &str) -> Result<Option<String>, DataError> {
        Ok(None)
    }

    /// The entry under `key`, or an error that names the files searched.
    fn require(&self, key: &str) -> Result<Entry, DataError> {
        self.get(key).ok_or_else(|| DataError::MissingKey {
            key: key.into(),
            searched: self.sources().into_iter().map(String::from).collect(),
        })
    }

    /// The entry under `key` as a [verified](Entry::verify) tensor, which shares its bytes unless
    /// they are misaligned.
    ///
    /// # Errors
    /// [`DataError::MissingKey`], [`DataError::NoLayout`] if the entry is plain bytes, or
    /// [`DataError::WrongChecksum`] if it is damaged.
    fn tensor(&self, key: &str) -> Result<Tensor, DataError> {
        let entry = self.require_checkable(key)?;
        entry.verify(key)?;
        let plain = || DataError::NoLayout { key: key.into(), file: entry.source().into() };
        let layout = *entry.layout().ok_or_else(plain)?;
        Tensor::from_bytes(layout, entry.require_len(key, layout.byte_len())?)
            .map_err(|_| DataError::OutOfMemory { key: key.into(), len: layout.byte_len() })
    }

    /// Every key with its entry, in the order of [`keys`](Self::keys).
    fn entries(&self) -> Vec<(&str, Entry)> {
        self.keys().into_iter().filter_map(|key| Some((key, self.get(key)?))).collect()
    }

    /// Like [`get`](Self::get), and ties the entry to its [`checksum`](Self::checksum) where the
    /// map is not one of ours.
    fn get_checkable(&self, key: &str) -> Option<Entry> {
        let mut entry = self.get(key)?;
        if !entry.has_checksums() {
            match self.checksum(key) {
                Ok(None) => {}
                Ok(Some(sha256)) => entry.set_checksums(Cover::None, Some(&sha256)),
                Err(fault) => entry.set_checksums(Cover::Damaged(fault.to_string().into()), None),
            }
        }
        Some(entry)
    }

    /// Like [`require`](Self::require), in the same way.
    fn require_checkable(&self, key: &str) -> Result<Entry, DataError> {
        self.get_checkable(key).map_or_else(|| self.require(key), Ok)
    }

    /// What the map says that it belongs to, if it is one file.
    #[doc(hidden)]
    fn origin(&self) -> Option<&Origin> {
        None
    }

    /// The maps that this one combines.
    #[doc(hidden)]
    fn parts(&self) -> Vec<&dyn NamedDataMap> {
        Vec::new()
    }
}

macro_rules! forward_through {
    ($($pointer:ty),*) => {$(
        impl<T: NamedDataMap + ?Sized> NamedDataMap for $pointer {
            fn get(&self, key: &str) -> Option<Entry> {
                (**self).get(key)
            }

            fn keys(&self) -> Vec<&str> {
                (**self).keys()
            }

            fn sources(&self) -> Vec<&str> {
                (**self).sources()
            }

            fn checksum(&self, key: &str) -> Result<Option<String>, DataError> {
                (**self).checksum(key)
            }

            fn origin(&self) -> Option<&Origin> {
                (**self).origin()
            }

            fn parts(&self) -> Vec<&dyn NamedDataMap> {
                (**self).parts()
            }
        }
    )*};
}

forward_through!(&T, Box<T>, Arc<T>);

impl std::fmt::Debug for dyn NamedDataMap + '_ {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NamedDataMap").field(&self.sources()).finish()
    }
}
