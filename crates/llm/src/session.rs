//! One conversation's cache, and the steps that generate from it.

mod sharing;

use std::ops::ControlFlow;
use std::time::Instant;

use unladen_backend_api::{CancelToken, ErrorKind};
use unladen_runtime::Batch;
use unladen_tensor::Tensor;

use crate::reader::{call_options, copy_logits};
use crate::{Completion, Error, Generation, LanguageModel, Options, Prompt, Result};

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
    /// Whether they were read as part of a long text, which some programs rotate differently.
    is_long: bool,
    /// How many positions calls have reached. If that is more than `cached` has, the state holds
    /// what it has to lose before the next call: forgotten tokens, or part of a failed call.
    reached: usize,
    logits: Vec<f32>,
    /// The most tokens to read in one step, where the program allows so few.
    pub(crate) longest_piece: usize,
}

/// Some tokens, and the call that reads them.
struct Piece {
    tokens: Vec<u32>,
    method: String,
    inputs: Vec<Tensor>,
}

impl Session {
    pub(crate) fn new(model: LanguageModel) -> Self {
        let runtime = model.convention().session(&model.weights);
        Self {
            model,
            runtime,
            cached: Vec::new(),
            is_long: false,
            reached: 0,
            logits: Vec::new(),
            longest_piece: usize::MAX,
        }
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
        if model.convention().has_same_methods(self.model.convention()) {
            self.model = model.clone();
        } else {
            // Another method has another cache.
            *self = model.session();
        }
        Ok(())
    }

    /// Forgets all tokens, so that the next prompt is read as by a new session.
    pub fn clear(&mut self) {
        self.cached.clear();
    }

