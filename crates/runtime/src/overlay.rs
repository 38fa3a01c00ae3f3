//! Checks that replacement weights fit, before any of them is used.

use unladen_backend_api::{Error, ErrorKind, Requirements, Result};
use unladen_data_map::NamedDataMap;
use unladen_data_map::internal::Key;
use unladen_program::Program;

/// How many stray keys an error shows.
const SHOWN: usize = 8;

pub(crate) fn check(
    overlay: &dyn NamedDataMap,
    base: &dyn NamedDataMap,
    program: &Program,
    required: &Requirements,
) -> Result<()> {
    let mut strays = Vec::new();
    for (key, entry) in overlay.entries() {
        let (required, replaced) = (required.keys.get(key), base.get(key));
        let layout = (replaced.as_ref().and_then(|replaced| replaced.layout().copied()))
            .or(required.and_then(|required| required.layout));
        let len = (required.map(|required| required.len))
            .or(replaced.map(|replaced| replaced.bytes().len()))
            .or(program.named_data().get(key).map(|bytes| bytes.len()));
        match (layout, len) {
            (Some(layout), _) => drop(entry.require_layout(key, &layout)?),
            // What an export attaches, such as a tokenizer, is no weight and has no fixed length.
            (None, Some(_)) if required.is_none() && Key(key).is_reserved() => {}
            (None, Some(len)) => drop(entry.require_len(key, len)?),
            (None, None) => strays.push(key),
        }
    }
    if strays.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the overlay {} replaces nothing in {} or its data with {} of its keys, such as {:?}; \
         was it made for another program?",
        overlay.sources().join(", "),
        program.name(),
        strays.len(),
        &strays[..strays.len().min(SHOWN)],
    );
    Err(Error::new(ErrorKind::DataMismatch, message))
}
