//! What transformers saves beside a tokenizer, reduced to what generation needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokenizers::AddedToken;

use crate::rules::Rules;

/// A program carries this as JSON, so a new field needs a default that changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChatSettings {
    pub(super) template: Option<String>,
    /// Takes the place of `template` when there are tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tool_template: Option<String>,
    /// Such as `bos_token`, for the template.
    pub(super) special_tokens: BTreeMap<String, String>,
    /// By id. Each takes the place of what `tokenizer.json` says about that token.
    pub(super) added_tokens: BTreeMap<u32, AddedToken>,
    /// Added after those, in order, unless there is such an added token already.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) further_tokens: Vec<AddedToken>,
    /// What goes around plain text, in place of whatever `tokenizer.json` puts there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) added_ends: Option<AddedEnds>,
    /// There is none without a `tokenizer_config.json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) switches: Option<Switches>,
    /// That of `config.json`, which has a say in the tokenizer's class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) model_type: Option<String>,
    /// The tokenizer's end token.
    pub(super) stop_token: Option<String>,
    /// Those of the generation config.
    pub(crate) stop_ids: Vec<u32>,
    /// The rest of the generation config.
    #[serde(skip_serializing_if = "Rules::is_empty")]
    pub(super) rules: Rules,
}

/// `add_bos_token` and `add_eos_token`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct AddedEnds {
    pub(super) start: bool,
    pub(super) end: bool,
}

/// The fields of a tokenizer's config that change how text is split and joined.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Switches {
    /// Without `Fast`.
    pub(super) class: Option<String>,
    pub(super) legacy: bool,
    pub(super) add_prefix_space: Option<bool>,
    pub(super) split_special_tokens: bool,
    pub(super) fix_mistral_regex: bool,
    /// Whether decoding takes the spaces from before punctuation, for any model but BPE.
    pub(super) tidies_spaces: bool,
    pub(super) tidies_spaces_of_bpe: bool,
}

impl ChatSettings {
    pub(super) fn overridden_by(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        merged.special_tokens.extend(other.special_tokens.clone());
        merged.added_tokens.extend(other.added_tokens.clone());
        let is_new = |token: &&AddedToken| !self.further_tokens.contains(token);
        merged.further_tokens.extend(other.further_tokens.iter().filter(is_new).cloned());
        merged.added_ends = other.added_ends.or(merged.added_ends);
        merged.switches = other.switches.clone().or(merged.switches);
        merged.model_type = other.model_type.clone().or(merged.model_type);
        if other.template.is_some() || other.tool_template.is_some() {
            merged.template = other.template.clone().or(merged.template);
            merged.tool_template.clone_from(&other.tool_template);
        }
        if !other.rules.is_empty() {
            merged.rules = other.rules.clone();
        }
        // A trainer saves the tokenizer whether or not it changed the end token.
        let ends = other.stop_token.as_ref().zip(self.stop_token.as_ref());
        if ends.is_some_and(|(new, old)| new != old) || !other.stop_ids.is_empty() {
            merged.stop_token = None;
            merged.stop_ids.clone_from(&other.stop_ids);
        }
        merged.stop_token = other.stop_token.clone().or(merged.stop_token);
        merged
    }

    /// Whether the two make the same tokenizer of one `tokenizer.json`.
    pub(super) fn builds_like(&self, other: &Self) -> bool {
        self.added_tokens == other.added_tokens
            && self.further_tokens == other.further_tokens
            && self.switches == other.switches
            && self.model_type == other.model_type
    }
}
