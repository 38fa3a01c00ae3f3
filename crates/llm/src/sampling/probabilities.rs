//! How likely the model found each token of a reply.

use super::select::{best_first, highest};

/// A token, and how likely it was.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// Its id.
    pub token: u32,
    /// The natural logarithm of its probability, before any temperature, penalty or bias.
    pub log_probability: f32,
}

/// What the model thought at one token of a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Choice {
    /// The token that the reply has.
    pub chosen: Candidate,
    /// The likeliest tokens, in order, which may include that one.
    pub likeliest: Vec<Candidate>,
}

impl Choice {
    pub(crate) fn new(logits: &[f32], token: u32, alternatives: usize) -> Self {
        let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let sum: f64 = logits.iter().map(|logit| f64::from((logit - top).exp())).sum();
        let candidate = |token: u32| {
            let log_probability = logits[token as usize] - top - sum.ln() as f32;
            Candidate { token, log_probability }
        };
        let mut best = Vec::new();
        highest(logits, alternatives, &mut best);
        best.sort_unstable_by(best_first);
        let likeliest = best.iter().map(|it| candidate(it.token)).collect();
        Self { chosen: candidate(token), likeliest }
    }
}
