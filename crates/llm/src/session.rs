//! One conversation's cache, and the loop that generates from it.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use half::{bf16, f16};
use unladen_backend_api::{CancelToken, ErrorKind};
use unladen_tensor::{ScalarType, TensorView};

use crate::convention::{FORWARD, Positions};
use crate::sampling::Sampler;
use crate::text::{StopStrings, TextStream};
use crate::{Completion, Error, LanguageModel, Options, Prompt, Result, Stop};

/// A cache of keys and values, with the model that fills it.
///
/// Each call takes the whole prompt, and computes only what follows the longest prefix that the
/// cache already holds. State that cannot go back to an earlier token, such as a recurrent layer's,
/// is reused only by a prompt that continues all of it. Any other prompt is read from its start.
#[derive(Debug)]
pub struct Session {
    model: LanguageModel,
    runtime: unladen_runtime::Session,
    /// The tokens that the state stands for.
    cached: Vec<u32>,
    /// How many positions calls have reached. If that is more than `cached` has, the state holds
    /// what it has to lose before the next call: forgotten tokens, or part of a failed call.
    reached: usize,
    logits: Vec<f32>,
}

impl Session {
    pub(crate) fn new(model: LanguageModel) -> Self {
        let runtime = model.weights.session();
        Self { model, runtime, cached: Vec::new(), reached: 0, logits: Vec::new() }
    }

    /// The model that the session runs.
    pub fn model(&self) -> &LanguageModel {
        &self.model
    }

    /// Goes on with another adapter of the same foundation, or with none, and clears the cache.
    pub fn switch(&mut self, model: &LanguageModel) -> Result<()> {
        self.switch_keeping_cache(model)?;
        self.clear();
        Ok(())
    }

    /// As [`switch`](Self::switch), but reuses what the earlier adapter computed. That saves
    /// reading the prompt again, and gives results that neither adapter would give alone.
    pub fn switch_keeping_cache(&mut self, model: &LanguageModel) -> Result<()> {
        self.runtime.rebind(&model.weights)?;
        self.model = model.clone();
        Ok(())
    }

    /// Forgets all tokens, so that the next prompt is read as by a new session.
    pub fn clear(&mut self) {
        self.cached.clear();
    }

