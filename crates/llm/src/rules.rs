//! What a checkpoint's generation config asks of every reply.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rules {
    /// Of the prompt and the reply together.
    pub(crate) max_length: Option<usize>,
    pub(crate) max_new_tokens: Option<usize>,
    /// No stop token is chosen before the prompt and the reply together have this length.
    pub(crate) min_length: usize,
    pub(crate) min_new_tokens: usize,
    pub(crate) stop_strings: Vec<String>,
    pub(crate) repetition_penalty: Option<f32>,
    /// No run of this many tokens occurs twice. Zero allows any.
    pub(crate) no_repeat_ngram_size: usize,
    /// What is added to the logit of a sequence's last token, when the text ends in the others.
    pub(crate) biases: Vec<(Vec<u32>, f32)>,
    /// Sequences that the reply never completes.
    pub(crate) banned: Vec<Vec<u32>>,
    /// Tokens that never come first.
    pub(crate) banned_at_start: Vec<u32>,
    /// Whether a logit that is not finite is replaced, instead of being an error.
    pub(crate) mends_logits: bool,
}

impl Rules {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Says what is out of range, in the config's own words.
    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(penalty) = self.repetition_penalty
            && !(penalty.is_finite() && penalty > 0.0)
        {
            return Err(format!("`repetition_penalty` must be above 0, not {penalty}"));
        }
        if self.stop_strings.iter().any(String::is_empty) {
            return Err("one of `stop_strings` is empty".into());
        }
        if self.biases.iter().any(|(_, bias)| bias.is_nan()) {
            return Err("one of `sequence_bias` is NaN".into());
        }
        Ok(())
    }
}
