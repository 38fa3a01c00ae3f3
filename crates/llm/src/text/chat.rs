//! What transformers saves beside a tokenizer, reduced to what generation needs.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use tokenizers::AddedToken;
use unladen_tensor::Limits;

use crate::{Result, files};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChatSettings {
    pub(super) template: Option<String>,
    /// Such as `bos_token`, for the template.
    pub(super) special_tokens: BTreeMap<String, String>,
    /// By id. transformers adds these to a `tokenizer.json` that lacks them.
    pub(super) added_tokens: BTreeMap<u32, AddedToken>,
    /// What goes around plain text, in place of whatever `tokenizer.json` puts there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) added_ends: Option<AddedEnds>,
    /// The tokenizer's end token.
    pub(super) stop_token: Option<String>,
    /// Those of the generation config.
    pub(crate) stop_ids: Vec<u32>,
}

/// `add_bos_token` and `add_eos_token`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct AddedEnds {
    pub(super) start: bool,
    pub(super) end: bool,
}

/// Those fields of a tokenizer's config that are used. Others, such as `model_max_length`, hold
/// numbers that no [`Value`] can.
#[derive(Default)]
struct UsedFields(Map<String, Value>);

impl<'de> Deserialize<'de> for UsedFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for UsedFields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        const USED: [&str; 3] = ["added_tokens_decoder", "chat_template", "tokenizer_class"];
        while let Some(name) = fields.next_key::<String>()? {
            if name.ends_with("_token") || USED.contains(&&*name) {
                self.0.insert(name, fields.next_value()?);
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

/// One id or several, as configs give them. Some write -1 for none.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected the id of a token, or a list of them")]
pub(crate) enum TokenIds {
    One(i64),
    Several(Vec<i64>),
}

impl TokenIds {
    pub(crate) fn to_vec(&self) -> Vec<u32> {
        let ids = match self {
            Self::One(id) => std::slice::from_ref(id),
            Self::Several(ids) => ids,
        };
        ids.iter().filter_map(|&id| id.try_into().ok()).collect()
    }
}

#[derive(Deserialize)]
struct GenerationConfig {
    eos_token_id: Option<TokenIds>,
}

impl ChatSettings {
    pub(super) fn in_folder(folder: &Path, limits: &Limits) -> Result<Self> {
        let object = |name| -> Result<Map<String, Value>> {
            Ok(files::optional_json::<UsedFields>(&folder.join(name), limits)?
                .unwrap_or_default()
                .0)
        };
        let config = object("tokenizer_config.json")?;
        let mut special_tokens = special_tokens(&object("special_tokens_map.json")?);
        special_tokens.extend(self::special_tokens(&config));
        let template = files::optional_text(&folder.join("chat_template.jinja"), limits)?;
        let generation: Option<GenerationConfig> =
            files::optional_json(&folder.join("generation_config.json"), limits)?;
        let stop_ids = generation.and_then(|generation| generation.eos_token_id);
        Ok(Self {
            template: template.or_else(|| default_template(config.get("chat_template")?)),
            stop_token: special_tokens.get("eos_token").cloned(),
            stop_ids: stop_ids.map_or_else(Vec::new, |ids| ids.to_vec()),
            added_tokens: added_tokens(&config),
            added_ends: added_ends(&config),
            special_tokens,
        })
    }

    pub(super) fn overridden_by(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        merged.special_tokens.extend(other.special_tokens.clone());
        merged.added_tokens.extend(other.added_tokens.clone());
        merged.added_ends = other.added_ends.or(merged.added_ends);
        merged.template = other.template.clone().or(merged.template);
        // A trainer saves the tokenizer whether or not it changed the end token.
        let ends = other.stop_token.as_ref().zip(self.stop_token.as_ref());
        if ends.is_some_and(|(new, old)| new != old) || !other.stop_ids.is_empty() {
            (merged.stop_token, merged.stop_ids) = (None, other.stop_ids.clone());
        }
        merged.stop_token = other.stop_token.clone().or(merged.stop_token);
        merged
    }
}

/// A token is its text, or an object with that as its `content`.
fn special_tokens(config: &Map<String, Value>) -> BTreeMap<String, String> {
    let named = config.iter().filter(|(name, _)| name.ends_with("_token"));
    let text = |token: &Value| Some(token.get("content").unwrap_or(token).as_str()?.to_owned());
    named.filter_map(|(name, token)| Some((name.clone(), text(token)?))).collect()
}

fn added_tokens(config: &Map<String, Value>) -> BTreeMap<u32, AddedToken> {
    let token = |(id, fields): (&String, &Value)| {
        let is = |flag: &str| fields[flag] == true;
        let token = AddedToken::from(fields["content"].as_str()?, is("special"));
        let token = token.lstrip(is("lstrip")).rstrip(is("rstrip")).single_word(is("single_word"));
        Some((id.parse().ok()?, token.normalized(is("normalized"))))
    };
    let listed = config.get("added_tokens_decoder").and_then(Value::as_object);
    listed.into_iter().flatten().filter_map(token).collect()
}

/// transformers 4 writes these flags for many tokenizers, and obeys them for Llama's.
fn added_ends(config: &Map<String, Value>) -> Option<AddedEnds> {
    let class = config.get("tokenizer_class")?.as_str()?;
    let [start, end] = ["add_bos_token", "add_eos_token"].map(|name| config.get(name)?.as_bool());
    (class.contains("LlamaTokenizer") && start.or(end).is_some())
        .then(|| AddedEnds { start: start.unwrap_or(true), end: end.unwrap_or(false) })
}

/// A config has one template, or a list of named ones.
fn default_template(templates: &Value) -> Option<String> {
    let template = match templates.as_array() {
        Some(named) => &named.iter().find(|entry| entry["name"] == "default")?["template"],
        None => templates,
    };
    template.as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(files: &[(&str, &str)]) -> ChatSettings {
        let folder = tempfile::tempdir().expect("a folder");
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).expect("a file");
        }
        ChatSettings::in_folder(folder.path(), &Limits::default()).expect("settings")
    }

    const OLD_CONFIG: (&str, &str) = (
        "tokenizer_config.json",
        r#"{"add_bos_token": true, "eos_token": {"content": "</s>"}, "pad_token": null,
            "chat_template": [{"name": "tools", "template": "T"}, {"name": "default", "template": "D"}]}"#,
    );

    #[test]
    fn old_and_new_folders_are_read() {
        let old = settings(&[OLD_CONFIG]);
        assert_eq!(old.template.as_deref(), Some("D"));
        assert_eq!(old.special_tokens, [("eos_token".into(), "</s>".into())].into());
        let new = settings(&[OLD_CONFIG, ("chat_template.jinja", "J")]);
        assert_eq!(new.template.as_deref(), Some("J"));
    }

    #[test]
    fn only_an_adapters_own_stop_tokens_replace_the_foundations() {
        let base =
            settings(&[OLD_CONFIG, ("generation_config.json", r#"{"eos_token_id": [2, 7]}"#)]);
        assert_eq!(base.overridden_by(&settings(&[OLD_CONFIG])), base);
        let own = settings(&[("tokenizer_config.json", r#"{"eos_token": "<end>"}"#)]);
        let merged = base.overridden_by(&own);
        assert_eq!((merged.stop_token.as_deref(), &merged.stop_ids[..]), (Some("<end>"), &[][..]));
        assert_eq!(merged.template, base.template);
    }
}