    /// Continues `prompt`.
    ///
    /// # Errors
    /// Those of [`LanguageModel::begin`]. A reply that fills the context is no error: see
    /// [`Completion::stop`].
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
        let mut generation = self.model.begin(prompt, options)?;
        while !generation.has_ended() {
            let text = self.step(&mut generation)?;
            if !text.is_empty() && receive(&text).is_break() {
                break;
            }
        }
        Ok(generation.into_reply())
    }

    /// Takes `generation` on by one call of the model, and gives the text that is now certain.
    ///
    /// A step reads one piece of the prompt, or the latest token. Once all is read, it chooses the
    /// next token. So the text is often empty, and always is once the generation has ended. Any
    /// session of the model can take the next step, and first reads what its cache lacks.
    ///
    /// ```no_run
    /// # fn reply(model: &unladen_llm::LanguageModel) -> unladen_llm::Result<()> {
    /// let mut session = model.session();
    /// let mut generation = model.begin("Once upon a time", &Default::default())?;
    /// while !generation.has_ended() {
    ///     print!("{}", session.step(&mut generation)?);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn step(&mut self, generation: &mut Generation) -> Result<String> {
        Self::step_together(&mut [(self, generation)]).swap_remove(0)
    }

    /// As [`step`](Self::step) for each pair, in one [`Batch`], which reads the weights that the
    /// sessions share once. Each may have its own adapter, and be anywhere in its text.
    ///
    /// There is one result for each pair, and a failure is that pair's alone.
    pub fn step_together(pairs: &mut [(&mut Self, &mut Generation)]) -> Vec<Result<String>> {
        let started = Instant::now();
        let pieces: Vec<_> =
            pairs.iter_mut().map(|(session, generation)| session.piece_of(generation)).collect();

        let mut batch = Batch::new();
        let mut logits = Vec::new();
        for ((session, generation), piece) in pairs.iter_mut().zip(&pieces) {
            if let Ok(Some(piece)) = piece {
                let options = call_options(generation.cancel_token());
                batch.add(&mut session.runtime, &piece.method, &piece.inputs, options);
                logits.push(&mut session.logits);
            }
        }
        let calls = batch.run().into_iter().zip(logits);
        let calls: Vec<_> = calls.map(|(outputs, logits)| copy_logits(&outputs?, logits)).collect();

        let mut calls = calls.into_iter();
        let conclude = |((session, generation), piece): (&mut (&mut Self, &mut Generation), _)| {
            let outcome = match piece {
                Ok(None) => return Ok(String::new()),
                Ok(Some(piece)) => session.count(&piece, calls.next().expect("it had a call")),
                Err(error) => Err(error),
            };
            let text = session.follow(outcome, generation)?;
            generation.note_time(started.elapsed());
            Ok(text)
        };
        pairs.iter_mut().zip(pieces).map(conclude).collect()
    }

    /// What has to be read next for `generation`, unless that has ended.
    fn piece_of(&mut self, generation: &mut Generation) -> Result<Option<Piece>> {
        if generation.has_ended() {
            return Ok(None);
        }
        self.keep_prefix(generation.tokens())?;
        generation.note_reused(self.cached.len());
        self.next_piece(generation.tokens(), generation.cancel_token()).map(Some)
    }

    /// Takes `generation` on from a call that ended with `outcome`.
    fn follow(&self, outcome: Result<()>, generation: &mut Generation) -> Result<String> {
        match outcome {
            Err(Error::Runtime(error)) if error.kind() == ErrorKind::Cancelled => {
                generation.cancel();
                Ok(String::new())
            }
            Err(error) => Err(error),
            Ok(()) if self.cached.len() < generation.tokens().len() => Ok(String::new()),
            Ok(()) => generation.accept(&self.logits),
        }
    }

    /// The score of each token as the one to follow `prompt`.
    pub fn logits<'a>(&mut self, prompt: impl Into<Prompt<'a>>) -> Result<&[f32]> {
        let tokens = self.model.tokens(prompt.into())?;
        self.keep_prefix(&tokens)?;
        while self.cached.len() < tokens.len() {
            let piece = self.next_piece(&tokens, None)?;
            let outputs = self.runtime.run(&piece.method, &piece.inputs).map_err(Error::from);
            let outcome = outputs.and_then(|outputs| copy_logits(&outputs, &mut self.logits));
            self.count(&piece, outcome)?;
        }
        Ok(&self.logits)
    }

    /// Forgets what the cache does not have in common with `tokens`. The last of them is always
    /// left to be read, for its logits.
    fn keep_prefix(&mut self, tokens: &[u32]) -> Result<()> {
        let convention = self.model.convention();
        convention.check_length(tokens.len())?;
        self.cached.truncate(self.reusable(tokens));
        self.is_long = convention.is_long(tokens.len());
        self.rewind()
    }

    /// Makes the state stand for no more than the cached tokens, if need be by forgetting them all.
    fn rewind(&mut self) -> Result<()> {
        let stale = self.cached.len()..self.reached;
        if stale.is_empty() {
            return Ok(());
        }
        let state = &self.model.convention().state;
        if state.can_rewind() {
            state.empty(&mut self.runtime, stale)?;
        } else {
            self.runtime.reset();
            self.cached.clear();
        }
        self.reached = self.cached.len();
        Ok(())
    }

    /// The call that reads some of the `tokens` that follow those of the cache.
    fn next_piece(&mut self, tokens: &[u32], cancel: Option<&CancelToken>) -> Result<Piece> {
        let start = self.cached.len();
        let (reader, len) =
            self.model.convention().next_call(start, tokens.len(), self.longest_piece);
        let tokens = tokens[start..start + len].to_vec();
        self.reached = start + len;
        let inputs = reader.inputs(&mut self.runtime, &tokens, start, cancel);
        let inputs =
            inputs.map_err(|error| blame_unknown_token(error, &tokens, reader.vocabulary))?;
        Ok(Piece { method: reader.method.clone(), inputs, tokens })
    }

    /// The tokens of a piece count only if its call succeeded.
    fn count(&mut self, piece: &Piece, outcome: Result<()>) -> Result<()> {
        outcome
            .map_err(|error| blame_unknown_token(error, &piece.tokens, self.model.vocabulary()))?;
        self.cached.extend(&piece.tokens);
        Ok(())
    }
}

/// Some models read tokens that they never write, so only a call that fails shows one to be unknown.
fn blame_unknown_token(error: Error, tokens: &[u32], vocabulary: usize) -> Error {
    let is_refusal =
        matches!(&error, Error::Runtime(it) if it.kind() == ErrorKind::InvalidArgument);
    match tokens.iter().find(|&&token| token as usize >= vocabulary) {
        Some(token) if is_refusal => Error::InvalidArgument(format!(
            "the prompt has the token {token}, but the model has only {vocabulary} tokens; is the \
             tokenizer another model's?"
        )),
        _ => error,
    }
}
