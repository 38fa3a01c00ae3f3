//! PEFT's `adapter_config.json`.

use std::path::Path;

use fancy_regex::Regex;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use unladen_tensor::Limits;

use super::targets::{self, Matched, OneOrList, Targets};
use crate::names::{HEAD, is_named, unwrapped};
use crate::{Error, Result, files};

/// Options that change what a layer computes, besides any `use_*` and `*_config`.
const UNSUPPORTED: [&str; 5] = [
    "alora_invocation_tokens",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
];
/// These count only for training, or only with an initialisation that is checked by itself.
const INERT: [&str; 6] = [
    "astra_config",
    "corda_config",
    "eva_config",
    "loftq_config",
    "lora_ga_config",
    "runtime_config",
];
/// The named initialisations that leave the foundation's weights as they are.
const HARMLESS_INITIALISATIONS: [&str; 5] = ["gaussian", "eva", "orthogonal", "nora", "mica"];

#[derive(Deserialize)]
struct Raw {
    base_model_name_or_path: Option<String>,
    r: Option<usize>,
    lora_alpha: Option<f64>,
    use_rslora: Option<bool>,
    use_dora: Option<bool>,
    rank_pattern: Option<IndexMap<String, usize>>,
    alpha_pattern: Option<IndexMap<String, f64>>,
    target_modules: Option<OneOrList<String>>,
    exclude_modules: Option<OneOrList<String>>,
    layers_to_transform: Option<OneOrList<usize>>,
    layers_pattern: Option<OneOrList<String>>,
    modules_to_save: Option<Vec<String>>,
    ensure_weight_tying: Option<bool>,
    #[serde(flatten)]
    rest: IndexMap<String, Value>,
}

#[derive(Debug)]
pub(super) struct Config {
    file: String,
    pub(super) base: Option<String>,
    pub(super) uses_dora: bool,
    /// Whether a head that is tied to the embedding gets all that the embedding gets.
    pub(super) keeps_tie: bool,
    rank: Patterned<usize>,
    alpha: Patterned<f64>,
    rank_stabilized: bool,
    targets: Targets,
    modules_to_save: Vec<String>,
}

/// A setting that some layers override.
#[derive(Debug)]
struct Patterned<T> {
    default: T,
    patterns: Vec<(Regex, T)>,
}

impl<T: Copy> Patterned<T> {
    fn new(default: T, given: Option<IndexMap<String, T>>) -> Matched<Self> {
        let mut patterns = Vec::new();
        for (pattern, value) in given.into_iter().flatten() {
            patterns.push((Regex::new(&format!(r"^(.*\.)?({pattern})$"))?, value));
        }
        Ok(Self { default, patterns })
    }

    fn of(&self, layer: &str) -> Matched<T> {
        for (pattern, value) in &self.patterns {
            if pattern.is_match(layer)? {
                return Ok(*value);
            }
        }
        Ok(self.default)
    }
}

impl Config {
    pub(super) fn read(path: &Path, limits: &Limits) -> Result<Self> {
        let file = path.display().to_string();
        let raw: Raw = files::json(path, limits)?;
        let mut refused = raw.rest.iter().filter(|(name, value)| is_unsupported(name, value));
        if let Some((name, value)) = refused.next() {
            let why = match name.as_str() {
                "init_lora_weights" => ", which rewrites the base weights,",
                _ => "",
            };
            return Err(Error::unsupported(file, format!("`{name}` = {value}{why}")));
        }
        let mut alphas =
            raw.lora_alpha.iter().chain(raw.alpha_pattern.iter().flat_map(|it| it.values()));
        if let Some(alpha) = alphas.find(|alpha| !(**alpha as f32).is_finite()) {
            let problem = format!("`lora_alpha` or `alpha_pattern` has {alpha:e}");
            return Err(Error::malformed(file, problem));
        }
        let targets = Targets::new(targets::Fields {
            target_modules: raw.target_modules,
            exclude_modules: raw.exclude_modules,
            layers_to_transform: raw.layers_to_transform,
            layers_pattern: raw.layers_pattern,
        });
        Ok(Self {
            base: raw.base_model_name_or_path.filter(|name| !name.is_empty()),
            uses_dora: raw.use_dora == Some(true),
            keeps_tie: raw.ensure_weight_tying == Some(true),
            rank: checked(&file, Patterned::new(raw.r.unwrap_or(8), raw.rank_pattern))?,
            alpha: checked(
                &file,
                Patterned::new(raw.lora_alpha.unwrap_or(8.0), raw.alpha_pattern),
            )?,
            rank_stabilized: raw.use_rslora == Some(true),
            targets: checked(&file, targets)?,
            modules_to_save: raw.modules_to_save.unwrap_or_default(),
            file,
        })
    }

    pub(super) fn rank(&self, layer: &str) -> Result<usize> {
        checked(&self.file, self.rank.of(layer))
    }

    pub(super) fn scale(&self, layer: &str) -> Result<f32> {
        let rank = self.rank(layer)? as f64;
        let alpha = checked(&self.file, self.alpha.of(layer))?;
        Ok((alpha / if self.rank_stabilized { rank.sqrt() } else { rank }) as f32)
    }

    /// Whether PEFT gives `module` LoRA matrices.
    pub(super) fn adapts(&self, module: &str) -> Result<bool> {
        let follows_embedding = self.keeps_tie && unwrapped(module) == HEAD;
        let is_target = follows_embedding || checked(&self.file, self.targets.has(module))?;
        Ok(is_target && !self.copies(module))
    }

    /// Whether PEFT trains a copy of `module`, or of one that holds it.
    pub(super) fn copies(&self, module: &str) -> bool {
        let ends = module.match_indices('.').map(|(at, _)| at).chain([module.len()]);
        let mut owners = ends.map(|end| &module[..end]);
        owners.any(|owner| self.modules_to_save.iter().any(|saved| is_named(owner, saved)))
    }

    /// Those of `modules_to_save` that none of `parameters` belongs to. A tied head needs none.
    pub(super) fn unsaved<'a>(&self, parameters: impl Iterator<Item = &'a String>) -> Vec<String> {
        let mut unsaved = self.modules_to_save.clone();
        unsaved.retain(|saved| !(self.keeps_tie && unwrapped(saved) == HEAD));
        for parameter in parameters {
            for (end, _) in parameter.match_indices('.') {
                unsaved.retain(|saved| !is_named(&parameter[..end], saved));
            }
        }
        unsaved
    }
}

fn checked<T>(file: &str, outcome: Matched<T>) -> Result<T> {
    outcome.map_err(|error| Error::malformed(file, format!("a pattern cannot be used: {error}")))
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
