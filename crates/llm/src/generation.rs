//! A reply that is under way: all that happens between one call of the model and the next.

use std::fmt;
use std::time::Duration;

use unladen_backend_api::CancelToken;

#[cfg(feature = "constrain")]
use crate::constraint::Guide;
use crate::rules::Rules;
use crate::sampling::{Adjuster, Sampler};
use crate::text::{StopStrings, TextStream};
use crate::{Choice, Completion, Error, LanguageModel, Options, Result, Stop};

/// A reply that is under way. [`LanguageModel::begin`] starts one, and [`Session::step`] takes it on.
///
/// [`Session::step`]: crate::Session::step
pub struct Generation {
    /// The prompt, and the reply so far.
    tokens: Vec<u32>,
    reply: Completion,
    has_ended: bool,
    has_begun: bool,
    max_tokens: Option<usize>,
    context: usize,
    alternatives: Option<usize>,
    mends_logits: bool,
    cancel_token: Option<CancelToken>,
    adjuster: Adjuster,
    sampler: Sampler,
    #[cfg(feature = "constrain")]
    guide: Option<Guide>,
    stop_tokens: Vec<u32>,
    stop_strings: StopStrings,
    pieces: TextStream,
    /// The adjusted logits. Kept to reuse their memory.
    scores: Vec<f32>,
}

impl Generation {
    pub(crate) fn new(model: &LanguageModel, prompt: Vec<u32>, options: &Options) -> Result<Self> {
        let tokenizer = model.tokenizer();
        let rules = tokenizer.rules();
        let stop_tokens = if options.ignores_end { Vec::new() } else { tokenizer.stop_tokens() };
        let max_tokens = max_tokens(options, rules, prompt.len())?;
        check_biases(options, model.vocabulary())?;
        let pieces = TextStream::new(tokenizer).showing(&options.shown_tokens);
        #[cfg(feature = "constrain")]
        let pieces = if options.constraint.is_some() { pieces.exact() } else { pieces };
        Ok(Self {
            reply: Completion {
                text: String::new(),
                tokens: Vec::new(),
                choices: Vec::new(),
                stop: Stop::Cancelled,
                prompt_tokens: prompt.len(),
                reused_tokens: 0,
                prompt_time: Duration::ZERO,
                generation_time: Duration::ZERO,
            },
            has_ended: false,
            has_begun: false,
            max_tokens,
            context: model.context(),
            alternatives: options.log_probabilities,
            mends_logits: rules.mends_logits,
            cancel_token: options.cancel_token.clone(),
            adjuster: Adjuster::new(&options.sampling, rules, &stop_tokens, prompt.len()),
            sampler: Sampler::new(&options.sampling),
            #[cfg(feature = "constrain")]
            guide: options.constraint.as_ref().map(|it| Guide::new(it, tokenizer)).transpose()?,
            stop_tokens,
            stop_strings: StopStrings::new(
                [&options.stop_strings[..], &rules.stop_strings].concat(),
            ),
            pieces,
            scores: Vec::new(),
            tokens: prompt,
        })
    }

    /// Whether there are no more steps to take.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The reply so far. Until it has ended, its stop is [`Stop::Cancelled`].
    pub fn reply(&self) -> &Completion {
        &self.reply
    }

    /// The reply, as far as it has come.
    pub fn into_reply(self) -> Completion {
        self.reply
    }

    /// All that the model must have read before the next token can be chosen.
    pub(crate) fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub(crate) fn cancel_token(&self) -> Option<&CancelToken> {
        self.cancel_token.as_ref()
    }

    /// Notes how many tokens the cache held at the start of a step.
    pub(crate) fn note_reused(&mut self, tokens: usize) {
        if !self.has_begun {
            self.has_begun = true;
            self.reply.reused_tokens = tokens;
        }
    }

    /// Notes how long the step took that has just ended.
    pub(crate) fn note_time(&mut self, time: Duration) {
        match self.reply.tokens.len() {
            0 | 1 => self.reply.prompt_time += time,
            _ => self.reply.generation_time += time,
        }
    }

