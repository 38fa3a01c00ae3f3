//! What a loop divides between its tasks.

#![allow(unsafe_code)]

use std::marker::PhantomData;

mod sealed {
    pub trait Sealed {}
}

/// Something that splits into disjoint parts: a count of tasks, [`Chunks`] of a slice, or a tuple
/// of those, which has as many parts as its shortest member.
pub trait Parts: Sync + sealed::Sealed {
    /// What one task gets.
    type Part;

    #[doc(hidden)]
    fn count(&self) -> usize;

    /// # Safety
    /// Each index may be taken once.
    #[doc(hidden)]
    unsafe fn take(&self, index: usize) -> Self::Part;
}

impl sealed::Sealed for usize {}

impl Parts for usize {
    type Part = ();

    fn count(&self) -> usize {
        *self
    }

    unsafe fn take(&self, _: usize) {}
}

/// A mutable slice cut into chunks of one length; the last may be shorter.
#[derive(Debug)]
pub struct Chunks<'a, T> {
    start: *mut T,
    len: usize,
    chunk_len: usize,
    slice: PhantomData<&'a mut [T]>,
}

// SAFETY: a shared `Chunks` only sends disjoint `&mut [T]` to other threads.
unsafe impl<T: Send> Sync for Chunks<'_, T> {}

impl<'a, T> Chunks<'a, T> {
    /// Cuts `slice` every `chunk_len` elements, or at every element if that is zero.
    pub fn new(slice: &'a mut [T], chunk_len: usize) -> Self {
        let (start, len) = (slice.as_mut_ptr(), slice.len());
        Self { start, len, chunk_len: chunk_len.max(1), slice: PhantomData }
    }

    /// The chunk at `index`, which is empty past the end.
    ///
    /// # Safety
    /// No earlier result for the same index may still be in use.
    pub(crate) unsafe fn chunk(&self, index: usize) -> &'a mut [T] {
        let offset = index.saturating_mul(self.chunk_len).min(self.len);
        let len = self.chunk_len.min(self.len - offset);
        // SAFETY: the range lies in the borrowed slice, and no other index overlaps it.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }
}

impl<T> sealed::Sealed for Chunks<'_, T> {}

impl<'a, T: Send> Parts for Chunks<'a, T> {
    type Part = &'a mut [T];

    fn count(&self) -> usize {
        self.len.div_ceil(self.chunk_len)
    }

    unsafe fn take(&self, index: usize) -> Self::Part {
        // SAFETY: the caller takes each index once.
        unsafe { self.chunk(index) }
    }
}

macro_rules! tuple_parts {
    ($($name:ident $field:tt),+) => {
        impl<$($name),+> sealed::Sealed for ($($name,)+) {}

        impl<$($name: Parts),+> Parts for ($($name,)+) {
            type Part = ($($name::Part,)+);

            fn count(&self) -> usize {
                usize::MAX$(.min(self.$field.count()))+
            }

            unsafe fn take(&self, index: usize) -> Self::Part {
                // SAFETY: the caller takes each index once, so each member does too.
                unsafe { ($(self.$field.take(index),)+) }
            }
        }
    };
}

tuple_parts!(A 0, B 1);
tuple_parts!(A 0, B 1, C 2);
