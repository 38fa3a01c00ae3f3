//! The markers with which each family of models sets off its calls.

use unladen_llm::Tokenizer;

pub(super) struct Dialect {
    pub(super) open: &'static str,
    pub(super) close: Option<&'static str>,
    /// Whether one marker opens a list of all calls, and not each of them.
    pub(super) is_list: bool,
}

/// Llama 3 is not here, as it has no marker: its whole reply is the call.
pub(super) const DIALECTS: [Dialect; 4] = [
    // Granite 3 and Phi-4-mini.
    Dialect { open: "<|tool_call|>", close: Some("<|/tool_call|>"), is_list: true },
    // LFM2.
    Dialect { open: "<|tool_call_start|>", close: Some("<|tool_call_end|>"), is_list: true },
    // Mistral.
    Dialect { open: "[TOOL_CALLS]", close: None, is_list: true },
    // Qwen and SmolLM3.
    Dialect { open: "<tool_call>", close: Some("</tool_call>"), is_list: false },
];

impl Dialect {
    /// The one for whose marker the model has a token.
    pub(super) fn of(tokenizer: &Tokenizer) -> Option<&'static Self> {
        DIALECTS.iter().find(|dialect| tokenizer.token_id(dialect.open).is_some())
    }

    /// The markers that a reply's text would leave out.
    pub(super) fn marker_tokens(tokenizer: &Tokenizer) -> Vec<u32> {
        Self::markers().filter_map(|marker| special_token(tokenizer, marker)).collect()
    }

    pub(super) fn markers() -> impl Iterator<Item = &'static str> {
        DIALECTS.iter().flat_map(|dialect| [dialect.open].into_iter().chain(dialect.close))
    }
}

pub(super) fn special_token(tokenizer: &Tokenizer, marker: &str) -> Option<u32> {
    tokenizer.token_id(marker).filter(|&token| tokenizer.is_special(token))
}
