//! C's pointers as Rust's types. A single object arrives as an `Option` of a reference or a box,
//! which has the same representation.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::{ptr, slice};

use unladen::Result;
use unladen::backend::internal::contain_panic;

use crate::status::{UnladenStatus, refuse, status};

pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| refuse(format!("`{name}` is null")))
}

/// Gives the caller a handle to what `make` makes, or null with a status.
pub(crate) fn create<T>(
    result: Option<&mut MaybeUninit<*mut T>>,
    make: impl FnOnce() -> Result<T>,
) -> *mut UnladenStatus {
    status(|| {
        let result = required(result, "result")?.write(ptr::null_mut());
        *result = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    // There is nobody to tell of a panic.
    let _ = contain_panic(|| {
        drop(handle);
        Ok(())
    });
}

/// Waiting would hang if the other call is below this one, in a callback.
pub(crate) fn claim<T>(session: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    match session.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(error)) => Ok(error.into_inner()),
        Err(TryLockError::WouldBlock) => {
            Err(refuse("the session is in the middle of another call; give each thread its own"))
        }
    }
}

/// # Safety
/// Unless it is null, `first` points to `count` items that do not change during `'a`.
pub(crate) unsafe fn list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_list(first, count, name)?;
    // SAFETY: the caller vouches for what has not been checked.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// Refuses what cannot be a list of `count` items, of which there are some.
pub(crate) fn check_list<T>(first: *const T, count: usize, name: &str) -> Result<()> {
    if first.is_null() {
        return Err(refuse(format!("`{name}` is null, but its length is {count}")));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(refuse(format!("`{name}` cannot have the length {count}")));
    }
    Ok(())
}

/// # Safety
/// Unless it is null, `text` ends in a zero and does not change during `'a`.
pub(crate) unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: as the caller promises.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.map(CStr::to_str).transpose().map_err(|_| refuse(format!("`{name}` is not UTF-8")))
}

/// # Safety
/// As for [`optional_text`].
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: as the caller promises.
    required(unsafe { optional_text(text, name) }?, name)
}

/// On Unix, a path may be any bytes.
///
/// # Safety
/// As for [`optional_text`].
pub(crate) unsafe fn path(path: *const c_char, name: &str) -> Result<PathBuf> {
    #[cfg(unix)]
    if !path.is_null() {
        use std::os::unix::ffi::OsStrExt;
        // SAFETY: as the caller promises.
        return Ok(std::ffi::OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).into());
    }
    // SAFETY: as the caller promises.
    Ok(unsafe { text(path, name) }?.into())
}

/// A name from a file may hold a zero, which would cut it short.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
