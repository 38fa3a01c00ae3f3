//! Ends the process tidily on Ctrl-C. Windows lets nobody cut a file that is mapped.

use std::io;
use std::sync::Mutex;

use unladen::data::internal::abandon_outputs;

/// What a process that does not catch Ctrl-C ends with.
const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;

static GENTLE_STOP: Mutex<Option<Box<dyn Fn() + Send>>> = Mutex::new(None);

pub(crate) fn watch() -> io::Result<()> {
    let end = || {
        if let Some(stop) = GENTLE_STOP.lock().ok().and_then(|mut stop| stop.take()) {
            return stop();
        }
        abandon_outputs();
        std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed());
    };
    ctrlc::set_handler(end).map_err(io::Error::other)
}

/// Makes the first Ctrl-C call `stop`, and leave the process to end by itself.
pub(crate) fn stop_gently(stop: impl Fn() + Send + Sync + 'static) {
    if let Ok(mut slot) = GENTLE_STOP.lock() {
        *slot = Some(Box::new(stop));
    }
}

pub(crate) fn give_way() {}
