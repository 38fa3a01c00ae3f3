//! Turns the body of a request into a reply that has begun.

mod choosing;
mod fields;
mod format;
mod messages;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use unladen_llm::{Chat, Generation, Json, LanguageModel, Options};

pub(crate) use self::fields::Fields;
pub(crate) use self::format::{Format, require_small};
use crate::catalog::{Catalog, Loaded};
use crate::failure::{Failure, Outcome};
use crate::limits::{TOP_LOGPROBS, VARIABLE_NAME_BYTES, VARIABLES};
use crate::tools::{CallReader, Tools};

/// The limit that OpenAI gives a completion that states none.
const TEXT_MAX_TOKENS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Chat,
    Text,
}

pub(crate) struct Begun {
    pub(crate) model: Arc<Loaded>,
    pub(crate) generation: Generation,
    pub(crate) form: Form,
}

/// How the client wants its reply.
pub(crate) struct Form {
    pub(crate) endpoint: Endpoint,
    pub(crate) model: String,
    pub(crate) streams: bool,
    pub(crate) streams_usage: bool,
    pub(crate) has_logprobs: bool,
    /// There is one if the model may call tools.
    pub(crate) calls: Option<CallReader>,
}

pub(crate) fn begin(endpoint: Endpoint, body: &[u8], catalog: &Catalog) -> Outcome<Begun> {
    let mut fields = Fields::parse(body)?;
    let name: String = fields.require("model")?;
    let streams = fields.take("stream")?.unwrap_or(false);
    let streams_usage = streams_usage(&mut fields)?;
    fields.only("n", 1)?;
    fields.discard(&["user", "metadata", "safety_identifier", "prompt_cache_key"]);

    let mut options = choosing::options(&mut fields)?;
    options.log_probabilities = alternatives(endpoint, &mut fields)?;
    let has_logprobs = options.log_probabilities.is_some();
    let model = catalog.get(&name)?;
    let (generation, calls) = match endpoint {
        Endpoint::Chat => begin_chat(&model.model, fields, options)?,
        Endpoint::Text => (begin_text(&model.model, fields, options)?, None),
    };
    let form = Form { endpoint, model: name, streams, streams_usage, has_logprobs, calls };
    Ok(Begun { model, generation, form })
}

fn begin_chat(
    model: &LanguageModel,
    mut fields: Fields,
    mut options: Options,
) -> Outcome<(Generation, Option<CallReader>)> {
    let mut chat = Chat::new(messages::read(&mut fields)?);
    chat.variables = variables(&mut fields)?;
    let format = Format::read(&mut fields)?;
    let tools = Tools::read(&mut fields)?;
    fields.only("store", false)?;
    fields.only("modalities", json!(["text"]))?;
    fields.only("service_tier", "auto")?;
    fields.finish()?;

    match &tools {
        Some(tools) => {
            chat.tools = tools.for_template()?;
            tools.guide(model.tokenizer(), &format, &mut options)?;
        }
        None => options.constraint = format.to_constraint()?,
    }
    Ok((model.begin(&chat, &options)?, tools.map(CallReader::new)))
}

fn begin_text(
    model: &LanguageModel,
    mut fields: Fields,
    mut options: Options,
) -> Outcome<Generation> {
    let mut prompt: Value = fields.require("prompt")?;
    options.max_tokens.get_or_insert(TEXT_MAX_TOKENS);
    options.constraint = Format::read(&mut fields)?.to_constraint()?;
    fields.only("best_of", 1)?;
    fields.only("echo", false)?;
    fields.only("suffix", "")?;
    fields.finish()?;

    // A list of one prompt is that prompt.
    if let Some([only]) = prompt.as_array_mut().map(Vec::as_mut_slice)
        && !only.is_number()
    {
        prompt = only.take();
    }
    if let Some(text) = prompt.as_str() {
        return Ok(model.begin(text, &options)?);
    }
    let Ok(tokens) = serde_json::from_value::<Vec<u32>>(prompt) else {
        return Err(Failure::invalid("prompt", "must be one text, or one list of token ids"));
    };
    Ok(model.begin(&tokens, &options)?)
}

/// The log names each variable that the template does not use, so their names are bounded.
fn variables(fields: &mut Fields) -> Outcome<BTreeMap<String, Json>> {
    const NAME: &str = "chat_template_kwargs";
    let given: BTreeMap<String, Value> = fields.take(NAME)?.unwrap_or_default();
    if given.len() > VARIABLES || given.keys().any(|name| name.len() > VARIABLE_NAME_BYTES) {
        let problem = format!("may have at most {VARIABLES} names of {VARIABLE_NAME_BYTES} bytes");
        return Err(fields.invalid(NAME, problem));
    }
    given.into_iter().map(|(name, value)| Ok((name, Json::new(&value)?))).collect()
}

fn streams_usage(fields: &mut Fields) -> Outcome<bool> {
    let Some(mut options) = fields.object("stream_options")? else { return Ok(false) };
    let includes_usage = options.take("include_usage")?.unwrap_or(false);
    options.only("include_obfuscation", false)?;
    options.finish()?;
    Ok(includes_usage)
}

/// How many of the likeliest tokens go with each log-probability, if those are wanted.
fn alternatives(endpoint: Endpoint, fields: &mut Fields) -> Outcome<Option<usize>> {
    let name = if endpoint == Endpoint::Chat { "top_logprobs" } else { "logprobs" };
    let count: Option<usize> = fields.take(name)?;
    if count > Some(TOP_LOGPROBS) {
        return Err(fields.invalid(name, format!("may be at most {TOP_LOGPROBS}")));
    }
    if endpoint == Endpoint::Text {
        return Ok(count);
    }
    match (fields.take("logprobs")?.unwrap_or(false), count.unwrap_or(0)) {
        (true, count) => Ok(Some(count)),
        (false, 0) => Ok(None),
        (false, _) => Err(fields.invalid(name, "needs `logprobs` to be true")),
    }
}
