//! What the classes of `unladen/llm.py` call.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use unladen::llm::{self, Candidate, Json, Message, Stop, Tokenizer};

use crate::detached::{INTERRUPTS, detached};
use crate::error::Result;
use crate::exclusive::Exclusive;
use crate::files::Adapters;
use crate::module::Module;

/// Each part is JSON.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Chat {
    messages: Vec<String>,
    tools: Vec<String>,
    variables: BTreeMap<String, String>,
}

impl Chat {
    fn parse(&self) -> Result<llm::Chat> {
        let mut chat = llm::Chat::default();
        for message in &self.messages {
            chat.messages.push(Message::from_json(&message.parse()?)?);
        }
        for tool in &self.tools {
            chat.tools.push(tool.parse()?);
        }
        for (name, value) in &self.variables {
            chat.variables.insert(name.clone(), value.parse::<Json>()?);
        }
        Ok(chat)
    }
}

enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    Chat(llm::Chat),
}

impl FromPyObject<'_, '_> for Prompt {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            value.extract().map(Self::Text)
        } else if value.is_instance_of::<PyDict>() {
            Ok(Self::Chat(value.extract::<Chat>()?.parse()?))
        } else {
            value.extract().map(Self::Tokens)
        }
    }
}

impl<'a> From<&'a Prompt> for llm::Prompt<'a> {
    fn from(prompt: &'a Prompt) -> Self {
        match prompt {
            Prompt::Text(text) => Self::Text(text),
            Prompt::Tokens(tokens) => Self::Tokens(tokens),
            Prompt::Chat(chat) => Self::Chat(chat),
        }
    }
}

/// The fields of `unladen.llm.Completion`.
#[derive(IntoPyObject)]
struct Completion {
    text: String,
    tokens: Vec<u32>,
    stop: &'static str,
    prompt_tokens: usize,
    reused_tokens: usize,
    prompt_seconds: f64,
    generation_seconds: f64,
    logprobs: Vec<f32>,
    top_logprobs: Vec<Vec<(u32, f32)>>,
}

impl From<&llm::Completion> for Completion {
    fn from(reply: &llm::Completion) -> Self {
        let pair = |it: &Candidate| (it.token, it.log_probability);
        let choices = &reply.choices;
        Self {
            text: reply.text.clone(),
            tokens: reply.tokens.clone(),
            stop: match reply.stop {
                Stop::EndToken => "end_token",
                Stop::StopString => "stop_string",
                Stop::MaxTokens => "max_tokens",
                Stop::ContextFull => "context_full",
                _ => "cancelled",
            },
            prompt_tokens: reply.prompt_tokens,
            reused_tokens: reply.reused_tokens,
            prompt_seconds: reply.prompt_time.as_secs_f64(),
            generation_seconds: reply.generation_time.as_secs_f64(),
            logprobs: choices.iter().map(|it| it.chosen.log_probability).collect(),
            top_logprobs: choices
                .iter()
                .map(|it| it.likeliest.iter().map(pair).collect())
                .collect(),
        }
    }
}

#[pyclass(frozen, module = "unladen._native")]
pub(crate) struct LanguageModel(llm::LanguageModel);

#[pymethods]
impl LanguageModel {
    #[new]
    fn new(
        py: Python<'_>,
        module: &Module,
        tokenizer: Option<PathBuf>,
        method: Option<&str>,
    ) -> Result<Self> {
        let module = &module.opened()?.module;
        detached(py, || {
            Ok(Self(match (method, tokenizer.map(Tokenizer::open).transpose()?) {
                (Some(method), given) => {
                    llm::LanguageModel::with_method(module, method, given.as_ref())?
                }
                (None, Some(tokenizer)) => llm::LanguageModel::with_tokenizer(module, &tokenizer)?,
                (None, None) => llm::LanguageModel::new(module)?,
            }))
        })
    }

    fn context(&self) -> usize {
        self.0.context()
    }

