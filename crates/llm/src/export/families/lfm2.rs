//! LFM2: short convolutions in most layers, and attention in the rest.

use super::common::{Defaults, Parts};
use crate::Result;
use crate::export::blocks::{Architecture, Mixer, Mlp, MlpInputs, Norms, ShortConvolution};
use crate::export::fields::{Fields, Json};

const DEFAULTS: Defaults = Defaults {
    vocabulary: 65_536,
    width: 2560,
    mlp_width: 12_288,
    key_heads: Some(8),
    max_context: 128_000,
    epsilon: ("norm_eps", 1e-5),
    activation: None,
    is_tied: true,
    theta: 1_000_000.0,
    ..Defaults::LLAMA
};

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    fields.rename("tie_embedding", "tie_word_embeddings");
    fields.rename("block_ff_dim", "intermediate_size");
    if fields.get("block_auto_adjust_ff_dim")?.unwrap_or(true) {
        fields.set("intermediate_size", Json::Number(adjusted_mlp_width(fields)?));
    }
    let mut parts = Parts::with_rope(fields, &DEFAULTS)?;
    parts.attention.head_norms = Some(["q_layernorm", "k_layernorm"]);
    parts.attention.output = "out_proj";
    let decoder = &mut parts.decoder;
    decoder.mlp = Mlp {
        inputs: MlpInputs::Separate { gate: "feed_forward.w1", up: "feed_forward.w3" },
        down: "feed_forward.w2",
        ..decoder.mlp
    };
    decoder.norms = Norms {
        before_mixer: "operator_norm",
        before_mlp: "ffn_norm",
        last: "model.embedding_norm",
        ..decoder.norms
    };

    let convolution = ShortConvolution {
        taps: fields.count("conv_L_cache", 3)?,
        has_bias: fields.flag("conv_bias", false)?,
    };
    let attending: Option<Vec<usize>> = fields.get("full_attn_idxs")?;
    let by_default = |layer| attending.as_ref().is_some_and(|layers| !layers.contains(&layer));
    let convolves = parts.layers_of_kind(fields, "conv", by_default)?;
    Ok(parts.hybrid(&Mixer::ShortConvolution(convolution), &convolves))
}

/// Two thirds of the config's width, scaled and rounded up.
fn adjusted_mlp_width(fields: &Fields) -> Result<f64> {
    let width = (2 * fields.size("intermediate_size", DEFAULTS.mlp_width)? / 3) as f64;
    let Some(multiplier) = fields.nullable("block_ffn_dim_multiplier", Some(1.0))? else {
        return Ok(width);
    };
    let unit = fields.positive("block_multiple_of")?.unwrap_or(256.0);
    Ok(((multiplier * width).trunc() / unit).ceil() * unit)
}
