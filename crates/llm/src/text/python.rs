//! Values as Python prints them, with `str` and with `json.dumps`. A model was trained on exactly
//! that text, for its tools above all.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, Value};

/// A template can make a namespace that holds itself.
const MAX_DEPTH: usize = 100;
const MAX_INDENT: usize = 64;

/// Python's `str`.
pub(super) fn to_text(value: &Value) -> Result<String, Error> {
    match value.as_str() {
        Some(text) => Ok(text.to_owned()),
        None if value.is_undefined() => Ok(String::new()),
        None => represent(value, 0),
    }
}

/// `value`, with lists and dicts that the operator `~` prints as Python does. No formatter or
/// filter has a say in that operator.
pub(super) fn as_printed(value: &Value) -> Value {
    match value.kind() {
        ValueKind::Map | ValueKind::Seq => Value::from_object(Printed(value.clone())),
        _ => value.clone(),
    }
}

#[derive(Debug)]
struct Printed(Value);

impl Object for Printed {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.0.kind() == ValueKind::Map { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.as_object()?.get_value(key).map(|item| as_printed(&item))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.0.kind() {
            ValueKind::Map => Enumerator::Values(self.0.try_iter().into_iter().flatten().collect()),
            _ => Enumerator::Seq(self.0.len().unwrap_or(0)),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // minijinja would panic on an error.
        f.write_str(&represent(&self.0, 0).unwrap_or_else(|_| "...".into()))
    }
}

/// Python's `repr`.
fn represent(value: &Value, depth: usize) -> Result<String, Error> {
    check_depth(depth)?;
    let mut parts = Vec::new();
    match value.kind() {
        ValueKind::String => Ok(quoted(value.as_str().unwrap_or_default())),
        ValueKind::Number if !value.is_integer() => Ok(float(f64::try_from(value.clone())?)),
        ValueKind::Seq | ValueKind::Iterable => {
            for item in value.try_iter()? {
                parts.push(represent(&item, depth + 1)?);
            }
            Ok(format!("[{}]", parts.join(", ")))
        }
        ValueKind::Map => {
            for key in value.try_iter()? {
                let item = represent(&value.get_item(&key)?, depth + 1)?;
                parts.push(format!("{}: {item}", represent(&key, depth + 1)?));
            }
            Ok(format!("{{{}}}", parts.join(", ")))
        }
        _ => Ok(value.to_string()),
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut quoted = String::from(quote);
    for character in text.chars() {
        let code = u32::from(character);
        let is_invisible =
            character.is_control() || (character.is_whitespace() && character != ' ');
        match character {
            '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if character == quote => quoted.extend(['\\', quote]),
            _ if is_invisible && code < 0x100 => quoted += &format!("\\x{code:02x}"),
            _ if is_invisible => quoted += &format!("\\u{code:04x}"),
            _ => quoted.push(character),
        }
    }
    quoted.push(quote);
    quoted
}

/// Rust's `Debug` turns to an exponent at the same sizes, but gives it no sign or second digit.
fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, it)| Some((digits, it.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

/// The filter `tojson` of transformers, which escapes no HTML.
pub(super) fn to_json(
    value: &Value,
    ascii_only: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = match options.get::<Option<Value>>("indent")?.filter(|it| !it.is_none()) {
        Some(indent) => Some(match indent.as_str() {
            Some(text) => text.chars().take(MAX_INDENT).collect(),
            None => " ".repeat(i64::try_from(indent)?.clamp(0, MAX_INDENT as i64) as usize),
        }),
        None => None,
    };
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(given) => given.try_into().map_err(|_| invalid("`separators` must be a pair"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let ascii_only = options.get::<Option<bool>>("ensure_ascii")?.or(ascii_only).unwrap_or(false);
    let sorts_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    options.assert_all_used()?;
    JsonStyle { indent, comma, colon, ascii_only, sorts_keys }.write(value, 0)
}

struct JsonStyle {
    indent: Option<String>,
    comma: String,
    colon: String,
    ascii_only: bool,
    sorts_keys: bool,
}

impl JsonStyle {
    fn write(&self, value: &Value, depth: usize) -> Result<String, Error> {
        check_depth(depth)?;
        let mut parts = Vec::new();
        match value.kind() {
            ValueKind::String => Ok(self.string(value.as_str().unwrap_or_default())),
            ValueKind::Seq | ValueKind::Iterable => {
                for item in value.try_iter()? {
                    parts.push(self.write(&item, depth + 1)?);
                }
                Ok(format!("[{}]", self.join(&parts, depth)))
            }
            ValueKind::Map => {
                let mut keys = Vec::from_iter(value.try_iter()?);
                if self.sorts_keys {
                    keys.sort();
                }
                for key in keys {
                    let name = key.as_str().map_or_else(|| scalar(&key), |it| Ok(it.into()))?;
                    let item = self.write(&value.get_item(&key)?, depth + 1)?;
                    parts.push(format!("{}{}{item}", self.string(&name), self.colon));
                }
                Ok(format!("{{{}}}", self.join(&parts, depth)))
            }
            _ => scalar(value),
        }
    }

    fn join(&self, parts: &[String], depth: usize) -> String {
        let Some(indent) = self.indent.as_ref().filter(|_| !parts.is_empty()) else {
            return parts.join(&self.comma);
        };
        let outer = format!("\n{}", indent.repeat(depth));
        let inner = format!("{outer}{indent}");
        format!("{inner}{}{outer}", parts.join(&format!("{}{inner}", self.comma)))
    }

    fn string(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ascii_only {
            return quoted;
        }
        let mut escaped = String::new();
        for unit in quoted.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => escaped.push(byte.into()),
                _ => escaped += &format!("\\u{unit:04x}"),
            }
        }
        escaped
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number => {
            Ok(represent(value, 0)?.replace("nan", "NaN").replace("inf", "Infinity"))
        }
        kind => Err(invalid(format!("a value that is {kind} cannot be written as JSON"))),
    }
}

fn check_depth(depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(invalid(format!("a value is nested more than {MAX_DEPTH} deep")));
    }
    Ok(())
}

pub(super) fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.into())
}
