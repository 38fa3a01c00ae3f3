//! The parameters that give a reply its form.

use serde_json::{Map, Value, json};
use unladen_llm::{Constraint, Json};

use super::Fields;
use crate::failure::{Failure, Outcome};
use crate::limits::SCHEMA_BYTES;

pub(crate) enum Format {
    Text,
    Json(Json),
    Regex(String),
}

impl Format {
    pub(super) fn read(fields: &mut Fields) -> Outcome<Self> {
        let standard = fields.object("response_format")?.map(response_format).transpose()?;
        let extended = fields.object("structured_outputs")?.map(structured_outputs).transpose()?;
        match (standard, extended) {
            (None | Some(Self::Text), Some(format)) | (Some(format), None) => Ok(format),
            (None, None) => Ok(Self::Text),
            _ => Err(fields.invalid("structured_outputs", "cannot go with `response_format`")),
        }
    }

    pub(crate) fn to_constraint(&self) -> Outcome<Option<Constraint>> {
        Ok(match self {
            Self::Text => None,
            Self::Json(schema) => Some(Constraint::json_schema(schema)?),
            Self::Regex(pattern) => Some(Constraint::regex(pattern)),
        })
    }
}

fn response_format(mut fields: Fields) -> Outcome<Format> {
    let format = match fields.require::<String>("type")?.as_str() {
        "text" => Format::Text,
        "json_object" => Format::Json(Json::new(&json!({ "type": "object" }))?),
        "json_schema" => {
            let mut inner = fields.require_object("json_schema")?;
            let format = schema(&mut inner, "schema")?;
            // Every schema is enforced.
            inner.discard(&["name", "description", "strict"]);
            inner.finish()?;
            format
        }
        _ => return Err(fields.invalid("type", "must be text, json_object or json_schema")),
    };
    fields.finish()?;
    Ok(format)
}

/// vLLM's parameter, since OpenAI has none for a regular expression.
fn structured_outputs(mut fields: Fields) -> Outcome<Format> {
    let format = if let Some(pattern) = fields.take::<String>("regex")? {
        require_small(pattern.len(), "structured_outputs.regex")?;
        Format::Regex(pattern)
    } else if fields.peek().contains_key("json") {
        schema(&mut fields, "json")?
    } else {
        return Err(Failure::invalid("structured_outputs", "must have a `regex` or a `json`"));
    };
    fields.finish()?;
    Ok(format)
}

fn schema(fields: &mut Fields, name: &str) -> Outcome<Format> {
    let text = Value::Object(fields.require::<Map<_, _>>(name)?).to_string();
    require_small(text.len(), name)?;
    Ok(Format::Json(text.parse()?))
}

pub(crate) fn require_small(bytes: usize, parameter: &str) -> Outcome<()> {
    if bytes > SCHEMA_BYTES {
        let problem = format!("has {bytes} bytes to enforce, and the limit is {SCHEMA_BYTES}");
        return Err(Failure::invalid(parameter, problem));
    }
    Ok(())
}
