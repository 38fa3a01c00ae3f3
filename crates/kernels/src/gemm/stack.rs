//! Working memory on the stack.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// Room for `N` floats that starts on a cache line, and costs nothing beyond the part in use.
#[repr(align(64))]
pub(crate) struct StackBuffer<const N: usize>([MaybeUninit<f32>; N]);

impl<const N: usize> StackBuffer<N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; N])
    }

    /// The first `len` floats, set to zero.
    #[inline(always)]
    pub(crate) fn zeroed(&mut self, len: usize) -> &mut [f32] {
        let used = &mut self.0[..len];
        used.fill(MaybeUninit::new(0.0));
        // SAFETY: every element was just written.
        unsafe { used.assume_init_mut() }
    }
}
