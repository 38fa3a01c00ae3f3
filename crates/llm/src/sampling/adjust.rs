//! Changes logits as the caller's penalties and the checkpoint's rules say, in transformers' order.

use std::collections::HashMap;

use super::Sampling;
use crate::rules::Rules;

pub(crate) struct Adjuster {
    settings: Sampling,
    rules: Rules,
    stop_tokens: Vec<u32>,
    prompt_len: usize,
    /// Each token of the text, and how often the reply has it.
    counts: HashMap<u32, u32>,
    /// How much of the text `counts` covers.
    counted: usize,
}

impl Adjuster {
    pub(crate) fn new(
        settings: &Sampling,
        rules: &Rules,
        stop_tokens: &[u32],
        prompt_len: usize,
    ) -> Self {
        Self {
            settings: settings.clone(),
            rules: rules.clone(),
            stop_tokens: stop_tokens.to_vec(),
            prompt_len,
            counts: HashMap::new(),
            counted: 0,
        }
    }

    /// `text` is the prompt and the reply so far, which only grows from one call to the next.
    pub(crate) fn apply(&mut self, logits: &mut [f32], text: &[u32]) {
        for (&token, &bias) in &self.settings.logit_bias {
            change(logits, token, |logit| logit + bias);
        }
        for (sequence, bias) in &self.rules.biases {
            if let Some(token) = completing(sequence, text) {
                change(logits, token, |logit| (logit + bias).min(f32::MAX));
            }
        }
        self.penalise(logits, text);
        for token in self.banned(text) {
            change(logits, token, |_| f32::NEG_INFINITY);
        }
    }

    fn penalise(&mut self, logits: &mut [f32], text: &[u32]) {
        let Sampling { presence_penalty, frequency_penalty, .. } = self.settings;
        let factor = self.settings.repetition_penalty.or(self.rules.repetition_penalty);
        if factor.is_none() && presence_penalty == 0.0 && frequency_penalty == 0.0 {
            return;
        }
        for (position, &token) in text.iter().enumerate().skip(self.counted) {
            *self.counts.entry(token).or_default() += u32::from(position >= self.prompt_len);
        }
        self.counted = text.len();
        for (&token, &count) in &self.counts {
            if let Some(factor) = factor {
                change(logits, token, |it| if it < 0.0 { it * factor } else { it / factor });
            }
            if count > 0 {
                change(logits, token, |it| {
                    it - presence_penalty - frequency_penalty * count as f32
                });
            }
        }
    }

    /// The tokens that may not follow `text`.
    fn banned(&self, text: &[u32]) -> Vec<u32> {
        let rules = &self.rules;
        let mut banned = Vec::from_iter(rules.banned.iter().filter_map(|it| completing(it, text)));
        if rules.no_repeat_ngram_size > 0 {
            let runs = text.windows(rules.no_repeat_ngram_size);
            banned.extend(runs.filter_map(|run| completing(run, text)));
        }
        let written = text.len() - self.prompt_len;
        if written == 0 {
            banned.extend(&rules.banned_at_start);
        }
        if text.len() < rules.min_length || written < rules.min_new_tokens {
            banned.extend(&self.stop_tokens);
        }
        banned
    }
}

/// The last token of `sequence`, if `text` ends in all the others.
fn completing(sequence: &[u32], text: &[u32]) -> Option<u32> {
    let (&last, others) = sequence.split_last()?;
    text.ends_with(others).then_some(last)
}

/// A config may name a token that the model lacks, which then cannot be chosen anyway.
fn change(logits: &mut [f32], token: u32, new: impl FnOnce(f32) -> f32) {
    if let Some(logit) = logits.get_mut(token as usize) {
        *logit = new(*logit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repetition_counts_the_prompt_and_the_other_penalties_only_the_reply() {
        let settings = Sampling {
            repetition_penalty: Some(2.0),
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            logit_bias: [(4, 3.0)].into(),
            ..Sampling::default()
        };
        let mut adjuster = Adjuster::new(&settings, &Rules::default(), &[], 2);
        let text = [0, 1, 2, 3, 3];
        let mut logits = [0.0; 5];
        for len in 2..=text.len() {
            logits = [4.0, -4.0, 4.0, 4.0, 4.0];
            adjuster.apply(&mut logits, &text[..len]);
        }
        assert_eq!(logits, [2.0, -8.0, 1.25, 1.0, 7.0]);
    }
}
