//! Chooses the next token from its logits.

use crate::{Error, Result};

/// How the next token is chosen. The default always takes the likeliest.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. Zero takes the likeliest token, and 1 samples as the model was trained.
    pub temperature: f32,
    /// Samples only from this many of the likeliest tokens. Zero means all.
    pub top_k: usize,
    /// Then samples only from the fewest tokens whose probabilities add up to this.
    pub top_p: f32,
    /// Makes the choices repeatable.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, seed: None }
    }
}

impl Sampling {
    pub(crate) fn check(&self) -> Result<()> {
        let Sampling { temperature, top_p, .. } = *self;
        if !(temperature.is_finite() && temperature >= 0.0) {
            return Err(Error::InvalidArgument(format!(
                "the temperature must be zero or more, not {temperature}"
            )));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(Error::InvalidArgument(format!(
                "top-p must be above 0 and at most 1, not {top_p}"
            )));
        }
        Ok(())
    }
}

pub(crate) struct Sampler {
    settings: Sampling,
    random: fastrand::Rng,
    /// Tokens with their weights. Kept to reuse its memory.
    candidates: Vec<(u32, f32)>,
}

impl Sampler {
    pub(crate) fn new(settings: &Sampling) -> Self {
        let random = settings.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self { settings: settings.clone(), random, candidates: Vec::new() }
    }

    pub(crate) fn choose(&mut self, logits: &[f32]) -> Result<u32> {
        let Sampling { temperature, top_k, top_p, .. } = self.settings;
        let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let likeliest = logits.iter().position(|&logit| logit == highest && logit.is_finite());
        let likeliest = likeliest.ok_or_else(|| {
            Error::NotALanguageModel("its logits are not finite; are the weights damaged?".into())
        })? as u32;
        if temperature == 0.0 {
            return Ok(likeliest);
        }
        let candidates = &mut self.candidates;
        let weights = logits.iter().map(|logit| ((logit - highest) / temperature).exp());
        candidates.clear();
        candidates.extend((0..).zip(weights).filter(|&(_, weight)| weight > 0.0));
        let by_weight = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if (1..candidates.len()).contains(&top_k) {
            candidates.select_nth_unstable_by(top_k, by_weight);
            candidates.truncate(top_k);
        }
        if top_p < 1.0 {
            let mass = total(candidates);
            // Tokens this unlikely cannot reach the nucleus even together, and need no sorting.
            let negligible = (1.0 - f64::from(top_p)) * mass / candidates.len() as f64;
            candidates.retain(|&(_, weight)| f64::from(weight) >= negligible);
            candidates.sort_unstable_by(by_weight);
            candidates.truncate(reaching(candidates, f64::from(top_p) * mass) + 1);
        }
        let chosen = reaching(candidates, self.random.f64() * total(candidates));
        Ok(candidates.get(chosen).map_or(likeliest, |&(token, _)| token))
    }
}

fn total(candidates: &[(u32, f32)]) -> f64 {
    candidates.iter().map(|&(_, weight)| f64::from(weight)).sum()
}

/// The position at which the running sum of weights reaches `mass`.
fn reaching(candidates: &[(u32, f32)], mut mass: f64) -> usize {
    let reached = candidates.iter().position(|&(_, weight)| {
        mass -= f64::from(weight);
        mass <= 0.0
    });
    reached.unwrap_or(candidates.len())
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
        assert_frequencies(Sampling { temperature: 0.5, ..plain }, squared);
        assert_frequencies(Sampling { top_k: 2, ..plain }, [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_frequencies(
            Sampling { top_p: 0.75, ..plain },
            [0.0, 4.0 / 9.0, 2.0 / 9.0, 3.0 / 9.0],
        );
        assert_frequencies(Sampling { top_k: 2, top_p: 0.5, ..plain }, [0.0, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn bad_settings_and_bad_logits_are_refused() {
        assert!(Sampling { temperature: -1.0, ..Sampling::default() }.check().is_err());
        assert!(Sampling { top_p: f32::NAN, ..Sampling::default() }.check().is_err());
        let mut sampler = Sampler::new(&Sampling::default());
        assert!(sampler.choose(&[f32::NAN; 3]).is_err() && sampler.choose(&[]).is_err());
    }
}
