//! Gemma 3: mostly sliding layers, a rope for each kind of layer, and a norm after every block.

use std::sync::Arc;

use super::common::{Defaults, FULL, Parts, SLIDING};
use crate::Result;
use crate::export::blocks::{Architecture, Norms};
use crate::export::fields::{Fields, Json};
use crate::export::rope::{Rope, RopeDefaults};

const DEFAULTS: Defaults = Defaults {
    vocabulary: 262_208,
    width: 2304,
    mlp_width: 9216,
    layers: 26,
    heads: 8,
    key_heads: Some(4),
    head_width: Some(256),
    max_context: 131_072,
    activation: Some(("hidden_activation", "gelu_pytorch_tanh")),
    is_tied: true,
    theta: 1_000_000.0,
    ..Defaults::LLAMA
};

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    let mut parts = Parts::read(fields, &DEFAULTS)?;
    parts.read_attention_bias(fields)?;
    parts.attention.head_norms = Some(["q_norm", "k_norm"]);
    let divisor = fields.positive("query_pre_attn_scalar")?.unwrap_or(256.0);
    fields.note("query_pre_attn_scalar", divisor);
    parts.attention.scale = Some(divisor.sqrt().recip());

    let decoder = &mut parts.decoder;
    decoder.norms = Norms {
        is_zero_centred: true,
        after_mixer: Some("post_attention_layernorm"),
        before_mlp: "pre_feedforward_layernorm",
        after_mlp: Some("post_feedforward_layernorm"),
        ..decoder.norms
    };
    decoder.scales.embedding = (decoder.width as f64).sqrt();
    // transformers reads `attn_logit_softcapping` too, but never applies it.
    decoder.scales.logit_cap = fields.positive("final_logit_softcapping")?;
    if let Some(cap) = decoder.scales.logit_cap {
        fields.note("final_logit_softcapping", cap);
    }

    let window = fields.nullable("sliding_window", Some(4096))?;
    let period = fields.period("sliding_window_pattern", 6)?;
    let mut attentions = parts.attentions(fields, window, |at| !(at + 1).is_multiple_of(period))?;
    let local_theta = fields.positive("rope_local_base_freq")?.unwrap_or(10_000.0);
    let local = rope(fields, SLIDING, RopeDefaults { theta: local_theta, ..parts.rope_defaults })?;
    let global = rope(fields, FULL, parts.rope_defaults)?;
    for attention in &mut attentions {
        let rope = if attention.window.is_some() { &local } else { &global };
        attention.rope = Some(Arc::clone(rope));
    }
    Ok(parts.with_attentions(attentions))
}

/// The rope of one kind of layer.
fn rope(fields: &Fields, kind: &str, defaults: RopeDefaults) -> Result<Arc<Rope>> {
    let all = fields.object("rope_parameters")?;
    let mut parameters = all.object(kind)?;
    if !all.is_on(kind) {
        parameters.set("rope_type", Json::Text("default".into()));
    }
    if kind == FULL {
        parameters.update(fields.object("rope_scaling")?);
    }
    // transformers looks for this switch of YaRN's beside the kinds, and not among a kind's fields.
    parameters.set("truncate", Json::Bool(all.get("truncate")?.unwrap_or(true)));
    let rope = Rope::read(&parameters, defaults)?;
    fields.note_object(&format!("rope_parameters.{kind}"), parameters);
    Ok(Arc::new(rope))
}
