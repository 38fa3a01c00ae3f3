//! Turns tokens into text one at a time.
//!
//! The tokenizer's own stream cannot be flushed, and fails if a model emits an invalid byte after
//! valid ones, which a sampled model may.

use super::Tokenizer;
use crate::Result;

pub(crate) struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// Those of the last piece, on which the next one's leading space depends, and all since.
    tokens: Vec<u32>,
    /// How many of them the last piece had.
    given: usize,
}

impl<'a> TextStream<'a> {
    pub(crate) fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, tokens: Vec::new(), given: 0 }
    }

    /// The text that `token` completes, which is none while a character is unfinished.
    pub(crate) fn push(&mut self, token: u32) -> Result<String> {
        self.tokens.push(token);
        let piece = self.rest()?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.tokens.drain(..self.given);
        self.given = self.tokens.len();
        Ok(piece)
    }

    /// The text that has not been given yet.
    pub(crate) fn rest(&self) -> Result<String> {
        let (old, new) = self.tokens.split_at(self.given);
        match self.tokenizer.decode(&self.tokens)?.strip_prefix(&self.tokenizer.decode(old)?) {
            Some(rest) => Ok(rest.to_owned()),
            None => self.tokenizer.decode(new),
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
