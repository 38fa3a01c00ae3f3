//! Changes to the JSON inside a `.pt2`, which is then zipped again.

use std::collections::BTreeSet;
use std::io::{Cursor, Read, Write};

use fastrand::Rng;
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{float, integer, list};

/// The archive with a change to its graph, or to its table of weights.
pub fn archive(file: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let victim = if rng.u8(..10) == 0 { "weights_config.json" } else { "models/model.json" };
    let mut old = ZipArchive::new(Cursor::new(file)).ok()?;
    let mut new = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..old.len() {
        let (mut entry, mut bytes) = (old.by_index(index).ok()?, Vec::new());
        let name = entry.name().ok()?.into_owned();
        entry.read_to_end(&mut bytes).ok()?;
        if name.ends_with(victim) {
            let mut document = serde_json::from_slice(&bytes).ok()?;
            change_document(&mut document, rng);
            bytes = serde_json::to_vec(&document).ok()?;
        }
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        new.start_file(name, options).ok()?;
        new.write_all(&bytes).ok()?;
    }
    Some(new.finish().ok()?.into_inner())
}

fn change_document(document: &mut Value, rng: &mut Rng) {
    if rng.u8(..4) > 0 {
        isolate(document, rng);
    }
    for _ in 0..rng.usize(1..3) {
        let part = match rng.u8(..10) {
            0..=3 => "/graph_module/graph/nodes",
            4 => "/graph_module/graph/tensor_values",
            5 => "/graph_module/graph",
            6 => "",
            _ => {
                change_everywhere(document, rng);
                continue;
            }
        };
        let part = if document.pointer(part).is_some() { part } else { "" };
        change(document.pointer_mut(part).unwrap(), rng);
    }
}

/// Keeps one node, whose tensors become the inputs. That is quick to run, and its arguments can
/// change without another node refusing the result.
fn isolate(document: &mut Value, rng: &mut Rng) -> Option<()> {
    let graph = document.pointer_mut("/graph_module/graph")?;
    let nodes = graph.get("nodes")?.as_array().filter(|nodes| nodes.len() > 1)?;
    let node = rng.choice(nodes)?.clone();
    let mut tensors = graph.get("tensor_values")?.as_object()?.clone();
    let names = |part: &str| {
        let texts = descendants(&node[part]).into_iter().filter_map(Value::as_str);
        BTreeSet::from_iter(texts.filter(|name| tensors.contains_key(*name)).map(String::from))
    };
    let [inputs, outputs] = ["inputs", "outputs"].map(names);
    tensors.retain(|name, _| inputs.contains(name) || outputs.contains(name));
    let arguments = |names: &BTreeSet<String>| {
        Vec::from_iter(names.iter().map(|name| json!({ "as_tensor": { "name": name } })))
    };
    let specs = |kind: &str, names| {
        Vec::from_iter(arguments(names).iter().map(|arg| json!({ kind: { "arg": arg } })))
    };
    document["graph_module"] = json!({
        "graph": {
            "inputs": arguments(&inputs),
            "outputs": arguments(&outputs),
            "nodes": [node],
            "tensor_values": tensors,
            "sym_int_values": {},
        },
        "signature": {
            "input_specs": specs("user_input", &inputs),
            "output_specs": specs("user_output", &outputs),
        },
        "module_call_graph": [],
    });
    Some(())
}

fn descendants(value: &Value) -> Vec<&Value> {
    let (mut all, mut next) = (vec![value], 0);
    while let Some(&value) = all.get(next) {
        match value {
            Value::Array(items) => all.extend(items),
            Value::Object(fields) => all.extend(fields.values()),
            _ => {}
        }
        next += 1;
    }
    all
}

/// Calls `visit` with each value, parents first, and with the key that it is or its list is under.
fn walk(key: &str, value: &mut Value, visit: &mut dyn FnMut(&str, &mut Value)) {
    visit(key, value);
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(key, item, visit)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, item)| walk(key, item, visit)),
        _ => {}
    }
}

/// Whether changing a value under `key` can mean something to the importer.
fn matters(key: &str, value: &Value) -> bool {
    let is_read = !["kind", "name", "requires_grad", "type", "index", "layout"].contains(&key);
    is_read && (!value.is_object() || ["arg", "as_tensor"].contains(&key))
}

/// Changes one value, often to another that has the same key.
fn change(root: &mut Value, rng: &mut Rng) -> Option<()> {
    let mut keys = Vec::new();
    walk("", root, &mut |key, value| keys.extend(matters(key, value).then(|| key.to_owned())));
    let chosen = rng.choice(0..keys.len())?;
    let mut peers = Vec::new();
    walk("", root, &mut |key, value| peers.extend((key == keys[chosen]).then(|| value.clone())));
    let mut seen = 0;
    walk("", root, &mut |key, value| {
        if seen <= chosen && matters(key, value) {
            if seen == chosen {
                change_value(value, &peers, rng);
            }
            seen += 1;
        }
    });
    Some(())
}

fn change_value(value: &mut Value, peers: &[Value], rng: &mut Rng) -> Option<()> {
    match value {
        Value::Bool(truth) => *truth = !*truth,
        Value::Number(number) => match number.as_i64() {
            Some(old) => *value = integer(old, rng).into(),
            // JSON has no infinities, so PyTorch writes them as text.
            None => *value = float(rng).to_string().into(),
        },
        Value::Array(items) => list(items, rng)?,
        Value::String(text) if rng.bool() => {
            let mut parts = Vec::from_iter(text.split_inclusive(['(', ')', ',']).map(String::from));
            match rng.bool() {
                true => list(&mut parts, rng)?,
                false => *rng.choice(&mut parts)? = format!("Integer({})", integer(0, rng)),
            }
            *text = parts.concat();
        }
        Value::Object(_) if rng.bool() => {
            let (int, float) = (integer(0, rng), float(rng).to_string());
            *value = rng.choice([
                json!({ "as_none": true }),
                json!({ "as_int": int }),
                json!({ "as_ints": [int] }),
                json!({ "as_ints": [] }),
                json!({ "as_float": float }),
            ])?;
        }
        _ => *value = rng.choice(peers)?.clone(),
    }
    Some(())
}

/// Replaces one size or one type wherever it appears, so that its mentions still agree.
fn change_everywhere(root: &mut Value, rng: &mut Rng) -> Option<()> {
    let keys: &[&str] = rng.choice([&["as_int"][..], &["as_int", "as_ints"], &["dtype"]])?;
    let mut numbers = Vec::new();
    walk("", root, &mut |key, value| {
        numbers.extend(value.as_i64().filter(|_| keys.contains(&key)))
    });
    let old = rng.choice(numbers)?;
    let new = if keys == ["dtype"] { rng.i64(1..14) } else { integer(old, rng) };
    walk("", root, &mut |key, value| {
        if keys.contains(&key) && *value == old {
            *value = new.into();
        }
    });
    Some(())
}
