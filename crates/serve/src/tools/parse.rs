//! Reads calls in the notations of all families. Each is known by how it begins.

use serde_json::{Map, Value};

use super::dialect::{DIALECTS, Dialect};
use super::{Call, Tools, is_part_of_name, python};

/// The calls with which `text` begins, and the text that follows them.
pub(super) fn calls<'a>(text: &'a str, tools: &Tools) -> Option<(Vec<Call>, &'a str)> {
    let mut calls = Vec::new();
    let mut rest = text;
    while let Some((found, after)) = group(rest, tools) {
        calls.extend(found);
        rest = after;
    }
    let rest = if rest.trim().is_empty() { "" } else { rest };
    (!calls.is_empty()).then_some((calls, rest))
}

/// What one pair of markers holds.
fn group<'a>(text: &'a str, tools: &Tools) -> Option<(Vec<Call>, &'a str)> {
    let text = text.trim_start().trim_start_matches(';').trim_start();
    let dialect = DIALECTS.iter().find(|dialect| text.starts_with(dialect.open));
    let body = text[dialect.map_or(0, |it| it.open.len())..].trim_start();
    let (calls, rest) = objects(body)
        .or_else(|| python::calls(body))
        .or_else(|| tagged(body, tools))
        .or_else(|| name_and_object(body))?;
    if calls.is_empty() || calls.iter().any(|call| tools.function(&call.name).is_none()) {
        return None;
    }
    let closed = |dialect: &Dialect| rest.trim_start().strip_prefix(dialect.close?);
    Some((calls, dialect.and_then(closed).unwrap_or(rest)))
}

/// `{"name": "f", "arguments": {"x": 1}}`, or a list of such.
fn objects(text: &str) -> Option<(Vec<Call>, &str)> {
    let (value, rest) = leading_json(text)?;
    let items = match value {
        Value::Array(items) => items,
        one => vec![one],
    };
    Some((items.iter().map(call_of).collect::<Option<_>>()?, rest))
}

fn call_of(object: &Value) -> Option<Call> {
    let name = object.get("name")?.as_str()?.to_owned();
    let arguments = match object.get("arguments").or(object.get("parameters")) {
        Some(Value::String(text)) => serde_json::from_str(text).ok()?,
        Some(arguments) => arguments.as_object()?.clone(),
        None if object.as_object()?.len() == 1 => Map::new(),
        None => return None,
    };
    Some(Call { name, arguments })
}

/// `f[ARGS]{"x": 1}`, where the word between is most often a special token and so left out.
fn name_and_object(text: &str) -> Option<(Vec<Call>, &str)> {
    let (name, rest) = text.split_at(text.find(|it| !is_part_of_name(it))?);
    match leading_json(rest.strip_prefix("[ARGS]").unwrap_or(rest))? {
        (Value::Object(arguments), rest) => {
            Some((vec![Call { name: name.into(), arguments }], rest))
        }
        _ => None,
    }
}

/// `<function=f><parameter=x>1</parameter></function>`, in which only the schema tells a string
/// from a number.
fn tagged<'a>(text: &'a str, tools: &Tools) -> Option<(Vec<Call>, &'a str)> {
    let (name, mut rest) = text.strip_prefix("<function=")?.split_once('>')?;
    let properties = &tools.function(name)?.parameters["properties"];
    let mut arguments = Map::new();
    while let Some(parameter) = rest.trim_start().strip_prefix("<parameter=") {
        let (key, tail) = parameter.split_once('>')?;
        let (value, tail) = tail.split_once("</parameter>")?;
        let value = value.strip_prefix('\n').unwrap_or(value);
        let value = value.strip_suffix('\n').unwrap_or(value);
        let typed = || serde_json::from_str(value).ok().or_else(|| python::literal(value));
        let typed = if takes_text(&properties[key]) { None } else { typed() };
        arguments.insert(key.to_owned(), typed.unwrap_or_else(|| value.into()));
        rest = tail;
    }
    let rest = rest.trim_start().strip_prefix("</function>")?;
    Some((vec![Call { name: name.into(), arguments }], rest))
}

fn takes_text(schema: &Value) -> bool {
    let listed = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    schema["type"] == "string"
        || listed("type").any(|kind| kind == "string")
        || listed("anyOf").any(takes_text)
}

fn leading_json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, text.get(values.byte_offset()..)?))
}
