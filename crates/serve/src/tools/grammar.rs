//! The grammar of a reply whose calls must be valid.
//!
//! Such a call is JSON between the model's own markers, even for a family that writes its calls in
//! another way when it is left to itself.

use serde_json::{Value, json};
use unladen_llm::{Constraint, Json, Tokenizer};

use super::dialect::{Dialect, special_token};
use super::{Demand, Function, Tools};
use crate::failure::{Failure, Outcome};
use crate::request::{Format, require_small};

const ANY_TEXT: &str = "TEXT: /(?s:.*)/";
/// With no marker, a reply that begins with a brace is a call.
const NO_CALL: &str = r"/\s*[^{\s](?s:.*)/";

pub(super) fn constraint(
    tools: &Tools,
    tokenizer: &Tokenizer,
    answer: &Format,
) -> Outcome<Constraint> {
    let dialect = Dialect::of(tokenizer);
    let marker = |text: &str| match special_token(tokenizer, text) {
        Some(token) => format!("<[{token}]>"),
        None => quoted(text),
    };
    let open = dialect.map(|dialect| marker(dialect.open)).unwrap_or_default();
    let more = |next: &str| if tools.allows_several { format!("({next})*") } else { String::new() };
    // All that follows the first marker.
    let calls = match dialect {
        None => "call".to_owned(),
        Some(Dialect { is_list: false, close: Some(close), .. }) => {
            let one = format!(r#""\n" call "\n" {}"#, marker(close));
            format!("{one} {}", more(&format!(r#""\n" {open} {one}"#)))
        }
        Some(_) => format!(r#""[" call {} "]""#, more(r#"", " call"#)),
    };

    let start = match (answer, dialect) {
        _ if tools.demand != Demand::Auto => format!("{open} calls"),
        (Format::Regex(_), _) => {
            return Err(Failure::invalid("structured_outputs.regex", "cannot go with `tools`"));
        }
        (Format::Json(schema), _) => {
            format!("{open} calls | answer\nanswer: {}", Constraint::lark_for(schema)?)
        }
        (Format::Text, None) => format!("calls | {NO_CALL}"),
        (Format::Text, Some(dialect)) if special_token(tokenizer, dialect.open).is_some() => {
            format!("TEXT? ({open} calls)?\n{ANY_TEXT}")
        }
        (Format::Text, Some(_)) => {
            format!("TEXT | lead calls\nlead[lazy]: TEXT {open}\n{ANY_TEXT}")
        }
    };
    let key = if dialect.is_some() { "arguments" } else { "parameters" };
    let call = call_rules(&Vec::from_iter(tools.callable()), key)?;
    Ok(Constraint::lark(format!("start: {start}\ncalls: {calls}\n{call}")))
}

/// The rule `call`, for an object that names one of `functions` and has its arguments under `key`.
fn call_rules(functions: &[&Function], key: &str) -> Outcome<String> {
    require_small(functions.iter().map(|it| it.parameters.to_string().len()).sum(), "tools")?;
    let mut choices = Vec::new();
    let mut rules = String::new();
    for (index, function) in functions.iter().enumerate() {
        let lead = quoted(&format!(r#"{{"name": "{}", "{key}": "#, function.name));
        choices.push(format!(r#"{lead} arguments_{index} "}}""#));
        let schema = Constraint::lark_for(&Json::new(&closed(&function.parameters))?)?;
        rules += &format!("arguments_{index}: {schema}\n");
    }
    Ok(format!("call: {}\n{rules}", choices.join(" | ")))
}

/// A function takes only the arguments that it lists, unless its schema says otherwise.
fn closed(parameters: &Value) -> Value {
    let mut schema = parameters.clone();
    let is_silent = ["additionalProperties", "allOf", "anyOf", "oneOf", "$ref"]
        .iter()
        .all(|keyword| schema.get(keyword).is_none());
    if is_silent && schema.get("properties").is_some() {
        schema["additionalProperties"] = false.into();
    }
    schema
}

fn quoted(text: &str) -> String {
    json!(text).to_string()
}
