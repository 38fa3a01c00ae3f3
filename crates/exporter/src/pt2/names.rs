//! The Python containers that held a method's inputs and outputs, and the names that they give.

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

/// Which of the flattened arguments a path such as `extra['bias']` leads to. An index is a key too.
pub(super) fn argument_position(module: &GraphModule, path: &[String]) -> Option<usize> {
    let signature = module.module_call_graph.first()?.signature.as_ref()?;
    let (_, tree) = serde_json::from_str::<(u32, Tree)>(&signature.in_spec).ok()?;
    let names = signature.forward_arg_names.as_deref().unwrap_or_default();
    let named = |name: &str| names.iter().position(|own| own == name);

    let (first, rest) = path.split_first()?;
    let (argument, rest) = match (named(first), rest) {
        (Some(argument), _) => (argument, rest),
        (None, [index]) if first == "flat_args" => return index.parse().ok(),
        // One of `*args` is listed as `args_0`, and one of `**kwargs` under its keyword.
        (None, [key, rest @ ..]) => {
            (named(&format!("{first}_{key}")).or_else(|| named(key))?, rest)
        }
        (None, []) => return None,
    };
    let arguments: Vec<_> = tree.children_spec.iter().flat_map(|it| &it.children_spec).collect();
    let mut position: usize = arguments.get(..argument)?.iter().map(|it| it.leaf_count()).sum();
    let mut tree = *arguments.get(argument)?;
    for key in rest {
        let by_key = keys(module, tree).and_then(|keys| keys.iter().position(|own| own == key));
        let child = by_key.or_else(|| key.parse().ok())?;
        position += tree.children_spec.get(..child)?.iter().map(Tree::leaf_count).sum::<usize>();
        tree = tree.children_spec.get(child)?;
    }
    tree.kind.is_none().then_some(position)
}

impl Tree {
    fn leaf_count(&self) -> usize {
        match self.kind {
            Some(_) => self.children_spec.iter().map(Self::leaf_count).sum(),
            None => 1,
        }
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
