//! Qwen3.5: the gated delta rule in most layers, and gated attention in the rest.

use super::common::{Defaults, Parts};
use crate::Result;
use crate::export::blocks::{Architecture, AttentionInputs, DeltaRule, Mixer};
use crate::export::fields::Fields;

const DEFAULTS: Defaults = Defaults {
    vocabulary: 248_320,
    mlp_width: 12_288,
    heads: 16,
    key_heads: Some(4),
    head_width: Some(256),
    max_context: 32_768,
    rotary_share: Some(0.25),
    ..Defaults::LLAMA
};

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    // `mrope_section` shares the pairs among an image's three axes, which agree for text.
    let mut parts = Parts::with_rope(fields, &DEFAULTS)?;
    parts.read_attention_bias(fields)?;
    parts.attention.inputs = AttentionInputs::Gated;
    parts.attention.head_norms = Some(["q_norm", "k_norm"]);
    parts.decoder.norms.is_zero_centred = true;

    let rule = DeltaRule {
        key_heads: fields.count("linear_num_key_heads", 16)?,
        key_width: fields.count("linear_key_head_dim", 128)?,
        value_heads: fields.count("linear_num_value_heads", 32)?,
        value_width: fields.count("linear_value_head_dim", 128)?,
        taps: fields.count("linear_conv_kernel_dim", 4)?,
        activation: parts.decoder.mlp.activation,
    };
    if !rule.value_heads.is_multiple_of(rule.key_heads) {
        let problem = format!("{} heads cannot share {}", rule.value_heads, rule.key_heads);
        return Err(fields.malformed("linear_num_key_heads", problem));
    }
    let period = fields.period("full_attention_interval", 4)?;
    let by_default = |layer: usize| !(layer + 1).is_multiple_of(period);
    let is_linear = parts.layers_of_kind(fields, "linear_attention", by_default)?;
    Ok(parts.hybrid(&Mixer::DeltaRule(rule), &is_linear))
}
