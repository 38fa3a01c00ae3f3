//! What one session's cache is worth to another prompt, and copying it to another session.

use super::Session;
use crate::Result;

impl Session {
    /// How many of the first `tokens` this session would not have to read.
    pub(crate) fn reusable(&self, tokens: &[u32]) -> usize {
        let convention = self.model.convention();
        if !convention.has_cache() || convention.is_long(tokens.len()) != self.is_long {
            return 0;
        }
        let before_last = &tokens[..tokens.len().saturating_sub(1)];
        let pairs = self.cached.iter().zip(before_last);
        let common = pairs.take_while(|(old, new)| old == new).count();
        if common == self.reached || convention.state.can_rewind() { common } else { 0 }
    }

    /// How many tokens the cache holds.
    pub(crate) fn held(&self) -> usize {
        self.cached.len()
    }

    /// Holds the first `len` tokens of `source` in place of its own. The two must have the same
    /// weights, and state that can rewind.
    pub(crate) fn copy_prefix(&mut self, source: &mut Self, len: usize) -> Result<()> {
        self.clear();
        self.rewind()?;
        self.reached = len;
        self.model.convention().state.copy(&mut source.runtime, &mut self.runtime, 0..len)?;
        self.cached.extend(&source.cached[..len]);
        self.is_long = source.is_long;
        Ok(())
    }
}
