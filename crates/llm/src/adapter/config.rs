//! PEFT's `adapter_config.json`.

use std::path::Path;

use indexmap::IndexMap;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use unladen_tensor::Limits;

use crate::{Error, Result, files};

/// Options that change what a layer computes, besides any `use_*` and `*_config`. `bias` is not one:
/// it only chooses biases to train, and those are refused as tensors if the model has any.
const UNSUPPORTED: [&str; 6] = [
    "alora_invocation_tokens",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
];
/// These count only for training, or only with an initialisation that is checked by itself.
const INERT: [&str; 5] =
    ["corda_config", "eva_config", "loftq_config", "lora_ga_config", "runtime_config"];
/// The named initialisations that leave the foundation's weights as they are.
const HARMLESS_INITIALISATIONS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

#[derive(Deserialize)]
struct Raw {
    base_model_name_or_path: Option<String>,
    r: Option<usize>,
    lora_alpha: Option<f64>,
    use_rslora: Option<bool>,
    rank_pattern: Option<IndexMap<String, usize>>,
    alpha_pattern: Option<IndexMap<String, f64>>,
    #[serde(flatten)]
    rest: IndexMap<String, Value>,
}

#[derive(Debug)]
pub(super) struct Config {
    pub(super) base: Option<String>,
    rank: Patterned<usize>,
    alpha: Patterned<f64>,
    rank_stabilized: bool,
}

/// A setting that some layers override.
#[derive(Debug)]
struct Patterned<T> {
    default: T,
    patterns: Vec<(Regex, T)>,
}

impl<T: Copy> Patterned<T> {
    /// PEFT's default for both rank and alpha is 8.
    fn new(
        default: Option<T>,
        patterns: Option<IndexMap<String, T>>,
        eight: T,
    ) -> Result<Self, regex::Error> {
        let compile =
            |(pattern, value)| Ok((Regex::new(&format!(r"^(.*\.)?({pattern})$"))?, value));
        let patterns = patterns.into_iter().flatten().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { default: default.unwrap_or(eight), patterns })
    }

    fn of(&self, layer: &str) -> T {
        let matched = self.patterns.iter().find(|(pattern, _)| pattern.is_match(layer));
        matched.map_or(self.default, |&(_, value)| value)
    }
}

impl Config {
    pub(super) fn read(path: &Path, limits: &Limits) -> Result<Self> {
        let raw: Raw = files::json(path, limits)?;
        let mut refused = raw.rest.iter().filter(|(name, value)| is_unsupported(name, value));
        if let Some((name, value)) = refused.next() {
            let feature = match name.as_str() {
                "use_dora" => "DoRA (`use_dora`)".to_owned(),
                "init_lora_weights" => {
                    format!("`{name}` = {value}, which rewrites the base weights,")
                }
                _ => format!("`{name}` = {value}"),
            };
            return Err(Error::unsupported(path.display(), feature));
        }
        let mut alphas =
            raw.lora_alpha.iter().chain(raw.alpha_pattern.iter().flat_map(|it| it.values()));
        if let Some(alpha) = alphas.find(|alpha| !alpha.is_finite()) {
            let problem = format!("`lora_alpha` or `alpha_pattern` has {alpha}");
            return Err(Error::malformed(path.display(), problem));
        }
        let invalid = |error| Error::malformed(path.display(), error);
        Ok(Self {
            base: raw.base_model_name_or_path.filter(|name| !name.is_empty()),
            rank: Patterned::new(raw.r, raw.rank_pattern, 8).map_err(invalid)?,
            alpha: Patterned::new(raw.lora_alpha, raw.alpha_pattern, 8.0).map_err(invalid)?,
            rank_stabilized: raw.use_rslora == Some(true),
        })
    }

    pub(super) fn rank(&self, layer: &str) -> usize {
        self.rank.of(layer)
    }

    pub(super) fn scale(&self, layer: &str) -> f32 {
        let rank = self.rank(layer) as f64;
        (self.alpha.of(layer) / if self.rank_stabilized { rank.sqrt() } else { rank }) as f32
    }
}

fn is_unsupported(name: &str, value: &Value) -> bool {
    let is_on = match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    };
    is_on
        && match name {
            "peft_type" => value != "LORA",
            "init_lora_weights" => value.as_str().is_some_and(|how| {
                !HARMLESS_INITIALISATIONS.iter().any(|harmless| how.eq_ignore_ascii_case(harmless))
            }),
            _ if INERT.contains(&name) => false,
            _ => {
                UNSUPPORTED.contains(&name) || name.starts_with("use_") || name.ends_with("_config")
            }
        }
}
