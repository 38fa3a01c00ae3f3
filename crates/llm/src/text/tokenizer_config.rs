//! The syntax of `tokenizer_config.json`, and of `special_tokens_map.json`, which is a part of it.

use std::collections::BTreeMap;
use std::fmt;

use indexmap::IndexMap;
use serde::de::{Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tokenizers::AddedToken;

#[derive(Default)]
pub(super) struct TokenizerConfig {
    pub(super) class: Option<String>,
    /// Such as `bos_token`. A `null` takes away the one that the class would have.
    pub(super) named: IndexMap<String, Option<Token>>,
    /// Special tokens that have no name.
    pub(super) unnamed: Vec<Token>,
    pub(super) added_tokens: Option<BTreeMap<u32, Token>>,
    pub(super) templates: Templates,
    flags: BTreeMap<String, bool>,
}

impl TokenizerConfig {
    pub(super) const TIDY_BPE_TOO: &str =
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    const FLAGS: [&str; 9] = [
        "add_bos_token",
        "add_eos_token",
        "add_prefix_space",
        "clean_up_tokenization_spaces",
        Self::TIDY_BPE_TOO,
        "fix_mistral_regex",
        "legacy",
        "sanitize_control_tokens",
        "split_special_tokens",
    ];

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.flags.get(name).copied()
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    fn read_field<'de, A: MapAccess<'de>>(
        &mut self,
        name: String,
        fields: &mut A,
    ) -> Result<(), A::Error> {
        match name.as_str() {
            "tokenizer_class" => self.class = fields.next_value()?,
            "chat_template" => {
                let listed: Option<ListedTemplates> = fields.next_value()?;
                self.templates = listed.map(Templates::from).unwrap_or_default();
            }
            "added_tokens_decoder" => {
                let listed: Option<BTreeMap<String, Token>> = fields.next_value()?;
                self.added_tokens = listed.map(by_id).transpose().map_err(A::Error::custom)?;
            }
            "additional_special_tokens"
            | "extra_special_tokens"
            | "model_specific_special_tokens" => match fields.next_value()? {
                Some(ExtraTokens::Unnamed(tokens)) => self.unnamed.extend(tokens),
                Some(ExtraTokens::Named(tokens)) => self.named.extend(tokens),
                None => {}
            },
            flag if Self::FLAGS.contains(&flag) => {
                if let Some(value) = fields.next_value()? {
                    self.flags.insert(name, value);
                }
            }
            _ if name.ends_with("_token") => {
                if let MaybeToken::Token(token) = fields.next_value()? {
                    self.named.insert(name, token);
                }
            }
            // Some, such as `model_max_length`, hold numbers that fit no type.
            _ => drop(fields.next_value::<IgnoredAny>()?),
        }
        Ok(())
    }
}

fn by_id(tokens: BTreeMap<String, Token>) -> Result<BTreeMap<u32, Token>, String> {
    let with_id = |(id, token): (String, Token)| match id.trim().parse() {
        Ok(id) => Ok((id, token)),
        Err(_) => Err(format!("{id:?} in `added_tokens_decoder` is not the id of a token")),
    };
    tokens.into_iter().map(with_id).collect()
}

impl<'de> Deserialize<'de> for TokenizerConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for TokenizerConfig {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(name) = fields.next_key()? {
            self.read_field(name, &mut fields)?;
        }
        Ok(self)
    }
}

#[derive(Clone, Deserialize)]
#[serde(from = "SpelledToken")]
pub(super) struct Token {
    pub(super) content: String,
    options: TokenOptions,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct TokenOptions {
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
    normalized: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's text, or an object with that as its `content`")]
enum SpelledToken {
    Text(String),
    Object {
        content: String,
        #[serde(flatten)]
        options: TokenOptions,
    },
}

impl From<SpelledToken> for Token {
    fn from(token: SpelledToken) -> Self {
        match token {
            SpelledToken::Text(content) => Self::plain(&content),
            SpelledToken::Object { content, options } => Self { content, options },
        }
    }
}

impl Token {
    pub(super) fn plain(text: &str) -> Self {
        Self { content: text.into(), options: TokenOptions::default() }
    }

    pub(super) fn to_added(&self) -> AddedToken {
        self.build(self.options.special)
    }

    pub(super) fn to_special(&self) -> AddedToken {
        self.build(true)
    }

    fn build(&self, is_special: bool) -> AddedToken {
        AddedToken::from(&self.content, is_special)
            .lstrip(self.options.lstrip)
            .rstrip(self.options.rstrip)
            .single_word(self.options.single_word)
            .normalized(self.options.normalized.unwrap_or(!is_special))
    }
}

/// Not every field whose name ends in `_token` holds one.
#[derive(Deserialize)]
#[serde(untagged)]
enum MaybeToken {
    Token(Option<Token>),
    Other(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of tokens, or an object of named ones")]
enum ExtraTokens {
    Unnamed(Vec<Token>),
    Named(IndexMap<String, Option<Token>>),
}

/// The two that transformers chooses between by itself.
#[derive(Default)]
pub(super) struct Templates {
    pub(super) default: Option<String>,
    pub(super) tool_use: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a template, or a list of named ones")]
enum ListedTemplates {
    One(String),
    List(Vec<NamedTemplate>),
    ByName(BTreeMap<String, String>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

impl From<ListedTemplates> for Templates {
    fn from(listed: ListedTemplates) -> Self {
        let mut by_name = match listed {
            ListedTemplates::One(template) => [("default".into(), template)].into(),
            ListedTemplates::List(all) => {
                all.into_iter().map(|it| (it.name, it.template)).collect()
            }
            ListedTemplates::ByName(all) => all,
        };
        Self { default: by_name.remove("default"), tool_use: by_name.remove("tool_use") }
    }
}
