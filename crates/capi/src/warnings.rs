//! Hands the libraries' warnings to the caller.

use std::ffi::{c_char, c_void};
use std::io::{self, Write};
use std::ptr;

use tracing::Level;

use crate::pointers::{c_string, required};
use crate::status::{UnladenStatus, refuse, status};

/// Has `receive` told of what is odd but no failure, such as an adapter that was trained on another
/// model. Any thread may call it from then on. A process can set this once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unladen_on_warning(
    receive: Option<unsafe extern "C" fn(message: *const c_char, context: *mut c_void)>,
    context: *mut c_void,
) -> *mut UnladenStatus {
    status(|| {
        let writer =
            Writer { receive: required(receive, "receive")?, context: context.expose_provenance() };
        let format = tracing_subscriber::fmt().without_time().with_target(false).with_level(false);
        let subscriber = format.with_max_level(Level::WARN).with_writer(move || writer).finish();
        tracing::subscriber::set_global_default(subscriber)
            .map_err(|_| refuse("the warnings have a receiver already"))
    })
}

/// Takes each warning in one write.
#[derive(Clone, Copy)]
struct Writer {
    receive: unsafe extern "C" fn(*const c_char, *mut c_void),
    context: usize,
}

impl Write for Writer {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let message = c_string(String::from_utf8_lossy(event).trim());
        // SAFETY: the caller gave a function that any thread may call with this context.
        unsafe { (self.receive)(message.as_ptr(), ptr::with_exposed_provenance_mut(self.context)) };
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
