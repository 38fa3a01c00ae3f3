//! What a reply is asked for with.

use std::ffi::c_char;

use unladen::Result;
use unladen::llm::{Chat, Message, Options};

use crate::cancel::UnladenCancelToken;
use crate::pointers::{list, optional_text, text};
use crate::status::refuse;

/// One turn of a conversation: either a role with its content, or an object in JSON.
#[repr(C)]
pub struct UnladenMessage {
    /// Such as "system", "user" or "assistant".
    role: *const c_char,
    content: *const c_char,
    /// For a message with further fields, such as "tool_calls".
    json: *const c_char,
}

/// A variable of the chat template, such as "enable_thinking" with the JSON "false".
#[repr(C)]
pub struct UnladenVariable {
    name: *const c_char,
    json: *const c_char,
}

/// What is added to a token's logit. Minus infinity bans it.
#[repr(C)]
pub struct UnladenBias {
    token: u32,
    bias: f32,
}

/// How each token is chosen, as with the flags of `unladen generate`. The default is greedy.
#[repr(C)]
pub struct UnladenSampling {
    temperature: f32,
    /// Zero turns each of these three off.
    top_k: usize,
    top_p: f32,
    min_p: f32,
    /// Makes the choices repeatable, if `has_seed`.
    seed: u64,
    has_seed: bool,
    /// Zero takes the checkpoint's, and 1 turns that off.
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    biases: *const UnladenBias,
    bias_count: usize,
}

/// All that the model should continue, earlier turns included, and how.
#[repr(C)]
pub struct UnladenRequest {
    /// Text to continue as it is. If it is null, the messages go through the chat template.
    text: *const c_char,
    messages: *const UnladenMessage,
    message_count: usize,
    /// The schema of each function that the model may call, in JSON.
    tools: *const *const c_char,
    tool_count: usize,
    variables: *const UnladenVariable,
    variable_count: usize,
    /// Above zero, the oldest turns are left out until the context has room for this many tokens.
    /// Otherwise a conversation that is too long is refused.
    pub(crate) room: usize,
    /// Zero takes the checkpoint's limit, if it has one.
    max_tokens: usize,
    /// The reply ends before the first of these.
    stops: *const *const c_char,
    stop_count: usize,
    sampling: UnladenSampling,
    /// May be null. Cancelling ends the reply, and is no failure.
    cancel_token: *const UnladenCancelToken,
}

pub(crate) enum Prompt {
    Text(String),
    Chat(Chat),
}

impl UnladenRequest {
    /// # Safety
    /// The crate's contract.
    pub(crate) unsafe fn prompt(&self) -> Result<Prompt> {
        let mut chat = Chat::default();
        // SAFETY: as the caller promises.
        let plain = unsafe {
            for message in list(self.messages, self.message_count, "messages")? {
                chat.messages.push(match optional_text(message.json, "json")? {
                    Some(json) => Message::from_json(&json.parse()?)?,
                    None => {
                        Message::new(text(message.role, "role")?, text(message.content, "content")?)
                    }
                });
            }
            for &tool in list(self.tools, self.tool_count, "tools")? {
                chat.tools.push(text(tool, "tool")?.parse()?);
            }
            for variable in list(self.variables, self.variable_count, "variables")? {
                let value = text(variable.json, "json")?.parse()?;
                chat.variables.insert(text(variable.name, "name")?.into(), value);
            }
            optional_text(self.text, "text")?
        };
        match plain {
            Some(text) if chat == Chat::default() => Ok(Prompt::Text(text.into())),
            Some(_) => {
                Err(refuse("a request with `text` can have no messages, tools or variables"))
            }
            None if chat.messages.is_empty() => Err(refuse("a request needs `text` or messages")),
            None => Ok(Prompt::Chat(chat)),
        }
    }

    /// # Safety
    /// The crate's contract.
    pub(crate) unsafe fn options(&self) -> Result<Options> {
        let given = &self.sampling;
        let mut options = Options::default();
        options.max_tokens = Some(self.max_tokens).filter(|&tokens| tokens > 0);
        let sampling = &mut options.sampling;
        sampling.temperature = given.temperature;
        sampling.top_k = given.top_k;
        sampling.top_p = if given.top_p == 0.0 { 1.0 } else { given.top_p };
        sampling.min_p = given.min_p;
        sampling.seed = given.has_seed.then_some(given.seed);
        sampling.repetition_penalty = Some(given.repetition_penalty).filter(|&it| it != 0.0);
        sampling.presence_penalty = given.presence_penalty;
        sampling.frequency_penalty = given.frequency_penalty;
        // SAFETY: as the caller promises.
        unsafe {
            for UnladenBias { token, bias } in list(given.biases, given.bias_count, "biases")? {
                sampling.logit_bias.insert(*token, *bias);
            }
            for &stop in list(self.stops, self.stop_count, "stops")? {
                options.stop_strings.push(text(stop, "stop")?.into());
            }
            options.cancel_token = self.cancel_token.as_ref().map(|token| token.0.clone());
        }
        Ok(options)
    }
}
