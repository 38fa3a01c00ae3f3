//! Rotary position embeddings: how fast each pair of a head's elements turns.

use std::f64::consts::TAU;

use super::fields::Fields;
use crate::Result;

/// The length of the texts that a model was first trained on.
pub(super) const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
pub(super) const PARTIAL: &str = "partial_rotary_factor";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rope {
    /// How far each pair turns from one position to the next. Elements past the pairs stay still.
    pub(super) frequencies: Vec<f32>,
    pub(super) long: Option<LongRope>,
    /// What the turned elements are multiplied by.
    pub(super) magnitude: f64,
}

/// The frequencies of every position in a text of more than `after` tokens.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LongRope {
    pub(super) after: usize,
    pub(super) frequencies: Vec<f32>,
}

/// What counts where the rope's own parameters are silent.
#[derive(Clone, Copy, Debug)]
pub(super) struct RopeDefaults {
    pub(super) theta: f64,
    /// The share of a head that turns, for a family that can turn less than all.
    pub(super) share: Option<f64>,
    pub(super) head_width: usize,
    pub(super) max_context: usize,
}

/// The kind of scaling that `parameters` name.
pub(super) fn kind(parameters: &Fields) -> Result<String> {
    let kind = parameters.get("rope_type")?.or(parameters.get("type")?);
    Ok(kind.unwrap_or_else(|| "default".to_owned()))
}

impl Rope {
    /// Reads an object such as `rope_parameters`, and notes in it what counts.
    pub(super) fn read(parameters: &Fields, defaults: RopeDefaults) -> Result<Self> {
        let plain = Plain::read(parameters, defaults)?;
        let kind = kind(parameters)?;
        let rope = match kind.as_str() {
            // Dynamic scaling starts past the model's own limit, which no context exceeds.
            "default" | "dynamic" => plain.slowed(1.0, |_, _| 0.0),
            "linear" => plain.slowed(plain.required("factor")?, |_, _| 1.0),
            "llama3" => plain.llama3()?,
            "yarn" => plain.yarn()?,
            "longrope" => plain.longrope()?,
            _ => return Err(parameters.unsupported("rope_type", kind)),
        };
        if !["default", "dynamic"].contains(&kind.as_str()) {
            parameters.note("rope_type", kind);
        }
        if rope.magnitude != 1.0 {
            // Short of the last digits, in which maths libraries differ.
            parameters.note("attention_factor", rope.magnitude as f32);
        }
        let long = rope.long.iter().flat_map(|long| &long.frequencies);
        let mut frequencies = rope.frequencies.iter().chain(long);
        if !rope.magnitude.is_finite() || !frequencies.all(|it| it.is_finite() && *it > 0.0) {
            return Err(parameters.malformed("rope_type", "the rope parameters are out of range"));
        }
        Ok(rope)
    }
}

/// A rope before any scaling.
struct Plain<'a> {
    parameters: &'a Fields,
    theta: f64,
    /// How many of a head's elements turn.
    width: usize,
    max_context: usize,
}

impl<'a> Plain<'a> {
    fn read(parameters: &'a Fields, defaults: RopeDefaults) -> Result<Self> {
        let theta = parameters.positive("rope_theta")?.unwrap_or(defaults.theta);
        parameters.note("rope_theta", theta);
        let share = parameters.get(PARTIAL)?.or(defaults.share).unwrap_or(1.0);
        if share != 1.0 {
            if defaults.share.is_none() {
                return Err(parameters.unsupported(PARTIAL, share));
            }
            parameters.note(PARTIAL, share);
        }
        let width = (defaults.head_width as f64 * share) as usize;
        if width == 0 || width.div_ceil(2) > defaults.head_width / 2 {
            let problem = format!("a head of {} cannot turn {width} elements", defaults.head_width);
            return Err(parameters.malformed(PARTIAL, problem));
        }
        Ok(Self { parameters, theta, width, max_context: defaults.max_context })
    }

    fn frequencies(&self) -> impl Iterator<Item = f64> {
        // Rounded as transformers rounds them, since a position multiplies any difference.
        let exponents = (0..self.width).step_by(2).map(|at| at as f32 / self.width as f32);
        exponents.map(|exponent| f64::from(1.0 / (self.theta as f32).powf(exponent)))
    }

