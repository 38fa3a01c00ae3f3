//! Which of a program's methods generate text, and how much of it they hold.

use unladen_runtime::Model;

use crate::reader::{Positions, Reader, TOKEN_EMBEDDING};
use crate::rewind::State;
use crate::{Error, Result};

pub(crate) const FORWARD: &str = "forward";

/// The constant method that gives the length past which a program reads a whole text differently,
/// as LongRoPE does. A call counts as part of a long text if it ends past that length.
pub(crate) const SHORT_CONTEXT: &str = "get_short_context_len";

/// The most tokens in one call. More would be no faster, and would take more memory.
const MAX_CHUNK: usize = 512;
/// For state that shows no end, such as a recurrent layer's, in a program that names none.
const ASSUMED_CONTEXT: usize = 4096;

const PREFILL: &str = "prefill";
const DECODE: &str = "decode";
/// What exporters call the method that writes a reply.
const USUAL_METHODS: [&str; 3] = [FORWARD, DECODE, "text_decoder"];

#[derive(Debug)]
pub(crate) struct Convention {
    /// Takes one token, and perhaps more.
    decode: Reader,
    /// Takes more, into the same state.
    prefill: Option<Reader>,
    pub(crate) state: State,
    pub(crate) context: usize,
    /// See [`SHORT_CONTEXT`].
    short_context: Option<usize>,
    pub(crate) stop_tokens: Vec<u32>,
}

impl Convention {
    /// Prepares the methods: the `chosen` one, or else those that have the usual names.
    pub(crate) fn of(model: &Model, chosen: Option<&str>) -> Result<Self> {
        let mut decode = match chosen {
            Some(method) => decoder(model, method)?,
            None => usual_decoder(model)?,
        };
        let mut state = State::of(model, &decode)?;
        let mut prefill = None;
        if chosen.is_none()
            && let Some(partner) = partner(model, &decode)
        {
            let partners_state = State::of(model, &partner)?;
            if state.is_shared_with(&partners_state) {
                state.join(&partners_state);
                prefill = Some(partner);
            } else if partner.takes_any_length() && partners_state.rows() == state.rows() {
                // Each has its own cache, so one has to do both jobs.
                decode = partner;
                state = partners_state;
            }
        }
        let convention = Self {
            context: context(model, &decode, &state)?,
            short_context: first_number(model, SHORT_CONTEXT)?,
            stop_tokens: [numbers(model, "get_eos_ids")?, numbers(model, "get_eos_id")?].concat(),
            decode,
            prefill,
            state,
        };
        convention.prepare(model)?;
        Ok(convention)
    }

    /// Finds whatever `model` lacks for these methods, ahead of the first prompt.
    pub(crate) fn prepare(&self, model: &Model) -> Result<()> {
        for reader in self.readers() {
            model.method(&reader.method)?;
            if reader.takes_embeddings {
                model.method(TOKEN_EMBEDDING)?;
            }
        }
        Ok(())
    }

    pub(crate) fn session(&self, model: &Model) -> unladen_runtime::Session {
        if self.prefill.is_some() { model.session_with_shared_state() } else { model.session() }
    }

    /// The arenas of a session whose context is full.
    pub(crate) fn session_bytes(&self, model: &Model) -> Result<usize> {
        let mut bytes = 0_usize;
        for reader in self.readers() {
            bytes = bytes.saturating_add(model.memory_use(&reader.method)?.arenas);
        }
        Ok(bytes)
    }

    pub(crate) fn has_same_methods(&self, other: &Self) -> bool {
        self.readers().map(|it| &it.method).eq(other.readers().map(|it| &it.method))
    }

    fn readers(&self) -> impl Iterator<Item = &Reader> {
        [&self.decode].into_iter().chain(&self.prefill)
    }

    /// Refuses a prompt of `tokens` that cannot be read.
    pub(crate) fn check_length(&self, tokens: usize) -> Result<()> {
        if tokens == 0 {
            return Err(Error::InvalidArgument("the prompt is empty".into()));
        }
        if tokens > self.context {
            return Err(Error::PromptTooLong { tokens, context: self.context });
        }
        Ok(())
    }

    pub(crate) fn vocabulary(&self) -> usize {
        self.decode.vocabulary
    }

