//! Keeps true what a program from our exporter says about where its weights are.

use std::collections::HashMap;

use serde_json::Value;
use unladen_tensor::Bytes;

use super::rewrite::Home;

/// `description`, after the weights with these keys have gone to these homes.
///
/// A refit writes each weight under its old key, so the program stops being swappable as soon as
/// it no longer reads one of them.
pub(super) fn update(description: &Bytes, homes: &HashMap<&str, &Home>) -> Bytes {
    let Ok(Value::Object(mut fields)) = serde_json::from_slice(description) else {
        return description.clone();
    };
    let mut has_lost_a_key = false;
    let constants = fields.get_mut("constants").and_then(Value::as_object_mut);
    for (key, record) in constants.into_iter().flatten() {
        match (homes.get(key.as_str()), record) {
            (Some(Home::External(new)), Value::Object(record)) if new == key => {
                record.remove("in_program");
            }
            (Some(Home::Unmoved) | None, _) => {}
            _ => has_lost_a_key = true,
        }
    }
    if has_lost_a_key {
        fields.insert("swappable".into(), false.into());
    }
    Value::Object(fields).to_string().into_bytes().into()
}
