//! Phi-3, which Phi-3.5 and Phi-4-mini are too: fused projections, partial rotation and LongRoPE.

use super::common::{Defaults, Parts, require_window, rope_parameters};
use crate::Result;
use crate::export::blocks::{Architecture, AttentionInputs, MlpInputs};
use crate::export::fields::{Fields, Json};
use crate::export::rope::{self, ORIGINAL_CONTEXT};

const DEFAULTS: Defaults = Defaults {
    vocabulary: 32_064,
    width: 3072,
    mlp_width: 8192,
    max_context: 4096,
    epsilon: ("rms_norm_eps", 1e-5),
    rotary_share: Some(1.0),
    ..Defaults::LLAMA
};

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    // This default overrules even a value among the rope's own parameters.
    if !fields.is_on(ORIGINAL_CONTEXT) {
        fields.set(ORIGINAL_CONTEXT, Json::Number(4096.0));
    }
    let mut parameters = rope_parameters(fields)?;
    // The first checkpoints had other names for LongRoPE.
    if ["su", "yarn"].contains(&rope::kind(&parameters)?.as_str()) {
        parameters.set("rope_type", Json::Text("longrope".into()));
    }
    let mut parts = Parts::read(fields, &DEFAULTS)?;
    parts.set_rope(fields, parameters)?;

    if let Some(window) = fields.get("sliding_window")? {
        parts.attention.window = Some(require_window(fields, Some(window))?);
    }
    parts.attention.inputs = AttentionInputs::Fused;
    parts.decoder.mlp.inputs = MlpInputs::Fused("mlp.gate_up_proj");
    Ok(parts.uniform())
}
