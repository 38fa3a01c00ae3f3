//! Hands warnings, and the message of a panic, to JavaScript.

use std::io::{self, Write};

use tracing::Level;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console)]
    fn warn(prefix: &str, message: &str);
}

#[wasm_bindgen(raw_module = "../js/handle.js")]
extern "C" {
    #[wasm_bindgen(js_name = notePanic)]
    fn note_panic(message: &str);
}

#[wasm_bindgen(start)]
fn start() {
    // A panic cannot unwind here. It ends in a trap, which has no message of its own.
    std::panic::set_hook(Box::new(|panic| note_panic(&panic.to_string())));
    let format = tracing_subscriber::fmt().without_time().with_target(false).with_level(false);
    let subscriber = format.with_max_level(Level::WARN).with_writer(|| Console).finish();
    // Nothing else in this module sets one.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Takes each warning in one write.
struct Console;

impl Write for Console {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        warn("unladen:", String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
