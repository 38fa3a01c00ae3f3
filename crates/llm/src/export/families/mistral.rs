//! Mistral, in which all layers slide or none, and Ministral, in which some do.

use super::common::{Defaults, Parts};
use crate::Result;
use crate::export::blocks::Architecture;
use crate::export::fields::Fields;

const DEFAULTS: Defaults =
    Defaults { mlp_width: 14_336, key_heads: Some(8), max_context: 131_072, ..Defaults::LLAMA };

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    let parts = Parts::with_rope(fields, &DEFAULTS)?;
    let window = fields.nullable("sliding_window", Some(4096))?;
    let attentions = parts.attentions(fields, window, |_| window.is_some())?;
    Ok(parts.with_attentions(attentions))
}
