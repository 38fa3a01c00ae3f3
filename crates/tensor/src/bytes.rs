//! Shared handles to bytes, and the copies derived from them.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::arena::Arena;
use crate::{MappedFile, TensorError};

/// How many times over a file's bytes may be copied for alignment. Tensors that do not overlap need
/// one, but a small file can hold any number of large ones that each start a byte further on.
const MAX_REALIGNMENT: usize = 4;

/// A cheap, owned handle to a range of a mapped file or of other bytes, which it keeps alive.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    offset: usize,
    len: usize,
}

struct Owner {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// The file that the bytes are a mapping of.
    file: Option<Arc<MappedFile>>,
    /// Found by range and never by key, since one key can name other bytes in another file.
    copies: Mutex<HashMap<CopyId, Arc<OnceLock<Bytes>>>>,
    /// The length of all aligned copies.
    realigned: AtomicUsize,
}

#[derive(PartialEq, Eq, Hash)]
struct CopyId {
    offset: usize,
    source_len: usize,
    form: Box<str>,
    len: usize,
}

impl Bytes {
    /// Takes over anything that holds bytes, without copying them.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::new(owner, None)
    }

    pub(crate) fn new(
        owner: impl AsRef<[u8]> + Send + Sync + 'static,
        file: Option<MappedFile>,
    ) -> Self {
        let len = owner.as_ref().len();
        let owner = Owner {
            bytes: Box::new(owner),
            file: file.map(Arc::new),
            copies: Mutex::default(),
            realigned: AtomicUsize::new(0),
        };
        Self { owner: Arc::new(owner), offset: 0, len }
    }

    /// The file that these bytes are mapped from, if others may change it.
    #[doc(hidden)]
    pub fn mapped_file(&self) -> Option<&Arc<MappedFile>> {
        self.owner.file.as_ref()
    }

    /// Takes over a vector of numbers, without copying them.
    pub fn from_vec<T: bytemuck::NoUninit + Send + Sync>(values: Vec<T>) -> Self {
        struct Values<T>(Vec<T>);
        impl<T: bytemuck::NoUninit> AsRef<[u8]> for Values<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self::from_owner(Values(values))
    }

    /// Allocates `len` zero bytes, aligned to 64, and lets `fill` write them.
    pub fn build(len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self, TensorError> {
        let mut arena = Arena::new(len)?;
        arena.expect_use(len);
        fill(&mut arena);
        Ok(Self::from_owner(arena))
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A handle to `len` bytes from `offset` on, if there are so many.
    pub fn slice(&self, offset: usize, len: usize) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self {
            owner: Arc::clone(&self.owner),
            offset: self.offset + offset,
            len,
        })
    }

    /// These very bytes if they start at a multiple of `align`, which is at most 64. Otherwise an
    /// aligned copy, which all handles to this range share.
    pub fn aligned(&self, align: usize) -> Result<Self, TensorError> {
        if self.as_ptr().addr().is_multiple_of(align) {
            return Ok(self.clone());
        }
        let copy = self.derive("aligned", self.len);
        if let Some(copy) = copy.copy.get() {
            return Ok(copy.clone());
        }
        let room = (*self.owner.bytes).as_ref().len().saturating_mul(MAX_REALIGNMENT);
        if self.owner.realigned.load(Ordering::Relaxed).saturating_add(self.len) > room {
            return Err(TensorError::Overlapping);
        }
        let built = Self::build(self.len, |copy| copy.copy_from_slice(self))?;
        let keep = || {
            self.owner.realigned.fetch_add(self.len, Ordering::Relaxed);
            built
        };
        Ok(copy.copy.get_or_init(keep).clone())
    }

    /// Names a copy of `len` bytes computed from these. `form` must tell it from every other
    /// computation on them. Backends get one through their init context, which keeps the budget.
    #[doc(hidden)]
    pub fn derive(&self, form: &str, len: usize) -> Derived {
        let id = CopyId { offset: self.offset, source_len: self.len, form: form.into(), len };
        let mut copies = self.owner.copies.lock().unwrap_or_else(PoisonError::into_inner);
        Derived { source: self.clone(), len, copy: Arc::clone(copies.entry(id).or_default()) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &(*self.owner.bytes).as_ref()[self.offset..][..self.len]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::from_owner(Arena::default())
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::from_owner(bytes)
    }
}

impl From<&'static [u8]> for Bytes {
    fn from(bytes: &'static [u8]) -> Self {
        Self::from_owner(bytes)
    }
}

/// Compares contents, without reading them if both are one range.
impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<[u8]>(&**self, &**other) || **self == **other
    }
}

impl Eq for Bytes {}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({} at {})", self.len, self.offset)
    }
}

/// A copy of some weights in another form, such as a Winograd filter. It is built on first use and
/// shared by everything that reads the same mapping.
#[derive(Clone)]
pub struct Derived {
    source: Bytes,
    len: usize,
    copy: Arc<OnceLock<Bytes>>,
}

impl Derived {
    /// The copy, aligned to 64. If there is none yet, `build` gets the source and zeroed room.
    ///
    /// No lock is held meanwhile, so `build` may use threads. Callers that race each build a copy,
    /// and all keep the first.
    pub fn get_or_build(
        &self,
        build: impl FnOnce(&[u8], &mut [u8]),
    ) -> Result<&Bytes, TensorError> {
        if let Some(copy) = self.copy.get() {
            return Ok(copy);
        }
        let built = Bytes::build(self.len, |copy| build(&self.source, copy))?;
        Ok(self.copy.get_or_init(|| built))
    }
}

impl fmt::Debug for Derived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Derived({} from {:?})", self.len, self.source)
    }
}
