//! The sessions that no reply is using, kept for the prompts that they can shorten.

use std::collections::VecDeque;

use crate::{LanguageModel, Result, Session};

#[derive(Debug)]
pub(super) struct Caches {
    /// How many sessions may exist, busy ones included.
    room: usize,
    /// The least recently used comes first.
    idle: VecDeque<Session>,
}

impl Caches {
    pub(super) fn new(room: usize) -> Self {
        Self { room, idle: VecDeque::new() }
    }

    pub(super) fn idle(&self) -> usize {
        self.idle.len()
    }

    pub(super) fn keep(&mut self, session: Session) {
        self.idle.push_back(session);
    }

    pub(super) fn forget(&mut self, model: &LanguageModel) {
        self.idle.retain(|session| !session.model().has_weights_of(model));
    }

    /// A session of `model` that holds as much of `prompt` as any does. `busy` are those that
    /// replies are using, and must leave room for one more.
    pub(super) fn session_for(
        &mut self,
        model: &LanguageModel,
        prompt: &[u32],
        busy: Vec<&mut Session>,
    ) -> Result<Session> {
        let worth = |session: &Session| match session.model().has_weights_of(model) {
            true => session.reusable(prompt),
            false => 0,
        };
        let can_copy = model.convention().state.can_rewind();
        let busy_count = busy.len();
        let best_busy = busy.into_iter().filter(|_| can_copy).max_by_key(|it| worth(it));
        let busy_worth = best_busy.as_deref().map_or(0, worth);

        let rank = |session: &Session| (worth(session), is_continued(session, prompt));
        let best_idle = (0..self.idle.len()).max_by_key(|&position| rank(&self.idle[position]));
        let best_idle = best_idle.filter(|&it| worth(&self.idle[it]) >= busy_worth.max(1));
        if let Some(mut source) = best_idle.and_then(|position| self.idle.remove(position)) {
            let is_only_choice = self.idle.is_empty() && busy_count + 1 >= self.room;
            if is_continued(&source, prompt) || is_only_choice {
                return Ok(source);
            }
            // It may be another conversation's, with only a system message in common.
            let mut session = self.spare(model, busy_count + 1);
            let len = worth(&source);
            session.copy_prefix(&mut source, len)?;
            self.keep(source);
            return Ok(session);
        }

        let mut session = self.spare(model, busy_count);
        if let Some(source) = best_busy.filter(|_| busy_worth > 0) {
            session.copy_prefix(source, busy_worth)?;
        }
        Ok(session)
    }

    /// A session of `model`, which replaces the least recently used unless there is room beside the
    /// idle ones and `others`.
    fn spare(&mut self, model: &LanguageModel, others: usize) -> Session {
        let is_full = others + self.idle.len() >= self.room;
        let oldest = if is_full { self.idle.pop_front() } else { None };
        let same = oldest.filter(|session| session.model().has_weights_of(model));
        same.unwrap_or_else(|| model.session())
    }
}

/// Whether `session` would lose nothing by reading `prompt`.
fn is_continued(session: &Session, prompt: &[u32]) -> bool {
    session.reusable(prompt) == session.held()
}
