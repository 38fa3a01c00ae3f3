//! Makes a long chat fit the context.

use crate::{Chat, Error, LanguageModel, Result};

impl LanguageModel {
    /// Drops the oldest turns of `chat` until the context has room for a reply of `reply_tokens`,
    /// and gives how many it dropped.
    ///
    /// A turn is a user's message with all that follows it up to the next. What comes before the
    /// first, such as a system message, stays. So does the last turn, even if it leaves less room.
    ///
    /// # Errors
    /// [`Error::PromptTooLong`] if the last turn alone does not fit. `chat` is unchanged then.
    pub fn make_room(&self, chat: &mut Chat, reply_tokens: usize) -> Result<usize> {
        let context = self.context();
        let starts = chat.turn_starts();
        let without = |turns: usize| {
            let mut shorter = chat.clone();
            if turns > 0 {
                shorter.messages.drain(starts[0]..starts[turns]);
            }
            shorter
        };
        let len = |chat: &Chat| self.tokenizer().encode_rendered(chat).map(|tokens| tokens.len());
        let allowed = context.saturating_sub(reply_tokens);
        if len(chat)? <= allowed {
            return Ok(0);
        }
        // Dropping `too_few` is not enough, and dropping `enough` is, or is all that can be done.
        let mut too_few = 0_usize;
        let mut enough = starts.len().saturating_sub(1);
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            if len(&without(middle))? <= allowed {
                enough = middle;
            } else {
                too_few = middle;
            }
        }
        let shorter = without(enough);
        let tokens = len(&shorter)?;
        if tokens > context {
            return Err(Error::PromptTooLong { tokens, context });
        }
        *chat = shorter;
        Ok(enough)
    }
}
