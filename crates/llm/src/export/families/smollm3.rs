//! SmolLM3: Llama in which every few layers have no rope.

use super::common::Defaults;
use super::llama;
use crate::Result;
use crate::export::blocks::Architecture;
use crate::export::fields::Fields;

const DEFAULTS: Defaults = Defaults {
    vocabulary: 128_256,
    width: 2048,
    layers: 36,
    heads: 16,
    key_heads: Some(4),
    max_context: 32_768,
    is_tied: true,
    theta: 2_000_000.0,
    ..Defaults::LLAMA
};

pub(super) fn read(fields: &mut Fields) -> Result<Architecture> {
    let parts = llama::parts(fields, &DEFAULTS)?;
    // Despite the field's name, 1 marks a layer that has a rope.
    let has_rope: Vec<bool> = match fields.per_layer::<usize>("no_rope_layers", parts.layers)? {
        Some(marks) => marks.into_iter().map(|mark| mark != 0).collect(),
        None => {
            let interval = fields.period("no_rope_layer_interval", 4)?;
            (1..=parts.layers).map(|number| !number.is_multiple_of(interval)).collect()
        }
    };
    fields.note_list("no_rope_layers", has_rope.iter().map(|&it| u8::from(it)));

    let window = fields.get("sliding_window")?;
    let uses_window = fields.get("use_sliding_window")? == Some(true) && window.is_some();
    let mut attentions = parts.attentions(fields, window, |at| uses_window && !has_rope[at])?;
    for (attention, has_rope) in attentions.iter_mut().zip(has_rope) {
        attention.rope.take_if(|_| !has_rope);
    }
    Ok(parts.with_attentions(attentions))
}
