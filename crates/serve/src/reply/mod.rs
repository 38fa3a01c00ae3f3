//! Sends a reply, whole or as a stream.

mod logprobs;
mod shapes;

use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::UnboundedReceiver;
use unladen_llm::{Choice, Completion, Progress, Stop, Tokenizer};

use self::shapes::Shapes;
use crate::failure::{Failure, Outcome};
use crate::request::Form;
use crate::response::{self, Response, event};
use crate::tools::{Call, CallReader};

/// Some of a reply, or all of it.
#[derive(Default)]
struct Part {
    text: String,
    choices: Vec<Choice>,
    calls: Vec<Call>,
    end: Option<Completion>,
}

impl Part {
    fn finish_reason(&self) -> Option<&'static str> {
        Some(match self.end.as_ref()?.stop {
            Stop::MaxTokens | Stop::ContextFull => "length",
            _ if !self.calls.is_empty() => "tool_calls",
            _ => "stop",
        })
    }
}

/// A reply that the scheduler is writing. Dropping it cancels that.
pub(crate) struct Reply {
    progress: UnboundedReceiver<Progress>,
    calls: Option<CallReader>,
    streams: bool,
    streams_usage: bool,
    shapes: Shapes,
}

impl Reply {
    pub(crate) fn new(
        form: Form,
        tokenizer: Tokenizer,
        progress: UnboundedReceiver<Progress>,
    ) -> Self {
        let shapes = Shapes::new(&form, tokenizer);
        let Form { calls, streams, streams_usage, .. } = form;
        Self { progress, calls, streams, streams_usage, shapes }
    }

    pub(crate) async fn into_response(mut self) -> Outcome<Response> {
        if self.streams {
            return Ok(self.into_stream());
        }
        let mut whole = Part::default();
        while whole.end.is_none() {
            self.add_next(&mut whole).await?;
        }
        // With log-probabilities, this is work enough to hold up other connections.
        let write = move || Ok(response::json(&self.shapes.whole(&whole)?));
        let written = tokio::task::spawn_blocking(write).await;
        written.map_err(|_| Failure::internal("the reply could not be written", "a panic"))?
    }

    fn into_stream(self) -> Response {
        let opening = stream::iter(self.shapes.opening().map(event));
        let rest = stream::unfold(Some(self), async |reply| {
            let mut reply = reply?;
            Some(match reply.next_events().await {
                Ok((events, false)) => (events, Some(reply)),
                Ok((events, true)) => (events + &event("[DONE]"), None),
                Err(failure) => (event(failure.to_json()) + &event("[DONE]"), None),
            })
        });
        response::events(opening.chain(rest))
    }

    /// The events for what the reply has next, and whether they are its last.
    async fn next_events(&mut self) -> Outcome<(String, bool)> {
        let mut part = Part::default();
        while part.text.is_empty() && part.choices.is_empty() && part.end.is_none() {
            self.add_next(&mut part).await?;
        }
        let mut events = event(self.shapes.chunk(&part)?);
        if let Some(reply) = part.end.as_ref().filter(|_| self.streams_usage) {
            events += &event(self.shapes.usage_chunk(reply));
        }
        Ok((events, part.end.is_some()))
    }

    async fn add_next(&mut self, part: &mut Part) -> Outcome<()> {
        let lost = || Failure::internal("the model failed", "its step was broken off");
        let progress = self.progress.recv().await.ok_or_else(lost)?;
        part.end = progress.outcome.transpose()?;
        part.choices.extend(progress.choice);
        match &mut self.calls {
            Some(reader) => part.text += &reader.push(&progress.text),
            None => part.text += &progress.text,
        }
        if let Some(reader) = self.calls.take_if(|_| part.end.is_some()) {
            let (rest, calls) = reader.finish();
            part.text += &rest;
            part.calls = calls;
        }
        Ok(())
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
