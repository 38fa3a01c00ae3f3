//! Writes many replies at once, with any adapters of one foundation.

mod caches;

use std::collections::VecDeque;

use self::caches::Caches;
use crate::{Choice, Completion, Error, Generation, LanguageModel, Result, Session};

/// The fewest tokens that a prompt gets in a step, however many are being read.
const SMALLEST_PIECE: usize = 16;
/// An idle cache keeps its adapter in memory too, so even small ones are not kept without end.
const CACHES_PER_PLACE: usize = 4;

/// How much a [`Scheduler`] takes on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Capacity {
    /// The most replies in one step. Others wait for their turn. The default is 16.
    pub batch: usize,
    /// The memory for all caches, those of running replies included. Each counts as if its context
    /// were full. `None` is 4 GiB, or one cache if that is larger.
    pub cache_bytes: Option<usize>,
    /// About how many tokens of prompts one step reads. The default is 128. With fewer, running
    /// replies pause less while a long prompt is read.
    pub prompt_tokens: usize,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { batch: 16, cache_bytes: None, prompt_tokens: 128 }
    }
}

/// Names one reply of a [`Scheduler`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What a step added to one reply.
#[derive(Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The reply.
    pub ticket: Ticket,
    /// The text that is now certain, which may be empty.
    pub text: String,
    /// The token that was chosen, if the reply's options ask for log-probabilities.
    pub choice: Option<Choice>,
    /// The whole reply or its failure, if this step was its last.
    pub outcome: Option<Result<Completion>>,
}

/// How busy a [`Scheduler`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// The replies that have a place in the batch.
    pub running: usize,
    /// The replies that wait for one.
    pub waiting: usize,
    /// What counts against [`Capacity::cache_bytes`].
    pub cache_bytes: usize,
}

/// Writes many replies at once, each with its own adapter of one foundation, or with none.
///
/// Replies join and leave between steps, in the order of their arrival. Each starts from the longest
/// prefix of its prompt that any cache holds for the same weights. Those are the weights of one
/// [`LanguageModel`] and its clones, so open each adapter once.
///
/// ```no_run
/// use unladen_llm::{Capacity, LanguageModel, Options, Scheduler};
///
/// # fn both(model: &LanguageModel, pirate: &LanguageModel) -> unladen_llm::Result<()> {
/// let mut scheduler = Scheduler::new(model, &Capacity::default())?;
/// for speaker in [model, pirate] {
///     scheduler.submit(speaker, speaker.begin("Once upon a time", &Options::default())?)?;
/// }
/// while !scheduler.is_idle() {
///     for progress in scheduler.step() {
///         if let Some(reply) = progress.outcome {
///             println!("{:?}: {}", progress.ticket, reply?.text);
///         }
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Scheduler {
    foundation: LanguageModel,
    batch: usize,
    prompt_tokens: usize,
    /// The size of one cache.
    cache_bytes: usize,
    caches: Caches,
    waiting: VecDeque<Waiting>,
    running: Vec<Lane>,
    submitted: u64,
}

#[derive(Debug)]
struct Waiting {
    ticket: Ticket,
    model: LanguageModel,
    generation: Generation,
}

/// A reply with a place in the batch.
#[derive(Debug)]
struct Lane {
    ticket: Ticket,
    session: Session,
    generation: Generation,
}

impl Scheduler {
    /// A scheduler for the foundation of `model`, and for all its adapters.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `capacity` has no room for even one reply.
    pub fn new(model: &LanguageModel, capacity: &Capacity) -> Result<Self> {
        if capacity.batch == 0 || capacity.prompt_tokens == 0 {
            let problem = "a step needs room for at least one reply and one token";
            return Err(Error::InvalidArgument(problem.into()));
        }
        let cache_bytes = model.convention().session_bytes(&model.weights)?.max(1);
        let budget = capacity.cache_bytes.unwrap_or((u32::MAX as usize).max(cache_bytes));
        if budget < cache_bytes {
            return Err(Error::InvalidArgument(format!(
                "one cache takes {} MiB, which is more than the budget of {} MiB; raise that, or \
                 export the model with a smaller context",
                cache_bytes.div_ceil(1 << 20),
                budget >> 20
            )));
        }
        let caches = (budget / cache_bytes).min(capacity.batch.saturating_mul(CACHES_PER_PLACE));
        Ok(Self {
            foundation: model.clone(),
            batch: capacity.batch.min(caches),
            prompt_tokens: capacity.prompt_tokens,
            cache_bytes,
            caches: Caches::new(caches),
            waiting: VecDeque::new(),
            running: Vec::new(),
            submitted: 0,
        })
    }

