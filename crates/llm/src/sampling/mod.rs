//! Chooses the next token from its logits.

mod adjust;
mod draw;
mod probabilities;
mod select;

use std::collections::BTreeMap;

pub(crate) use self::adjust::Adjuster;
pub use self::probabilities::{Candidate, Choice};
use self::select::Scored;
use crate::{Error, Result};

/// How the next token is chosen. The default always takes the likeliest.
///
/// The bias and the penalties change the logits first, so they count for a greedy choice too.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. Zero takes the likeliest token, and 1 samples as the model was trained.
    pub temperature: f32,
    /// Samples only from this many of the likeliest tokens. Zero means all.
    pub top_k: usize,
    /// Then samples only from the fewest tokens whose probabilities add up to this.
    pub top_p: f32,
    /// Then samples only from tokens that have at least this share of the highest probability.
    pub min_p: f32,
    /// Makes the choices repeatable.
    pub seed: Option<u64>,
    /// What is added to the logits of some tokens. Minus infinity bans one.
    pub logit_bias: BTreeMap<u32, f32>,
    /// Divides the logit of each token that the prompt or the reply has, or multiplies it if it is
    /// negative. `None` takes the checkpoint's penalty, and 1 turns that off.
    pub repetition_penalty: Option<f32>,
    /// Is subtracted from the logit of each token that the reply has.
    pub presence_penalty: f32,
    /// Is subtracted from a token's logit for each time that the reply has it.
    pub frequency_penalty: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            seed: None,
            logit_bias: BTreeMap::new(),
            repetition_penalty: None,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
        }
    }
}

impl Sampling {
    pub(crate) fn check(&self) -> Result<()> {
        let is_factor = |it: f32| it.is_finite() && it > 0.0;
        require("the temperature", self.temperature, "zero or more", |it| {
            it == 0.0 || is_factor(it)
        })?;
        require("top-p", self.top_p, "above 0 and at most 1", |it| it > 0.0 && it <= 1.0)?;
        require("min-p", self.min_p, "from 0 to 1", |it| (0.0..=1.0).contains(&it))?;
        if let Some(penalty) = self.repetition_penalty {
            require("the repetition penalty", penalty, "above 0", is_factor)?;
        }
        require("the presence penalty", self.presence_penalty, "finite", f32::is_finite)?;
        require("the frequency penalty", self.frequency_penalty, "finite", f32::is_finite)?;
        for &bias in self.logit_bias.values() {
            require("a logit bias", bias, "finite or minus infinity", |it| it < f32::INFINITY)?;
        }
        Ok(())
    }
}

fn require(what: &str, value: f32, range: &str, is_allowed: impl Fn(f32) -> bool) -> Result<()> {
    if is_allowed(value) {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!("{what} must be {range}, not {value}")))
}

pub(crate) struct Sampler {
    settings: Sampling,
    random: fastrand::Rng,
    /// These two are kept to reuse their memory.
    candidates: Vec<Scored>,
    weights: Vec<f32>,
}

impl Sampler {
    pub(crate) fn new(settings: &Sampling) -> Self {
        let random = settings.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self { settings: settings.clone(), random, candidates: Vec::new(), weights: Vec::new() }
    }

    /// There is none if every token is banned.
    pub(crate) fn choose(&mut self, logits: &[f32]) -> Option<u32> {
        select::highest(logits, 1, &mut self.candidates);
        let likeliest = *self.candidates.first()?;
        if self.settings.temperature == 0.0 || likeliest.score == f32::INFINITY {
            return Some(likeliest.token);
        }
        let Sampling { temperature, top_k, .. } = self.settings;
        self.weights.clear();
        if top_k == 0 {
            self.weights.extend_from_slice(logits);
        } else {
            select::highest(logits, top_k, &mut self.candidates);
            self.weights.extend(self.candidates.iter().map(|candidate| candidate.score));
        }
        draw::weigh(&mut self.weights, likeliest.score, temperature);
        let position = draw::draw(&mut self.weights, &self.settings, &mut self.random);
        Some(if top_k == 0 { position as u32 } else { self.candidates[position].token })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_frequencies(settings: Sampling, expected: [f64; 4]) {
        let logits = [0.1_f32, 0.4, 0.2, 0.3].map(f32::ln);
        let mut sampler = Sampler::new(&Sampling { seed: Some(7), ..settings });
        let mut found = [0.0; 4];
        for _ in 0..10_000 {
            found[sampler.choose(&logits).expect("a token") as usize] += 1e-4;
        }
        let close = |(found, expected): (&f64, f64)| (found - expected).abs() <= 0.1 * expected;
        assert!(found.iter().zip(expected).all(close), "{found:?} is not {expected:?}");
    }

    #[test]
    fn tokens_are_drawn_as_the_settings_say() {
        let plain = Sampling { temperature: 1.0, ..Sampling::default() };
        assert_frequencies(Sampling::default(), [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(plain.clone(), [0.1, 0.4, 0.2, 0.3]);
        let squared = [1.0, 16.0, 4.0, 9.0].map(|weight| weight / 30.0);
        assert_frequencies(Sampling { temperature: 0.5, ..plain.clone() }, squared);
        assert_frequencies(
            Sampling { top_k: 2, ..plain.clone() },
            [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0],
        );
        assert_frequencies(
            Sampling { top_p: 0.75, ..plain.clone() },
            [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0],
        );
        assert_frequencies(
            Sampling { top_k: 2, top_p: 0.5, ..plain.clone() },
            [0.0, 1.0, 0.0, 0.0],
        );
        assert_frequencies(Sampling { min_p: 0.6, ..plain }, [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
    }

    #[test]
    fn bad_settings_and_bad_logits_are_refused() {
        assert!(Sampling { temperature: -1.0, ..Sampling::default() }.check().is_err());
        assert!(Sampling { top_p: f32::NAN, ..Sampling::default() }.check().is_err());
        let mut sampler = Sampler::new(&Sampling::default());
        assert!(sampler.choose(&[f32::NEG_INFINITY; 3]).is_none() && sampler.choose(&[]).is_none());
    }
}
