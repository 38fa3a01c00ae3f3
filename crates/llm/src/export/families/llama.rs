//! Llama, which SmolLM2 and TinyLlama are too.

use super::common::{Defaults, Parts};
use crate::Result;
use crate::export::blocks::Architecture;
use crate::export::fields::Fields;

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    Ok(windowless_parts(fields)?.uniform())
}

/// For a family that has no window. Given one all the same, transformers cuts its cache to that but
/// not its mask, so past the window its result depends on how the text is cut into calls.
pub(super) fn windowless_parts(fields: &Fields) -> Result<Parts> {
    let mut parts = parts(fields, &Defaults::LLAMA)?;
    if let Some(window) = fields.get::<usize>("sliding_window")? {
        parts.decoder.max_context = parts.decoder.max_context.min(window);
    }
    Ok(parts)
}

/// Llama's blocks, with the biases that the config asks for.
pub(super) fn parts(fields: &Fields, defaults: &Defaults) -> Result<Parts> {
    let mut parts = Parts::with_rope(fields, defaults)?;
    parts.read_attention_bias(fields)?;
    parts.decoder.mlp.has_bias = fields.flag("mlp_bias", false)?;
    Ok(parts)
}