    /// The most replies in one step, which is less than was asked for if memory is short.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Queues `generation`, which `model` has [begun](LanguageModel::begin).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `model` has another foundation.
    pub fn submit(&mut self, model: &LanguageModel, generation: Generation) -> Result<Ticket> {
        if !model.shares_foundation_with(&self.foundation) {
            let problem = "the model has another foundation than the scheduler";
            return Err(Error::InvalidArgument(problem.into()));
        }
        self.submitted += 1;
        let ticket = Ticket(self.submitted);
        self.waiting.push_back(Waiting { ticket, model: model.clone(), generation });
        Ok(ticket)
    }

    /// Takes a reply out, and gives it as far as it has come. There is none if it has ended.
    pub fn cancel(&mut self, ticket: Ticket) -> Option<Completion> {
        if let Some(position) = self.waiting.iter().position(|it| it.ticket == ticket) {
            return self.waiting.remove(position).map(|it| it.generation.into_reply());
        }
        let position = self.running.iter().position(|lane| lane.ticket == ticket)?;
        let lane = self.running.remove(position);
        self.caches.keep(lane.session);
        Some(lane.generation.into_reply())
    }

    /// Drops the idle caches of `model`, which would keep its adapter in memory.
    pub fn forget(&mut self, model: &LanguageModel) {
        self.caches.forget(model);
    }

    /// Whether every reply has ended.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// How busy it is.
    pub fn load(&self) -> Load {
        Load {
            running: self.running.len(),
            waiting: self.waiting.len(),
            cache_bytes: (self.running.len() + self.caches.idle()) * self.cache_bytes,
        }
    }

    /// Fills the batch, and takes each reply in it on by one token or one piece of its prompt.
    ///
    /// It reports on the replies that got a token or ended. A failure ends only its own reply.
    pub fn step(&mut self) -> Vec<Progress> {
        let mut report = Vec::new();
        self.admit(&mut report);
        self.share_out_prompt_tokens();

        let lengths = self.running.iter().map(|lane| lane.generation.reply().tokens.len());
        let lengths = Vec::from_iter(lengths);
        let pairs = self.running.iter_mut().map(|lane| (&mut lane.session, &mut lane.generation));
        let results = Session::step_together(&mut Vec::from_iter(pairs));

        let lanes = std::mem::take(&mut self.running);
        for ((lane, result), earlier_len) in lanes.into_iter().zip(results).zip(lengths) {
            report.extend(self.settle(lane, result, earlier_len));
        }
        report
    }

    fn admit(&mut self, report: &mut Vec<Progress>) {
        while self.running.len() < self.batch
            && let Some(Waiting { ticket, model, generation }) = self.waiting.pop_front()
        {
            let busy = Vec::from_iter(self.running.iter_mut().map(|lane| &mut lane.session));
            match self.caches.session_for(&model, generation.tokens(), busy) {
                Ok(session) => self.running.push(Lane { ticket, session, generation }),
                Err(error) => report.push(Progress::failed(ticket, error)),
            }
        }
    }

    /// All prompts advance together, so that a short one never waits for a long one.
    fn share_out_prompt_tokens(&mut self) {
        let reading = self.running.iter().filter(|it| it.generation.reply().tokens.is_empty());
        let share = self.prompt_tokens / reading.count().max(1);
        let piece = share.max(SMALLEST_PIECE).min(self.prompt_tokens);
        for lane in &mut self.running {
            lane.session.longest_piece = piece;
        }
    }

    /// Puts `lane` back into the batch, unless the step that gave `result` was its last.
    fn settle(
        &mut self,
        lane: Lane,
        result: Result<String>,
        earlier_len: usize,
    ) -> Option<Progress> {
        let ticket = lane.ticket;
        let text = match result {
            Ok(text) => text,
            Err(error) => return Some(Progress::failed(ticket, error)),
        };
        let reply = lane.generation.reply();
        let choice = reply.choices.get(earlier_len).cloned();
        let has_grown = reply.tokens.len() > earlier_len;
        if lane.generation.has_ended() {
            self.caches.keep(lane.session);
            let outcome = Some(Ok(lane.generation.into_reply()));
            return Some(Progress { ticket, text, choice, outcome });
        }
        self.running.push(lane);
        has_grown.then_some(Progress { ticket, text, choice, outcome: None })
    }
}

impl Progress {
    fn failed(ticket: Ticket, error: Error) -> Self {
        Self { ticket, text: String::new(), choice: None, outcome: Some(Err(error)) }
    }
}
