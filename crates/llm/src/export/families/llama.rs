//! Llama, which SmolLM2 and TinyLlama are too.

use super::common::{Defaults, Parts};
use crate::Result;
use crate::export::blocks::Architecture;
use crate::export::fields::Fields;

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    Ok(parts(fields, &Defaults::LLAMA)?.uniform())
}

/// Llama's blocks, with the biases that the config asks for.
pub(super) fn parts(fields: &Fields, defaults: &Defaults) -> Result<Parts> {
    let mut parts = Parts::with_rope(fields, defaults)?;
    parts.read_attention_bias(fields)?;
    parts.decoder.mlp.has_bias = fields.flag("mlp_bias", false)?;
    Ok(parts)
}
