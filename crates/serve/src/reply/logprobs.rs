//! Log-probabilities, in the two layouts that the endpoints have.

use serde_json::{Map, Value, json};
use unladen_llm::{Candidate, Choice, Result, Tokenizer};

use crate::request::Endpoint;

/// What stands for a probability of zero, as JSON has no infinity.
const IMPOSSIBLE: f32 = -9999.0;

pub(super) struct Logprobs {
    endpoint: Endpoint,
    tokenizer: Tokenizer,
    /// How many characters the tokens so far have begun.
    characters: usize,
}

impl Logprobs {
    pub(super) fn new(endpoint: Endpoint, tokenizer: Tokenizer) -> Self {
        Self { endpoint, tokenizer, characters: 0 }
    }

    /// `choices` follow those of the last call.
    pub(super) fn describe(&mut self, choices: &[Choice]) -> Result<Value> {
        match self.endpoint {
            Endpoint::Chat => self.as_rows(choices),
            Endpoint::Text => self.as_columns(choices),
        }
    }

    fn as_rows(&self, choices: &[Choice]) -> Result<Value> {
        let row = |candidate: &Candidate| -> Result<Value> {
            let bytes = self.tokenizer.token_bytes(candidate.token)?;
            let token = String::from_utf8_lossy(&bytes);
            Ok(json!({ "token": token, "logprob": finite(candidate), "bytes": bytes }))
        };
        let mut rows = Vec::new();
        for choice in choices {
            let mut chosen = row(&choice.chosen)?;
            chosen["top_logprobs"] = choice.likeliest.iter().map(row).collect::<Result<_>>()?;
            rows.push(chosen);
        }
        Ok(json!({ "content": rows }))
    }

    fn as_columns(&mut self, choices: &[Choice]) -> Result<Value> {
        let mut tokens = Vec::new();
        let mut offsets = Vec::new();
        let mut tops = Vec::new();
        for choice in choices {
            let bytes = self.tokenizer.token_bytes(choice.chosen.token)?;
            offsets.push(self.characters);
            if !self.tokenizer.is_special(choice.chosen.token) {
                self.characters += bytes.iter().filter(|&&byte| begins_character(byte)).count();
            }
            tokens.push(key(bytes));
            let mut top = Map::new();
            for candidate in choice.likeliest.iter().chain([&choice.chosen]) {
                let name = key(self.tokenizer.token_bytes(candidate.token)?);
                top.entry(name).or_insert(finite(candidate).into());
            }
            tops.push(top);
        }
        let chosen = Vec::from_iter(choices.iter().map(|choice| finite(&choice.chosen)));
        Ok(json!({
            "tokens": tokens,
            "token_logprobs": chosen,
            "top_logprobs": tops,
            "text_offset": offsets,
        }))
    }
}

fn finite(candidate: &Candidate) -> f32 {
    candidate.log_probability.max(IMPOSSIBLE)
}

fn begins_character(byte: u8) -> bool {
    !(0x80..0xC0).contains(&byte)
}

/// Parts of characters are spelled out, or they would all share one key.
fn key(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|it| format!("bytes:{}", it.as_bytes().escape_ascii()))
}