    pub(crate) fn has_cache(&self) -> bool {
        self.decode.positions != Positions::None
    }

    /// Whether a text of this length is past the [`SHORT_CONTEXT`].
    pub(crate) fn is_long(&self, len: usize) -> bool {
        self.short_context.is_some_and(|short| len > short)
    }

    /// The method that reads on from `start` in a text of `len` tokens, and how many it is given.
    /// That is no more than `most`, unless the program needs more.
    pub(crate) fn next_call(&self, start: usize, len: usize, most: usize) -> (&Reader, usize) {
        let unread = len - start;
        if !self.has_cache() {
            return (&self.decode, unread);
        }
        let reader = match &self.prefill {
            Some(prefill) if unread > 1 && unread >= *prefill.lengths.start() => prefill,
            _ => &self.decode,
        };
        let mut wanted = MAX_CHUNK.min(most).max(*reader.lengths.start());
        if let Some(short) = self.short_context.filter(|_| self.is_long(len)) {
            wanted = wanted.max((short + 1).saturating_sub(start));
        }
        (reader, unread.min(wanted).min(*reader.lengths.end()))
    }
}

fn decoder(model: &Model, method: &str) -> Result<Reader> {
    let reader = Reader::of(model, method)?;
    let problem = if method == TOKEN_EMBEDDING {
        "gives embeddings, not logits".to_owned()
    } else if !reader.takes_any_length() {
        format!("takes no fewer than {} tokens, but a reply grows by one", reader.lengths.start())
    } else {
        return Ok(reader);
    };
    Err(Error::NotALanguageModel(format!("`{}` {problem}", method.escape_debug())))
}

/// The first of the [`USUAL_METHODS`] that can write a reply, or else the only method that can.
fn usual_decoder(model: &Model) -> Result<Reader> {
    let mut refusal = None;
    for method in USUAL_METHODS.into_iter().filter(|method| has_method(model, method)) {
        match decoder(model, method) {
            Ok(reader) => return Ok(reader),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    let mut others: Vec<_> = model.method_names().flat_map(|it| decoder(model, it)).collect();
    match others.len() {
        0 => Err(refusal.unwrap_or_else(|| {
            Error::NotALanguageModel("none of its methods takes tokens and gives logits".into())
        })),
        1 => Ok(others.remove(0)),
        _ => Err(Error::SeveralMethods(others.into_iter().map(|it| it.method).collect())),
    }
}

/// The [`PREFILL`] that goes with a [`DECODE`], if it takes more tokens at once.
fn partner(model: &Model, decode: &Reader) -> Option<Reader> {
    let prefill = Reader::of(model, PREFILL).ok().filter(|_| decode.method == DECODE)?;
    let fits = prefill.vocabulary == decode.vocabulary && prefill.positions != Positions::None;
    (fits && prefill.lengths.end() > decode.lengths.end()).then_some(prefill)
}

fn context(model: &Model, decode: &Reader, state: &State) -> Result<usize> {
    let longest_call = *decode.lengths.end();
    if decode.positions == Positions::None {
        return Ok(longest_call);
    }
    let stated = match first_number(model, "get_max_context_len")? {
        Some(context) => Some(context),
        None => first_number(model, "get_max_seq_len")?,
    };
    let known = stated.into_iter().chain(state.rows()).min().or(state.indexed_rows);
    Ok(known.unwrap_or(ASSUMED_CONTEXT.max(longest_call)))
}

fn has_method(model: &Model, method: &str) -> bool {
    model.method_names().any(|name| name == method)
}

fn first_number(model: &Model, method: &str) -> Result<Option<usize>> {
    Ok(numbers(model, method)?.first().map(|&number| number as usize))
}

/// The counts or ids that a constant method gives, or none if the program lacks it.
fn numbers(model: &Model, method: &str) -> Result<Vec<u32>> {
    if !has_method(model, method) {
        return Ok(Vec::new());
    }
    let outputs = model.method(method)?.run(&[] as &[unladen_tensor::Tensor])?;
    let numbers = outputs.iter().flat_map(|output| output.as_slice::<i64>().unwrap_or_default());
    Ok(numbers.filter_map(|&number| number.try_into().ok()).collect())
}
