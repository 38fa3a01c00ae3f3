//! Applies a patch.

use std::io::Cursor;

use unladen::patch::Patch;

use crate::accept;

/// What the seeds are patches for.
const BASE: &[u8] = include_bytes!("../../tests/corpus/refit/float_before/model.ptd");

/// Returns how many bytes were written, before any refusal.
pub fn apply_patch(input: &[u8]) -> usize {
    let Some(patch) = accept(Patch::read(input)) else { return 0 };
    let promised = patch.result().len;
    let mut result = Vec::new();
    let outcome = accept(patch.apply(Cursor::new(BASE), &mut result));
    assert!(result.len() as u64 <= promised);
    assert!(outcome.is_none() || result.len() as u64 == promised);
    result.len()
}
