//! The JSON objects of a reply.

use serde_json::{Value, json};
use unladen_llm::{Completion, Tokenizer};

use super::logprobs::Logprobs;
use super::{Part, unix_time};
use crate::failure::Outcome;
use crate::request::{Endpoint, Form};
use crate::tools::Call;

/// Mistral's templates refuse the id of a call unless it has nine letters or digits.
const CALL_ID_LEN: usize = 9;
const REPLY_ID_LEN: usize = 24;

pub(super) struct Shapes {
    endpoint: Endpoint,
    /// The fields that every object of this reply has.
    header: Value,
    logprobs: Option<Logprobs>,
}

impl Shapes {
    pub(super) fn new(form: &Form, tokenizer: Tokenizer) -> Self {
        let (prefix, object) = match form.endpoint {
            Endpoint::Chat if form.streams => ("chatcmpl", "chat.completion.chunk"),
            Endpoint::Chat => ("chatcmpl", "chat.completion"),
            Endpoint::Text => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{}", random_id(REPLY_ID_LEN));
        Self {
            endpoint: form.endpoint,
            header: json!({ "id": id, "object": object, "created": unix_time(), "model": form.model }),
            logprobs: form.has_logprobs.then(|| Logprobs::new(form.endpoint, tokenizer)),
        }
    }

    pub(super) fn whole(&mut self, whole: &Part) -> Outcome<Value> {
        let mut choice = self.choice(whole)?;
        if self.endpoint == Endpoint::Chat {
            let has_only_calls = whole.text.is_empty() && !whole.calls.is_empty();
            let content = (!has_only_calls).then_some(&whole.text);
            choice["message"] = json!({ "role": "assistant", "content": content });
            if !whole.calls.is_empty() {
                choice["message"]["tool_calls"] = whole.calls.iter().map(tool_call).collect();
            }
        }
        let mut object = self.with_choices(json!([choice]));
        object["usage"] = whole.end.as_ref().map(usage).into();
        Ok(object)
    }

    /// The chunk that says who speaks.
    pub(super) fn opening(&self) -> Option<Value> {
        let delta = json!({ "role": "assistant", "content": "" });
        let choice = json!({ "index": 0, "delta": delta, "logprobs": null, "finish_reason": null });
        (self.endpoint == Endpoint::Chat).then(|| self.with_choices(json!([choice])))
    }

    pub(super) fn chunk(&mut self, part: &Part) -> Outcome<Value> {
        let mut choice = self.choice(part)?;
        if self.endpoint == Endpoint::Chat {
            choice["delta"] = json!({});
            if !part.text.is_empty() {
                choice["delta"]["content"] = part.text.as_str().into();
            }
            let mut calls = Vec::from_iter(part.calls.iter().map(tool_call));
            for (index, call) in calls.iter_mut().enumerate() {
                call["index"] = index.into();
            }
            if !calls.is_empty() {
                choice["delta"]["tool_calls"] = calls.into();
            }
        }
        Ok(self.with_choices(json!([choice])))
    }

    pub(super) fn usage_chunk(&self, reply: &Completion) -> Value {
        let mut object = self.with_choices(json!([]));
        object["usage"] = usage(reply);
        object
    }

    /// All of a choice but a chat's message.
    fn choice(&mut self, part: &Part) -> Outcome<Value> {
        let logprobs = self.logprobs.as_mut().map(|it| it.describe(&part.choices)).transpose()?;
        let mut choice =
            json!({ "index": 0, "logprobs": logprobs, "finish_reason": part.finish_reason() });
        if self.endpoint == Endpoint::Text {
            choice["text"] = part.text.as_str().into();
        }
        Ok(choice)
    }

    fn with_choices(&self, choices: Value) -> Value {
        let mut object = self.header.clone();
        object["choices"] = choices;
        object
    }
}

fn tool_call(call: &Call) -> Value {
    let function = json!({ "name": call.name, "arguments": json!(call.arguments).to_string() });
    json!({ "id": random_id(CALL_ID_LEN), "type": "function", "function": function })
}

fn usage(reply: &Completion) -> Value {
    json!({
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.tokens.len(),
        "total_tokens": reply.prompt_tokens + reply.tokens.len(),
        "prompt_tokens_details": { "cached_tokens": reply.reused_tokens },
    })
}

fn random_id(len: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(len).collect()
}
