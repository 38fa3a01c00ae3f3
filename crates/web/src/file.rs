//! A file that arrives in pieces, straight into the place where its weights will be read.

use js_sys::Uint8Array;
use unladen::{ErrorKind, Source};
use wasm_bindgen::prelude::*;

use crate::error::{Failure, Result};

/// Weights are aligned within their file, so the file starts on a cache line.
const ALIGN: usize = 64;

#[wasm_bindgen]
#[derive(Default)]
pub(crate) struct FileBuffer {
    name: String,
    /// Some padding, and then the file.
    bytes: Vec<u8>,
    start: usize,
}

#[wasm_bindgen]
impl FileBuffer {
    /// An empty file, which errors call `name`.
    #[wasm_bindgen(constructor)]
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Refuses a length that no buffer can have. JavaScript's numbers hold more than a `usize` does.
    #[wasm_bindgen(js_name = requireLength)]
    pub fn require_length(&self, len: f64) -> Result<()> {
        if len > (isize::MAX as usize - ALIGN) as f64 {
            return Err(self.no_room(len, "a file must be under 2 GiB"));
        }
        Ok(())
    }

    /// Makes room for `len` bytes in all.
    pub fn reserve(&mut self, len: f64) -> Result<()> {
        self.require_length(len)?;
        let mut bytes = Vec::<u8>::new();
        if bytes.try_reserve_exact(len as usize + ALIGN).is_err() {
            let rule = "all that is open must fit in 4 GiB, and in what the browser allows";
            return Err(self.no_room(len, rule));
        }
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGN;
        bytes.resize(start, 0);
        bytes.extend_from_slice(self.as_ref());
        (self.bytes, self.start) = (bytes, start);
        Ok(())
    }

    /// Adds a piece, for which room has been reserved.
    pub fn append(&mut self, piece: &Uint8Array) {
        let end = self.bytes.len();
        self.bytes.resize(end + piece.length() as usize, 0);
        piece.copy_to(&mut self.bytes[end..]);
    }
}

impl FileBuffer {
    /// Moves the contents out, so that JavaScript frees a buffer alike whether it was used or not.
    pub(crate) fn take(&mut self) -> Source {
        let file = std::mem::take(self);
        let name = file.name.clone();
        Source::memory(file).named(name)
    }

    fn no_room(&self, len: f64, rule: &str) -> Failure {
        let name = &self.name;
        let problem = format!("there is no room for {len} bytes of {name}: in WebAssembly, {rule}");
        Failure::new(ErrorKind::Limit, problem)
    }
}

impl AsRef<[u8]> for FileBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}
