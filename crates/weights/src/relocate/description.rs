//! Keeps true what a program from our exporter says about where its weights are.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use unladen_tensor::Bytes;

use super::inventory::Weight;
use super::rewrite::Home;
use crate::output::Item;

/// `description`, after `weights` have gone to these homes.
///
/// A refit writes each weight under its old key, so the program stops being swappable as soon as
/// it no longer reads one of them.
pub(super) fn update(description: &Bytes, weights: &[Weight], homes: &[Home]) -> Bytes {
    let Ok(Value::Object(mut fields)) = serde_json::from_slice(description) else {
        return description.clone();
    };
    let mut is_swappable = fields.get("swappable") == Some(&Value::Bool(true));
    if let Some(constants) = fields.get_mut("constants").and_then(Value::as_object_mut) {
        is_swappable &= follow_moves(constants, weights, homes);
        for (weight, home) in weights.iter().zip(homes).filter(|_| is_swappable) {
            if let Home::External(key) = home {
                constants.entry(key).or_insert_with(|| literal_record(&weight.item));
            }
        }
    }
    fields.insert("swappable".into(), is_swappable.into());
    Value::Object(fields).to_string().into_bytes().into()
}

/// Updates the records that there are, and tells whether all that have a form kept their keys.
fn follow_moves(constants: &mut Map<String, Value>, weights: &[Weight], homes: &[Home]) -> bool {
    let homes = HashMap::<_, _>::from_iter(weights.iter().map(|it| &it.item.key).zip(homes));
    let mut has_its_keys = true;
    constants.retain(|key, record| {
        match (homes.get(key), record) {
            (Some(Home::External(new)), Value::Object(record)) if new == key => {
                record.remove("in_program");
            }
            (Some(Home::Unmoved) | None, _) => {}
            (_, record) if record.get("form").is_none() => return false,
            _ => has_its_keys = false,
        }
        true
    });
    has_its_keys
}

/// No checkpoint holds this constant, so a refit has to copy it from the present data.
fn literal_record(item: &Item) -> Value {
    match item.layout {
        Some(layout) => json!({ "dtype": layout.dtype().to_string(), "shape": layout.shape()[..] }),
        None => json!({ "dtype": "u8", "shape": [item.contents.bytes().len()] }),
    }
}
