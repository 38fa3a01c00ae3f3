//! Where a file's bytes come from.

use std::ffi::{c_char, c_int, c_void};
use std::{ptr, slice};

use unladen::{Bytes, Result, Source};

use crate::pointers::{check_list, list, path};
use crate::status::refuse;

const PATH: u32 = 1;
const BYTES: u32 = 2;
const RANGE: u32 = 3;

/// A program or a data file that is yet to be opened. Make one with an `unladen_source_` function.
#[repr(C)]
pub struct UnladenSource {
    kind: u32,
    descriptor: c_int,
    pointer: *const c_void,
    offset: u64,
    len: u64,
    release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
}

const BLANK: UnladenSource = UnladenSource {
    kind: 0,
    descriptor: -1,
    pointer: ptr::null(),
    offset: 0,
    len: 0,
    release: None,
    context: ptr::null_mut(),
};

/// The file at `path`, which must stay valid until the source is opened.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_source_path(path: *const c_char) -> UnladenSource {
    UnladenSource { kind: PATH, pointer: path.cast(), ..BLANK }
}

/// Bytes in memory. If `release` is null, they are copied when the source is opened.
///
/// Otherwise they are read in place, and must not change until `release(context)` is called. That
/// happens once for each time that the source is given to a function, even one that fails, and on
/// whichever thread frees the last handle that needs the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_source_bytes(
    bytes: *const c_void,
    len: usize,
    release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
) -> UnladenSource {
    UnladenSource { kind: BYTES, pointer: bytes, len: len as u64, release, context, ..BLANK }
}

/// A part of an open file, such as an asset in an APK. It is mapped, and the descriptor stays the
/// caller's, to close once the source is opened. This is not supported on Windows.
#[unsafe(no_mangle)]
pub extern "C" fn unladen_source_range(descriptor: c_int, offset: u64, len: u64) -> UnladenSource {
    UnladenSource { kind: RANGE, descriptor, offset, len, ..BLANK }
}

impl UnladenSource {
    /// Takes over the duty to release the bytes, whatever the outcome.
    ///
    /// # Safety
    /// What the source was made of is still valid.
    pub(crate) unsafe fn take(&self, is_mapped: bool) -> Result<Source> {
        let first = self.pointer.cast::<u8>();
        let len = self.len as usize;
        match (self.kind, self.release) {
            (PATH, _) => {
                // SAFETY: as the caller promises.
                let path = unsafe { path(self.pointer.cast(), "path") }?;
                Ok(if is_mapped { Source::map(path) } else { Source::read(path) })
            }
            (BYTES, Some(release)) => {
                let lent = Lent { first, len, release, context: self.context };
                check_list(first, len, "bytes")?;
                Ok(Source::memory(lent))
            }
            (BYTES, None) => {
                // SAFETY: as the caller promises.
                let bytes = unsafe { list(first, len, "bytes") }?;
                Ok(Bytes::build(len, |copy| copy.copy_from_slice(bytes))?.into())
            }
            (RANGE, _) => self.range(),
            _ => Err(refuse("a source must be made by an `unladen_source_` function")),
        }
    }

    #[cfg(unix)]
    fn range(&self) -> Result<Source> {
        let descriptor = self.descriptor;
        if descriptor < 0 {
            return Err(refuse(format!("{descriptor} is not a file descriptor")));
        }
        // SAFETY: it is only duplicated, which the system refuses if it is not open.
        let own = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let own = own.map_err(|cause| {
            let problem = format!("cannot use the file descriptor {descriptor}: {cause}");
            unladen::Error::new(unladen::ErrorKind::Io, problem)
        })?;
        Ok(Source::file_range(own.into(), self.offset, self.len))
    }

    #[cfg(not(unix))]
    fn range(&self) -> Result<Source> {
        Err(unladen::Error::unsupported("this system has no file descriptors"))
    }
}

/// The caller's bytes.
struct Lent {
    first: *const u8,
    len: usize,
    release: unsafe extern "C" fn(*mut c_void),
    context: *mut c_void,
}

// SAFETY: the header says that the bytes do not change, and that any thread may release them.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `take` checked the pointer, and the bytes stay until they are released.
        unsafe { slice::from_raw_parts(self.first, self.len) }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // SAFETY: the caller gave this function for this context.
        unsafe { (self.release)(self.context) }
    }
}