    fn with_adapter(&self, py: Python<'_>, adapters: Adapters) -> Result<Self> {
        detached(py, || Ok(Self(self.0.with_adapter(&adapters.open()?)?)))
    }

    fn session(&self) -> TextSession {
        TextSession(Exclusive::new("session", self.0.session()))
    }

    fn encode(&self, py: Python<'_>, text: &str) -> Result<Vec<u32>> {
        detached(py, || Ok(self.0.tokenizer().encode(text)?))
    }

    fn decode(&self, tokens: Vec<u32>) -> Result<String> {
        Ok(self.0.tokenizer().decode(&tokens)?)
    }

    fn render(&self, py: Python<'_>, chat: Chat) -> Result<String> {
        detached(py, || Ok(self.0.tokenizer().render(&chat.parse()?)?))
    }

    /// Gives how many messages have to go, from the first of a user on.
    fn make_room(&self, py: Python<'_>, chat: Chat, reply_tokens: usize) -> Result<usize> {
        detached(py, || {
            let mut shorter = chat.parse()?;
            self.0.make_room(&mut shorter, reply_tokens)?;
            Ok(chat.messages.len() - shorter.messages.len())
        })
    }

    #[allow(clippy::too_many_arguments, reason = "they are keyword arguments")]
    #[pyo3(signature = (
        prompt, *, max_tokens=None, stop=Vec::new(), temperature=0.0, top_k=0, top_p=1.0, min_p=0.0,
        seed=None, repetition_penalty=None, presence_penalty=0.0, frequency_penalty=0.0,
        logit_bias=None, logprobs=None,
    ))]
    fn begin(
        &self,
        py: Python<'_>,
        prompt: Prompt,
        max_tokens: Option<usize>,
        stop: Vec<String>,
        temperature: f32,
        top_k: usize,
        top_p: f32,
        min_p: f32,
        seed: Option<u64>,
        repetition_penalty: Option<f32>,
        presence_penalty: f32,
        frequency_penalty: f32,
        logit_bias: Option<BTreeMap<u32, f32>>,
        logprobs: Option<usize>,
    ) -> Result<Generation> {
        let mut options = llm::Options::default();
        options.max_tokens = max_tokens;
        options.stop_strings = stop;
        options.log_probabilities = logprobs;
        options.cancel_token = Some(INTERRUPTS.clone());
        let sampling = &mut options.sampling;
        sampling.temperature = temperature;
        sampling.top_k = top_k;
        sampling.top_p = top_p;
        sampling.min_p = min_p;
        sampling.seed = seed;
        sampling.repetition_penalty = repetition_penalty;
        sampling.presence_penalty = presence_penalty;
        sampling.frequency_penalty = frequency_penalty;
        sampling.logit_bias = logit_bias.unwrap_or_default();
        let generation = detached(py, || Ok(self.0.begin(&prompt, &options)?))?;
        Ok(Generation(Exclusive::new("stream", generation)))
    }
}

#[pyclass(frozen, module = "unladen._native")]
pub(crate) struct Generation(Exclusive<llm::Generation>);

#[pymethods]
impl Generation {
    fn has_ended(&self) -> Result<bool> {
        self.0.with(|generation| Ok(generation.has_ended()))
    }

    fn reply(&self) -> Result<Completion> {
        self.0.with(|generation| Ok(generation.reply().into()))
    }
}

#[pyclass(frozen, module = "unladen._native")]
pub(crate) struct TextSession(Exclusive<llm::Session>);

#[pymethods]
impl TextSession {
    fn step(&self, py: Python<'_>, generation: &Generation) -> Result<String> {
        self.0.with(|session| generation.0.with(|it| detached(py, || Ok(session.step(it)?))))
    }

    fn switch(&self, py: Python<'_>, model: &LanguageModel) -> Result<()> {
        self.0.with(|session| detached(py, || Ok(session.switch(&model.0)?)))
    }

    fn close(&self) -> Result<()> {
        self.0.close()
    }
}
