//! The flags that say what the chat template is given.

use std::path::PathBuf;

use anyhow::{Context, Result};
use unladen::llm::{Chat, Json, Message};

use crate::cli::limits;

#[derive(clap::Args)]
#[command(next_help_heading = "For the chat template")]
pub(super) struct ChatArgs {
    /// A system message to put before the conversation
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// A JSON list of the messages so far. If a user's or a tool's is the last, it is answered
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    messages: Option<PathBuf>,
    /// A JSON list with the schema of each function that the model may call
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    tools: Option<PathBuf>,
    /// A variable, such as enable_thinking=false, as JSON or else as text; repeat for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable, conflicts_with = "raw")]
    template_var: Vec<(String, Json)>,
}

impl ChatArgs {
    pub(super) fn to_chat(&self) -> Result<Chat> {
        let mut chat = Chat::default();
        chat.messages.extend(self.system.as_deref().map(Message::system));
        if let Some(path) = &self.messages {
            for (number, object) in (1..).zip(Json::read_objects(path, &limits::chosen())?) {
                let message = Message::from_json(&object);
                let place = || format!("{}: message {number}", path.display());
                chat.messages.push(message.with_context(place)?);
            }
        }
        if let Some(path) = &self.tools {
            chat.tools = Json::read_objects(path, &limits::chosen())?;
        }
        chat.variables.extend(self.template_var.iter().cloned());
        Ok(chat)
    }
}

fn parse_variable(text: &str) -> Result<(String, Json)> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = parts.context("expected NAME=VALUE")?;
    // As text, Python's `False` would be true.
    let json = match value {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    };
    let value = match json.parse::<Json>() {
        Ok(json) => json,
        Err(error) if json.trim_start().starts_with(['[', '{']) => return Err(error.into()),
        Err(_) => Json::new(value)?,
    };
    Ok((name.to_owned(), value))
}
