//! Reads the files beside a tokenizer, with the precedence that transformers gives them.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use tokenizers::AddedToken;
use unladen_tensor::Limits;

use super::class::Class;
use super::generation_config::GenerationConfig;
use super::settings::{AddedEnds, ChatSettings, Switches};
use super::tokenizer_config::{Templates, Token, TokenizerConfig};
use crate::{Error, Result, files};

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
/// New tokens get their ids in this order, and tokens of other names after these.
const STANDARD_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct ModelConfig {
    model_type: Option<String>,
    tokenizer_class: Option<String>,
}

impl ChatSettings {
    pub(super) fn in_folder(folder: &Path, limits: &Limits) -> Result<Self> {
        let model: ModelConfig =
            files::optional_json(&folder.join("config.json"), limits)?.unwrap_or_default();
        let path = folder.join(TOKENIZER_CONFIG);
        let config: Option<TokenizerConfig> = files::optional_json(&path, limits)?;
        let has_switches = config.is_some() || model.tokenizer_class.is_some();
        let mut config = config.unwrap_or_default();
        if config.is_on("sanitize_control_tokens") {
            return Err(Error::unsupported(path.display(), "`sanitize_control_tokens`"));
        }
        let older_tokens = read_older_files(folder, &mut config, limits)?;
        let switches = switches(&config, model.tokenizer_class);
        let stop_token = config.named.get("eos_token").cloned().flatten().map(|it| it.content);
        let class = Class::choose(switches.class.as_deref(), model.model_type.as_deref());
        let named = named_tokens(&config, class);
        let templates = templates(folder, &mut config, limits)?;
        let generation = GenerationConfig::in_folder(folder, limits)?;

        let special = named.iter().map(|(_, token)| token).chain(&config.unnamed);
        let listed = config.added_tokens.take().unwrap_or_default();
        Ok(Self {
            template: templates.default,
            tool_template: templates.tool_use,
            added_tokens: listed.iter().map(|(&id, token)| (id, token.to_added())).collect(),
            further_tokens: older_tokens
                .into_iter()
                .chain(special.map(Token::to_special))
                .collect(),
            special_tokens: named.into_iter().map(|(name, token)| (name, token.content)).collect(),
            added_ends: added_ends(&config),
            switches: has_switches.then_some(switches),
            model_type: model.model_type,
            stop_token,
            stop_ids: generation.stop_ids,
            rules: generation.rules,
        })
    }
}

/// Two files that count only if the config does not list the added tokens itself. One amends the
/// config, and the tokens of the other are returned.
fn read_older_files(
    folder: &Path,
    config: &mut TokenizerConfig,
    limits: &Limits,
) -> Result<Vec<AddedToken>> {
    if config.added_tokens.is_some() {
        return Ok(Vec::new());
    }
    let map: Option<TokenizerConfig> =
        files::optional_json(&folder.join("special_tokens_map.json"), limits)?;
    if let Some(map) = map {
        config.named.extend(map.named);
        config.unnamed.extend(map.unnamed);
    }
    let ids: BTreeMap<String, u32> =
        files::optional_json(&folder.join("added_tokens.json"), limits)?.unwrap_or_default();
    let mut tokens = Vec::from_iter(ids);
    tokens.sort_by_key(|&(_, id)| id);
    let special = config.named.values().flatten().chain(&config.unnamed);
    let special = HashSet::<_>::from_iter(special.map(|it| &it.content));
    let to_token = |(text, _): (String, u32)| {
        let is_special = special.contains(&text);
        AddedToken::from(text, is_special)
    };
    Ok(tokens.into_iter().map(to_token).collect())
}

/// Those that the config names, and those that the class has unless the config says otherwise.
fn named_tokens(config: &TokenizerConfig, class: Class) -> Vec<(String, Token)> {
    let mut named = config.named.clone();
    for &(name, text) in class.default_tokens() {
        named.entry(name.into()).or_insert_with(|| Some(Token::plain(text)));
    }
    let mut named = Vec::from_iter(named.into_iter().filter_map(|(name, it)| Some((name, it?))));
    named.sort_by_key(|(name, _)| {
        STANDARD_TOKENS.iter().position(|standard| standard == name).unwrap_or(usize::MAX)
    });
    named
}

fn switches(config: &TokenizerConfig, models_class: Option<String>) -> Switches {
    let class = config.class.clone().or(models_class);
    Switches {
        class: class.map(|name| name.trim_end_matches("Fast").to_owned()),
        legacy: config.is_on("legacy"),
        add_prefix_space: config.flag("add_prefix_space"),
        split_special_tokens: config.is_on("split_special_tokens"),
        fix_mistral_regex: config.is_on("fix_mistral_regex"),
        tidies_spaces: config.is_on("clean_up_tokenization_spaces"),
        tidies_spaces_of_bpe: config.is_on(TokenizerConfig::TIDY_BPE_TOO),
    }
}

/// transformers 4 writes these flags for many tokenizers, and obeys them for Llama's.
fn added_ends(config: &TokenizerConfig) -> Option<AddedEnds> {
    let start = config.flag("add_bos_token");
    let end = config.flag("add_eos_token");
    (config.class.as_ref()?.contains("LlamaTokenizer") && start.or(end).is_some())
        .then(|| AddedEnds { start: start.unwrap_or(true), end: end.unwrap_or(false) })
}

/// Any template in a file of its own puts all those of the config aside.
fn templates(folder: &Path, config: &mut TokenizerConfig, limits: &Limits) -> Result<Templates> {
    let tool_use = folder.join("additional_chat_templates").join("tool_use.jinja");
    let in_files = Templates {
        default: files::optional_text(&folder.join("chat_template.jinja"), limits)?,
        tool_use: files::optional_text(&tool_use, limits)?,
    };
    if in_files.default.is_some() || in_files.tool_use.is_some() {
        return Ok(in_files);
    }
    Ok(std::mem::take(&mut config.templates))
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
            "chat_template": [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]}"#,
    );

    #[test]
    fn old_and_new_folders_are_read() {
        let old = settings(&[OLD_CONFIG]);
        assert_eq!(old.template.as_deref(), Some("D"));
        assert_eq!(old.tool_template.as_deref(), Some("T"));
        assert_eq!(old.special_tokens, [("eos_token".into(), "</s>".into())].into());
        let new = settings(&[OLD_CONFIG, ("chat_template.jinja", "J")]);
        assert_eq!(new.template.as_deref(), Some("J"));
        assert_eq!(new.tool_template, None);
    }

    #[test]
    fn only_an_adapters_own_stop_tokens_replace_the_foundations() {
        let generation = r#"{"eos_token_id": [2, 7], "repetition_penalty": 1.1}"#;
        let base = settings(&[OLD_CONFIG, ("generation_config.json", generation)]);
        assert_eq!(base.overridden_by(&settings(&[OLD_CONFIG])), base);
        let own = settings(&[("tokenizer_config.json", r#"{"eos_token": "<end>"}"#)]);
        let merged = base.overridden_by(&own);
        assert_eq!((merged.stop_token.as_deref(), &merged.stop_ids[..]), (Some("<end>"), &[][..]));
        assert_eq!(merged.template, base.template);
    }
}
