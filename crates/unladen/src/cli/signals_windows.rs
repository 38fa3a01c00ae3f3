//! Ends the process tidily on Ctrl-C. Windows lets nobody cut a file that is mapped.

use std::io;

use unladen::data::internal::abandon_outputs;

/// What a process that does not catch Ctrl-C ends with.
const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;

pub(crate) fn watch() -> io::Result<()> {
    let end = || {
        abandon_outputs();
        std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed());
    };
    ctrlc::set_handler(end).map_err(io::Error::other)
}

pub(crate) fn give_way() {}
