//! Qwen2, which Qwen2.5 is too, and Qwen3.

use super::common::{Defaults, Parts};
use crate::Result;
use crate::export::blocks::Architecture;
use crate::export::fields::Fields;

const QWEN2: Defaults = Defaults {
    vocabulary: 151_936,
    mlp_width: 22_016,
    key_heads: Some(32),
    max_context: 32_768,
    ..Defaults::LLAMA
};
const QWEN3: Defaults = Defaults { head_width: Some(128), ..QWEN2 };

pub(super) fn read_qwen2(fields: &mut Fields) -> Result<Architecture> {
    let mut parts = Parts::with_rope(fields, &QWEN2)?;
    parts.attention.has_input_bias = true;
    with_windows(fields, parts)
}

pub(super) fn read_qwen3(fields: &mut Fields) -> Result<Architecture> {
    let mut parts = Parts::with_rope(fields, &QWEN3)?;
    parts.read_attention_bias(fields)?;
    parts.attention.head_norms = Some(["q_norm", "k_norm"]);
    with_windows(fields, parts)
}

/// If the window is on, the later layers slide.
fn with_windows(fields: &Fields, parts: Parts) -> Result<Architecture> {
    let window = match fields.get("use_sliding_window")? {
        Some(true) => fields.nullable("sliding_window", Some(4096))?,
        _ => None,
    };
    let first: usize = fields.get("max_window_layers")?.unwrap_or(28);
    let attentions =
        parts.attentions(fields, window, |layer| window.is_some() && layer >= first)?;
    Ok(parts.with_attentions(attentions))
}
