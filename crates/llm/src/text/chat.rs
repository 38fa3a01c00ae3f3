//! A conversation, and what else a chat template is given.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::ValueKind;
use serde::Serialize;
use unladen_tensor::Limits;

use crate::{Error, Result, files};

/// Any JSON value. An object keeps the order of its keys, which a template shows to the model.
///
/// ```
/// use unladen_llm::Json;
///
/// let call: Json = r#"{"name": "get_weather", "arguments": {"city": "Oslo"}}"#.parse()?;
/// let flag = Json::new(&false)?;
/// # Ok::<(), unladen_llm::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(String);

impl Json {
    /// The JSON of `value`. A `serde_json::Value` has sorted its keys by then, unless that crate's
    /// feature `preserve_order` is on.
    pub fn new(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let text = serde_json::to_string(value);
        text.map_err(|error| Error::InvalidArgument(error.to_string()))?.parse()
    }

    /// The items of the list in a file.
    pub fn read_objects(path: &Path, limits: &Limits) -> Result<Vec<Self>> {
        let objects: Vec<IndexMap<String, Value>> = files::json(path, limits)?;
        objects.iter().map(Self::new).collect()
    }

    /// The value in a file.
    #[doc(hidden)]
    pub fn read(path: &Path, limits: &Limits) -> Result<Self> {
        Self::new(&files::json::<Value>(path, limits)?)
    }

    pub(super) fn to_value(&self) -> Result<Value> {
        files::parse_json("the JSON", self.0.as_bytes())
    }
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let json = Self(text.to_owned());
        json.to_value()?;
        Ok(json)
    }
}

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or any other role that the template knows.
    pub role: String,
    /// What is said.
    pub content: String,
    /// Whether the template finds no `content` in place of an empty one.
    omits_empty_content: bool,
    fields: IndexMap<String, Json>,
}

impl Message {
    /// A message of any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            omits_empty_content: false,
            fields: IndexMap::new(),
        }
    }

    /// Instructions that come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Gives the message another field for the template, such as `tool_calls` or `tool_call_id`.
    /// One named `content` takes the place of the text, for a list of parts.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: Json) -> Self {
        self.fields.insert(name.into(), value);
        self
    }

    /// The message of an object such as `{"role": "user", "content": "Hello"}`. As in transformers,
    /// a field that is `null` counts as left out.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it is no object, or has no `role`.
    pub fn from_json(json: &Json) -> Result<Self> {
        let object = json.to_value()?;
        let role = object.get_attr("role").unwrap_or_default();
        let Some(role) = role.as_str().filter(|_| object.kind() == ValueKind::Map) else {
            return Err(Error::InvalidArgument("a message must be an object with a `role`".into()));
        };
        let mut message = Self::new(role, "");
        message.omits_empty_content = true;
        for key in object.try_iter().into_iter().flatten() {
            let value = object.get_item(&key).unwrap_or_default();
            match (key.as_str().unwrap_or_default(), value.as_str()) {
                ("role", _) => {}
                ("content", Some(text)) => {
                    message.content = text.to_owned();
                    message.omits_empty_content = false;
                }
                _ if value.is_none() => {}
                (name, _) => message = message.with(name, Json::new(&value)?),
            }
        }
        Ok(message)
    }

    pub(super) fn to_value(&self) -> Result<Value> {
        let mut object = IndexMap::<&str, Value>::new();
        object.insert("role", self.role.as_str().into());
        if !(self.content.is_empty() && self.omits_empty_content) {
            object.insert("content", self.content.as_str().into());
        }
        for (name, json) in &self.fields {
            object.insert(name, json.to_value()?);
        }
        // Templates know a model's reasoning by different names.
        let names = ["reasoning_content", "thinking", "reasoning"];
        if let Some(reasoning) = names.iter().find_map(|name| object.get(name)).cloned() {
            let thinking = object.shift_remove("thinking").unwrap_or_else(|| reasoning.clone());
            object.shift_insert(0, "thinking", thinking);
            object.insert("reasoning_content", reasoning);
        }
        Ok(Value::from_iter(object))
    }
}

/// The object that a template sees.
impl Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// Messages, with the tools and the variables that the chat template gets beside them.
///
/// ```
/// use unladen_llm::{Chat, Json, Message};
///
/// let mut chat = Chat::new([Message::user("Is it raining in Oslo?")]);
/// chat.tools.push(r#"{"type": "function", "function": {"name": "get_weather"}}"#.parse()?);
/// chat.variables.insert("enable_thinking".into(), Json::new(&false)?);
/// # Ok::<(), unladen_llm::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chat {
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// The schema of each function that the model may call.
    pub tools: Vec<Json>,
    /// What transformers takes as keyword arguments of `apply_chat_template`, such as
    /// `enable_thinking` or `documents`.
    pub variables: BTreeMap<String, Json>,
}

impl Chat {
    /// A chat with no tools and no variables.
    pub fn new(messages: impl Into<Vec<Message>>) -> Self {
        Self { messages: messages.into(), ..Self::default() }
    }

    /// Where each turn begins. A turn is a user's message with all that follows it up to the next.
    pub(crate) fn turn_starts(&self) -> Vec<usize> {
        let users = self.messages.iter().enumerate().filter(|(_, it)| it.role == "user");
        users.map(|(position, _)| position).collect()
    }
}
