//! Granite 3, which is Llama with four multipliers, and the members of Granite 4 that are like it.

use super::common::{Defaults, Parts, rope_parameters};
use super::llama;
use crate::Result;
use crate::export::blocks::{Architecture, Mlp, MlpInputs};
use crate::export::fields::{Fields, Json};

pub(super) fn read_granite3(fields: &mut Fields) -> Result<Architecture> {
    with_multipliers(fields, llama::windowless_parts(fields)?)
}

/// Of a config that may also ask for experts and Mamba layers, as it does by default.
pub(super) fn read_granite4(fields: &mut Fields) -> Result<Architecture> {
    fields.rename("layers_block_type", "layer_types");
    let experts: usize = fields.get("num_local_experts")?.unwrap_or(8);
    if experts > 0 {
        return Err(fields.unsupported("num_local_experts", experts));
    }
    // The usual field is the width of an expert.
    let mlp_width = fields.size("shared_intermediate_size", 1024)?;
    fields.set("intermediate_size", Json::Number(mlp_width as f64));

    let mut parts = Parts::read(fields, &Defaults::LLAMA)?;
    if parts.layers_of_kind(fields, "linear_attention", |_| true)?.contains(&true) {
        return Err(fields.unsupported("layer_types", "mamba"));
    }
    if fields.get::<String>("position_embedding_type")?.as_deref() == Some("rope") {
        parts.set_rope(fields, rope_parameters(fields)?)?;
    }
    parts.read_attention_bias(fields)?;
    parts.decoder.mlp = Mlp {
        inputs: MlpInputs::Fused("shared_mlp.input_linear"),
        down: "shared_mlp.output_linear",
        ..parts.decoder.mlp
    };
    with_multipliers(fields, parts)
}

fn with_multipliers(fields: &Fields, mut parts: Parts) -> Result<Architecture> {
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