    /// Divides by `factor` the share of each frequency that `share` gives for it and its index.
    fn slowed(&self, factor: f64, share: impl Fn(f64, usize) -> f64) -> Rope {
        let slow = |(pair, frequency): (usize, f64)| {
            let share = share(frequency, pair).clamp(0.0, 1.0);
            (frequency * (1.0 - share + share / factor)) as f32
        };
        let frequencies = self.frequencies().enumerate().map(slow).collect();
        Rope { frequencies, long: None, magnitude: 1.0 }
    }

    fn required(&self, name: &str) -> Result<f64> {
        self.number(name, self.parameters.require(name)?)
    }

    fn number(&self, name: &str, default: f64) -> Result<f64> {
        let number = self.parameters.positive(name)?.unwrap_or(default);
        self.parameters.note(name, number);
        Ok(number)
    }

    /// A number for which 0 means the same as none.
    fn nonzero(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.parameters.get(name)?.filter(|number| *number != 0.0))
    }

    fn original_context(&self) -> Result<f64> {
        self.number(ORIGINAL_CONTEXT, self.max_context as f64)
    }

    /// Slows the waves that the first context saw few turns of, and blends between.
    fn llama3(&self) -> Result<Rope> {
        let low = self.required("low_freq_factor")?;
        let high = self.required("high_freq_factor")?;
        let context = self.original_context()?;
        let share = |frequency, _| (high - context * frequency / TAU) / (high - low);
        Ok(self.slowed(self.required("factor")?, share))
    }

    /// Like Llama 3, but blends by a pair's index, and sharpens attention.
    fn yarn(&self) -> Result<Rope> {
        let context = self.original_context()?;
        let factor = self.number("factor", self.max_context as f64 / context)?;
        let pair_that_turns = |name: &str, default: f64| -> Result<f64> {
            let turns = self.nonzero(name)?.unwrap_or(default);
            self.parameters.note(name, turns);
            Ok(self.width as f64 * (context / (turns * TAU)).ln() / (2.0 * self.theta.ln()))
        };
        let mut first = pair_that_turns("beta_fast", 32.0)?;
        let mut last = pair_that_turns("beta_slow", 1.0)?;
        if self.parameters.nullable("truncate", Some(true))? == Some(true) {
            first = first.floor();
            last = last.ceil();
        } else {
            self.parameters.note("truncate", false);
        }
        let first = first.max(0.0);
        let last = last.min(self.width as f64 - 1.0);
        let span = if first == last { 0.001 } else { last - first };
        let rope = self.slowed(factor, |_, pair| (pair as f64 - first) / span);

        let sharpness = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        let usual = match (self.nonzero("mscale")?, self.nonzero("mscale_all_dim")?) {
            (Some(turned), Some(all)) => sharpness(turned) / sharpness(all),
            _ => sharpness(1.0),
        };
        Ok(Rope { magnitude: self.parameters.get("attention_factor")?.unwrap_or(usual), ..rope })
    }

    /// Has a divisor for each pair: one list for texts that fit the first context, and one for others.
    fn longrope(&self) -> Result<Rope> {
        let divided = |name: &str| -> Result<Vec<f32>> {
            let divisors: Vec<f64> = self.parameters.require(name)?;
            let pairs = self.width.div_ceil(2);
            if divisors.len() != pairs {
                let problem = format!("it has {} numbers for {pairs} pairs", divisors.len());
                return Err(self.parameters.malformed(name, problem));
            }
            self.parameters.note_list(name, &divisors);
            Ok(self.frequencies().zip(divisors).map(|(plain, by)| (plain / by) as f32).collect())
        };
        let context = self.original_context()?;
        let factor = self.parameters.get("factor")?.unwrap_or(self.max_context as f64 / context);
        let usual = (1.0 + factor.max(1.0).ln() / context.ln()).sqrt();
        Ok(Rope {
            frequencies: divided("short_factor")?,
            long: Some(LongRope { after: context as usize, frequencies: divided("long_factor")? }),
            magnitude: self.parameters.get("attention_factor")?.unwrap_or(usual),
        })
    }
}
