//! Granite 3: Llama with four multipliers.

use super::common::Defaults;
use super::llama;
use crate::Result;
use crate::export::blocks::Architecture;
use crate::export::fields::Fields;

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    let mut parts = llama::parts(fields, &Defaults::LLAMA)?;
    parts.attention.scale = Some(fields.number("attention_multiplier", 1.0)?);
    let scales = &mut parts.decoder.scales;
    scales.embedding = fields.factor("embedding_multiplier")?;
    scales.residual = fields.factor("residual_multiplier")?;
    scales.logits = fields.factor("logits_scaling")?.recip();
    if !scales.logits.is_finite() {
        return Err(fields.malformed("logits_scaling", "logits cannot be divided by 0"));
    }
    Ok(parts.uniform())
}