    /// Continues `prompt`.
    ///
    /// # Errors
    /// [`Error::PromptTooLong`], [`Error::NoChatTemplate`] for messages, or
    /// [`Error::InvalidArgument`] for options out of range. A reply that fills the context is no
    /// error: see [`Completion::stop`].
    pub fn generate<'a>(
        &mut self,
        prompt: impl Into<Prompt<'a>>,
        options: &Options,
    ) -> Result<Completion> {
        self.stream(prompt, options, |_| ControlFlow::Continue(()))
    }

    /// Continues `prompt`, and gives `receive` each piece of text as soon as it is certain.
    pub fn stream<'a>(
        &mut self,
        prompt: impl Into<Prompt<'a>>,
        options: &Options,
        mut receive: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Completion> {
        options.check()?;
        let (mut sampler, model) = (Sampler::new(&options.sampling), self.model.clone());
        let (tokenizer, mut history) =
            (model.tokenizer(), self.tokens(prompt.into())?.into_owned());
        let started = Instant::now();
        let (reused_tokens, cancel) = (self.keep_prefix(&history)?, options.cancel_token.as_ref());
        let is_ready = unless_cancelled(self.catch_up(&history, cancel))?;
        let mut reply = Completion {
            text: String::new(),
            tokens: Vec::new(),
            stop: Stop::MaxTokens,
            prompt_tokens: history.len(),
            reused_tokens,
            prompt_time: started.elapsed(),
            generation_time: Duration::ZERO,
        };
        let (stop_tokens, mut pieces) = (tokenizer.stop_tokens(), TextStream::new(tokenizer));
        let mut stop_strings = StopStrings::new(&options.stop_strings);
        let mut send = |text: String, reply: &mut Completion| {
            reply.text.push_str(&text);
            if text.is_empty() { ControlFlow::Continue(()) } else { receive(&text) }
        };
        reply.stop = loop {
            if !is_ready {
                break Stop::Cancelled;
            } else if options.max_tokens == Some(reply.tokens.len()) {
                break Stop::MaxTokens;
            } else if history.len() > model.context() {
                break Stop::ContextFull;
            } else if !reply.tokens.is_empty() && !unless_cancelled(self.advance(&history, cancel))?
            {
                break Stop::Cancelled;
            }
            let token = sampler.choose(&self.logits)?;
            history.push(token);
            reply.tokens.push(token);
            if stop_tokens.contains(&token) {
                break Stop::EndToken;
            }
            let (text, stopped) = stop_strings.push(&pieces.push(token)?);
            match send(text, &mut reply) {
                _ if stopped => break Stop::StopString,
                ControlFlow::Break(()) => break Stop::Cancelled,
                ControlFlow::Continue(()) => {}
            }
        };
        if !matches!(reply.stop, Stop::StopString | Stop::Cancelled) {
            let (text, _) = stop_strings.push(&pieces.rest()?);
            let _ = send(text + &stop_strings.flush(), &mut reply);
        }
        reply.generation_time = started.elapsed() - reply.prompt_time;
        Ok(reply)
    }

    /// The score of each token as the one to follow `prompt`.
    pub fn logits<'a>(&mut self, prompt: impl Into<Prompt<'a>>) -> Result<&[f32]> {
        self.advance(&self.tokens(prompt.into())?, None)?;
        Ok(&self.logits)
    }

    fn tokens<'a>(&self, prompt: Prompt<'a>) -> Result<Cow<'a, [u32]>> {
        Ok(match prompt {
            Prompt::Messages(messages) => self.model.tokenizer().encode_chat(messages)?.into(),
            Prompt::Text(text) => self.model.tokenizer().encode(text)?.into(),
            Prompt::Tokens(tokens) => tokens.into(),
        })
    }

    /// Makes the cache hold `tokens` and computes the logits.
    fn advance(&mut self, tokens: &[u32], cancel: Option<&CancelToken>) -> Result<()> {
        self.keep_prefix(tokens)?;
        self.catch_up(tokens, cancel)
    }

    /// Forgets what the cache does not have in common with `tokens`, and gives how much is left.
    fn keep_prefix(&mut self, tokens: &[u32]) -> Result<usize> {
        let convention = self.model.convention();
        let (positions, context) = (convention.positions, convention.context);
        let Some((_, reusable)) = tokens.split_last() else {
            return Err(Error::InvalidArgument("the prompt is empty".into()));
        };
        if tokens.len() > context {
            return Err(Error::PromptTooLong { tokens: tokens.len(), context });
        }
        let common = self.cached.iter().zip(reusable).take_while(|(old, new)| old == new).count();
        let reused = if positions == Positions::None { 0 } else { common };
        self.cached.truncate(reused);
        self.rewind()?;
        Ok(self.cached.len())
    }

    /// Makes the state stand for no more than the cached tokens, if need be by forgetting them all.
    fn rewind(&mut self) -> Result<()> {
        let stale = self.cached.len()..self.reached;
        if stale.is_empty() {
            return Ok(());
        }
        match self.model.caches() {
            Some(caches) => caches.empty(&mut self.runtime, stale)?,
            None => {
                self.runtime.reset();
                self.cached.clear();
            }
        }
        self.reached = self.cached.len();
        Ok(())
    }

    /// Computes the `tokens` that follow those of the cache. A piece counts only once it is whole.
    fn catch_up(&mut self, tokens: &[u32], cancel: Option<&CancelToken>) -> Result<()> {
        let convention = self.model.convention();
        let (positions, chunk) = (convention.positions, convention.chunk);
        for piece in tokens[self.cached.len()..].chunks(chunk) {
            self.reached = self.cached.len() + piece.len();
            self.call(piece, self.cached.len()..self.reached, positions, cancel)?;
            self.cached.extend(piece);
        }
        Ok(())
    }

    fn call(
        &mut self,
        tokens: &[u32],
        at: Range<usize>,
        positions: Positions,
        cancel: Option<&CancelToken>,
    ) -> Result<()> {
        let tokens: Vec<i64> = tokens.iter().copied().map(i64::from).collect();
        let at: Vec<i64> = at.map(|position| position as i64).collect();
        let at = match positions {
            Positions::None => None,
            Positions::Start => Some(TensorView::new(&at[..1], [1])?),
            Positions::Each => Some(TensorView::new(&at, [at.len()])?),
        };
        let inputs = [TensorView::new(&tokens, [1, tokens.len()])?].into_iter().chain(at);
        let outputs = match cancel {
            Some(token) => self.runtime.run_cancellable(FORWARD, inputs, token)?,
            None => self.runtime.run(FORWARD, inputs)?,
        };
        let logits = outputs.get(0).filter(|logits| logits.numel() > 0);
        let logits = logits.ok_or_else(|| Error::NotALanguageModel("it gives no logits".into()))?;
        // Some programs give logits for every position.
        let last = logits.numel() - logits.shape().last().unwrap_or(&1)..;
        self.logits.clear();
        match logits.dtype() {
            ScalarType::F16 => {
                self.logits.extend(logits.as_slice::<f16>()?[last].iter().map(|x| x.to_f32()))
            }
            ScalarType::BF16 => {
                self.logits.extend(logits.as_slice::<bf16>()?[last].iter().map(|x| x.to_f32()))
            }
            _ => self.logits.extend(&logits.as_slice::<f32>()?[last]),
        }
        Ok(())
    }
}

/// Whether a step was done, if nothing but a cancellation kept it from that.
fn unless_cancelled(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(Error::Runtime(error)) if error.kind() == ErrorKind::Cancelled => Ok(false),
        other => other.map(|()| true),
    }
}
