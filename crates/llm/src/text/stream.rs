//! Turns tokens into text one at a time.
//!
//! The tokenizer's own stream cannot be flushed, and fails if a model emits an invalid byte after
//! valid ones, which a sampled model may.

use super::{Tokenizer, spaces};
use crate::Result;

pub(crate) struct TextStream {
    tokenizer: Tokenizer,
    /// Those of the last piece, on which the next one's leading space depends, and all since.
    tokens: Vec<u32>,
    /// How many of them the last piece had.
    given: usize,
    /// Text that may yet lose a space, if the tokenizer tidies them.
    untidy: String,
    tidies_spaces: bool,
    /// The special tokens that are not left out.
    shown: Vec<u32>,
}

impl TextStream {
    pub(crate) fn new(tokenizer: &Tokenizer) -> Self {
        Self {
            tokenizer: tokenizer.clone(),
            tokens: Vec::new(),
            given: 0,
            untidy: String::new(),
            tidies_spaces: tokenizer.tidies_spaces(),
            shown: Vec::new(),
        }
    }

    pub(crate) fn showing(self, tokens: &[u32]) -> Self {
        Self { shown: tokens.to_vec(), ..self }
    }

    /// Keeps every space, whatever the tokenizer says.
    #[cfg(feature = "constrain")]
    pub(crate) fn exact(self) -> Self {
        Self { tidies_spaces: false, ..self }
    }

    /// The text that `token` completes, which is none while a character is unfinished.
    pub(crate) fn push(&mut self, token: u32) -> Result<String> {
        if self.shown.contains(&token) {
            let text = self.rest()? + &self.tokenizer.token_text(token)?;
            self.tokens.clear();
            self.given = 0;
            self.untidy.clear();
            return Ok(text);
        }
        self.tokens.push(token);
        let piece = self.newest()?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.tokens.drain(..self.given);
        self.given = self.tokens.len();
        if !self.tidies_spaces {
            return Ok(piece);
        }
        self.untidy += &piece;
        let settled = spaces::settled_len(&self.untidy);
        Ok(spaces::tidy(self.untidy.drain(..settled).as_str()))
    }

    /// The text that has not been given yet.
    pub(crate) fn rest(&self) -> Result<String> {
        let rest = self.untidy.clone() + &self.newest()?;
        Ok(if self.tidies_spaces { spaces::tidy(&rest) } else { rest })
    }

    /// The text of the tokens since the last piece.
    fn newest(&self) -> Result<String> {
        let (old, new) = self.tokens.split_at(self.given);
        let all = self.tokenizer.join(&self.tokens)?;
        match all.strip_prefix(&self.tokenizer.join(old)?) {
            Some(rest) => Ok(rest.to_owned()),
            None => self.tokenizer.join(new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::TextFiles;

    const SENTENCE_PIECE: &str = r#"{
        "model": {"type": "BPE", "merges": [], "vocab": {"▁a": 0, "<0xC3>": 1, "<0xA9>": 2}},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}}"#;

    #[test]
    fn spaces_split_characters_and_invalid_bytes_all_come_out() {
        let vocabulary = Some(SENTENCE_PIECE.as_bytes().into());
        let files = TextFiles { vocabulary, ..TextFiles::default() };
        let tokenizer = Tokenizer::new(files, "a test").expect("a tokenizer");
        let mut stream = TextStream::new(&tokenizer);
        let pieces = [0, 0, 1, 2, 2, 0, 1].map(|token| stream.push(token).expect("text"));
        assert_eq!(pieces, ["a", " a", "", "é", "", "\u{FFFD} a", ""]);
        assert_eq!(stream.rest().expect("text"), "\u{FFFD}");
    }
}
