//! Apple's systems sort their cores into performance levels, of which the first is the fastest.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;

/// `None` on systems that are too old to have levels.
pub(super) fn fast_cores() -> Option<usize> {
    let mut count: c_int = 0;
    let mut size = size_of::<c_int>();
    // SAFETY: the name ends in a zero, `count` has room for `size` bytes, and nothing is set.
    let status = unsafe {
        libc::sysctlbyname(
            c"hw.perflevel0.logicalcpu".as_ptr(),
            (&raw mut count).cast(),
            &raw mut size,
            ptr::null_mut(),
            0,
        )
    };
    if status == 0 { usize::try_from(count).ok() } else { None }
}
