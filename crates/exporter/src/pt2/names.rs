//! Names for a method's outputs, from the Python containers that held them.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::schema::GraphModule;

#[derive(Deserialize)]
struct Tree {
    /// A leaf has no type.
    #[serde(rename = "type")]
    kind: Option<String>,
    context: Value,
    children_spec: Vec<Tree>,
}

/// One name for each of `count` outputs: `logits` for the key of a dictionary or the field of a
/// named tuple, `output_1` for a position, and `hidden.0` for what is nested.
pub(super) fn output_names(module: &GraphModule, count: usize) -> Vec<String> {
    let mut names = Vec::new();
    let signature = module.module_call_graph.first().and_then(|call| call.signature.as_ref());
    if let Some(Ok((_, tree))) =
        signature.map(|it| serde_json::from_str::<(u32, Tree)>(&it.out_spec))
    {
        collect(module, &tree, None, &mut names);
    }
    if names.len() == count && names.iter().collect::<HashSet<_>>().len() == count {
        names
    } else {
        (0..count).map(|index| format!("output_{index}")).collect()
    }
}

fn collect(module: &GraphModule, tree: &Tree, path: Option<String>, names: &mut Vec<String>) {
    if tree.kind.is_none() {
        return names.push(path.unwrap_or_else(|| "output".into()));
    }
    let keys = keys(module, tree).filter(|keys| keys.len() == tree.children_spec.len());
    for (index, child) in tree.children_spec.iter().enumerate() {
        let path = match (&path, keys.as_ref().map(|keys| &keys[index])) {
            (Some(path), Some(key)) => format!("{path}.{key}"),
            (Some(path), None) => format!("{path}.{index}"),
            // A number would be taken for a position in a file of outputs.
            (None, Some(key)) if key.parse::<usize>().is_ok() => format!("output_{key}"),
            (None, Some(key)) => key.clone(),
            (None, None) => format!("output_{index}"),
        };
        collect(module, child, Some(path), names);
    }
}

fn keys(module: &GraphModule, tree: &Tree) -> Option<Vec<String>> {
    let context = tree.context.as_str()?;
    if let Some(tuple) = module.treespec_namedtuple_fields.get(context) {
        return Some(tuple.field_names.clone());
    }
    let keys: Vec<Value> = serde_json::from_str(context).ok()?;
    // A dataclass lists the fields that are set, and then those that are `None`.
    let keys = keys.first().and_then(Value::as_array).unwrap_or(&keys);
    Some(keys.iter().map(|key| key.as_str().map_or_else(|| key.to_string(), Into::into)).collect())
}
