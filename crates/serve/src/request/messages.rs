//! Puts OpenAI's messages into the form that chat templates are written for.

use serde_json::{Map, Value, json};
use unladen_llm::{Json, Message};

use super::Fields;
use crate::failure::Outcome;

/// The fields that a template gets as they are.
const PLAIN_FIELDS: [&str; 4] = ["name", "tool_call_id", "reasoning_content", "reasoning"];

pub(super) fn read(fields: &mut Fields) -> Outcome<Vec<Message>> {
    let messages = fields.objects("messages")?;
    if messages.is_empty() {
        return Err(fields.invalid("messages", "must have at least one message"));
    }
    messages.into_iter().map(message).collect()
}

fn message(mut fields: Fields) -> Outcome<Message> {
    let role: String = fields.require("role")?;
    let role = match role.as_str() {
        "developer" => "system",
        known @ ("system" | "user" | "assistant" | "tool") => known,
        _ => {
            return Err(
                fields.invalid("role", "must be system, developer, user, assistant or tool")
            );
        }
    };
    let content = match fields.peek().get("content") {
        Some(Value::Array(_)) => joined_parts(&mut fields)?,
        None if role == "assistant" => String::new(),
        _ => fields.require("content")?,
    };
    let mut message = Message::new(role, content);
    for name in PLAIN_FIELDS {
        if let Some(text) = fields.take::<String>(name)? {
            message = message.with(name, Json::new(&text)?);
        }
    }
    let calls = fields.objects("tool_calls")?.into_iter().map(tool_call);
    let calls = calls.collect::<Outcome<Vec<_>>>()?;
    if !calls.is_empty() {
        message = message.with("tool_calls", Json::new(&calls)?);
    }
    // Clients send these back with a reply that they were given.
    fields.discard(&["annotations", "parsed"]);
    fields.finish()?;
    Ok(message)
}

fn joined_parts(fields: &mut Fields) -> Outcome<String> {
    let mut texts = Vec::<String>::new();
    for mut part in fields.objects("content")? {
        part.only("type", "text")?;
        texts.push(part.require("text")?);
        part.finish()?;
    }
    Ok(texts.join("\n"))
}

/// The protocol has the arguments as text, and templates expect an object.
fn tool_call(mut fields: Fields) -> Outcome<Value> {
    fields.only("type", "function")?;
    let id: String = fields.take("id")?.unwrap_or_default();
    let mut function = fields.require_object("function")?;
    let name: String = function.require("name")?;
    let text: String = function.require("arguments")?;
    let arguments = match text.trim() {
        "" => Map::new(),
        text => serde_json::from_str(text).map_err(|error| {
            function.invalid("arguments", format!("is no JSON object: {error}"))
        })?,
    };
    function.discard(&["parsed_arguments"]);
    function.finish()?;
    fields.discard(&["index"]);
    fields.finish()?;
    Ok(
        json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } }),
    )
}