    pub(crate) fn cancel(&mut self) {
        self.has_ended = true;
    }

    /// Chooses the token that follows from its `logits`, and gives the text that is now certain.
    pub(crate) fn accept(&mut self, logits: &[f32]) -> Result<String> {
        if self.max_tokens == Some(0) {
            return self.end(Stop::MaxTokens, String::new());
        }
        let token = self.choose(logits)?;
        self.tokens.push(token);
        self.reply.tokens.push(token);
        if let Some(alternatives) = self.alternatives {
            self.reply.choices.push(Choice::new(logits, token, alternatives));
        }
        if self.stop_tokens.contains(&token) {
            return self.end(Stop::EndToken, String::new());
        }
        let (text, is_stopped) = self.stop_strings.push(&self.pieces.push(token)?);
        if is_stopped {
            return self.end(Stop::StopString, text);
        }
        #[cfg(feature = "constrain")]
        if let Some(guide) = &mut self.guide
            && guide.advance(token)?
        {
            return self.end(Stop::EndToken, text);
        }
        if self.max_tokens == Some(self.reply.tokens.len()) {
            self.end(Stop::MaxTokens, text)
        } else if self.tokens.len() > self.context {
            self.end(Stop::ContextFull, text)
        } else {
            self.reply.text += &text;
            Ok(text)
        }
    }

    fn choose(&mut self, logits: &[f32]) -> Result<u32> {
        self.scores.clear();
        self.scores.extend_from_slice(logits);
        if self.mends_logits {
            for score in &mut self.scores {
                *score = if score.is_nan() { 0.0 } else { score.clamp(f32::MIN, f32::MAX) };
            }
        } else if are_damaged(logits) {
            let problem = "its logits are not finite; are the weights damaged?";
            return Err(Error::NotALanguageModel(problem.into()));
        }
        self.adjuster.apply(&mut self.scores, &self.tokens);
        #[cfg(feature = "constrain")]
        if let Some(guide) = &mut self.guide {
            guide.restrict(&mut self.scores, &self.stop_tokens)?;
        }
        let problem = || Error::InvalidArgument("every token is ruled out as the next one".into());
        self.sampler.choose(&self.scores).ok_or_else(problem)
    }

    /// Gives `text`, with all that was still held back unless a stop string cuts that off.
    fn end(&mut self, mut stop: Stop, mut text: String) -> Result<String> {
        if stop != Stop::StopString {
            let (rest, is_stopped) = self.stop_strings.push(&self.pieces.rest()?);
            text += &rest;
            text += &self.stop_strings.flush();
            if is_stopped {
                stop = Stop::StopString;
            }
        }
        self.reply.text += &text;
        self.reply.stop = stop;
        self.has_ended = true;
        Ok(text)
    }
}

/// The caller's limit on the reply, or else the checkpoint's.
fn max_tokens(options: &Options, rules: &Rules, prompt_len: usize) -> Result<Option<usize>> {
    match (options.max_tokens.or(rules.max_new_tokens), rules.max_length) {
        (None, Some(length)) if length <= prompt_len => Err(Error::InvalidArgument(format!(
            "the prompt has {prompt_len} tokens, and the checkpoint's `max_length` is {length}; \
             say how many tokens the reply may have"
        ))),
        (None, Some(length)) => Ok(Some(length - prompt_len)),
        (max_tokens, _) => Ok(max_tokens),
    }
}

fn check_biases(options: &Options, vocabulary: usize) -> Result<()> {
    match options.sampling.logit_bias.last_key_value() {
        Some((&token, _)) if token as usize >= vocabulary => Err(Error::InvalidArgument(format!(
            "there is a bias for the token {token}, but the model has only {vocabulary} tokens"
        ))),
        _ => Ok(()),
    }
}

/// Minus infinity is how some models rule a token out.
fn are_damaged(logits: &[f32]) -> bool {
    // With no early exit, the loop takes many at a time.
    logits.iter().fold(false, |found, &logit| found | logit.is_nan() | (logit == f32::INFINITY))
}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").field("reply", &self.reply).finish_non_exhaustive()
    }
}
