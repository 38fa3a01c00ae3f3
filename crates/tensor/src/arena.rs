//! Zeroed, aligned memory whose allocation can fail.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::{alloc, fmt};

use memmap2::{MmapMut, MmapRaw};

use crate::TensorError;

/// From this size on, memory comes from the system, which zeroes a page only when it is touched.
const MAPPED_FROM: usize = 128 << 10;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory that starts on a cache line.
pub struct Arena {
    start: NonNull<u8>,
    len: usize,
    backing: Backing,
}

enum Backing {
    Empty,
    Heap(alloc::Layout),
    Mapped(#[cfg_attr(not(target_os = "linux"), allow(dead_code))] MmapRaw),
}

// SAFETY: an arena owns its memory, like a `Box<[u8]>`.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    /// The alignment of every arena.
    pub const ALIGN: usize = 64;

    /// Allocates `len` zero bytes.
    pub fn new(len: usize) -> Result<Self, TensorError> {
        let allocated = match len {
            0 => Some(Self::default()),
            1..MAPPED_FROM => Self::on_heap(len),
            // WebAssembly has nothing to map.
            _ if cfg!(target_family = "wasm") => Self::on_heap(len),
            _ => Self::mapped(len),
        };
        allocated.ok_or(TensorError::OutOfMemory { bytes: len })
    }

    fn on_heap(len: usize) -> Option<Self> {
        let layout = alloc::Layout::from_size_align(len, Self::ALIGN).ok()?;
        // SAFETY: `new` calls this only with a length above zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self { start, len, backing: Backing::Heap(layout) })
    }

    fn mapped(len: usize) -> Option<Self> {
        // Linux starts a mapping on a huge page only if it is a whole number of them.
        let reserved = if len < HUGE_PAGE { len } else { len.checked_next_multiple_of(HUGE_PAGE)? };
        let map = MmapRaw::from(MmapMut::map_anon(reserved).ok()?);
        Some(Self { start: NonNull::new(map.as_mut_ptr())?, len, backing: Backing::Mapped(map) })
    }

    /// Says that all of the first `len` bytes will be written. Huge pages then cost no extra
    /// memory, and save most of the page faults and TLB misses.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn expect_use(&self, len: usize) {
        #[cfg(target_os = "linux")]
        if let (Backing::Mapped(map), pages @ 1..) = (&self.backing, len.min(self.len) / HUGE_PAGE)
        {
            // Only advice: a kernel without huge pages refuses it, and nothing is lost.
            let _ = map.advise_range(memmap2::Advice::HugePage, 0, pages * HUGE_PAGE);
        }
    }

    /// The first byte, for code that proves for itself that its ranges are disjoint.
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The length, without forming a reference to the bytes.
    pub(crate) fn size(&self) -> usize {
        self.len
    }
}

impl Default for Arena {
    fn default() -> Self {
        let start = NonNull::new(ptr::without_provenance_mut(Self::ALIGN));
        Self { start: start.unwrap_or(NonNull::dangling()), len: 0, backing: Backing::Empty }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: `on_heap` allocated `start` with this layout.
            unsafe { alloc::dealloc(self.start(), layout) }
        }
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Arena({})", self.len)
    }
}

impl Deref for Arena {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the arena owns `len` initialised bytes at `start`.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for Arena {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl AsRef<[u8]> for Arena {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
