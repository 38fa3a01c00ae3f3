//! Reads `generation_config.json`. Each field that changes a greedy reply is kept or refused.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use unladen_tensor::Limits;

use crate::rules::Rules;
use crate::{Error, Result, files};

/// transformers 4 wrote this default into many a `config.json`, where nobody meant it.
const OLD_DEFAULT_MAX_LENGTH: usize = 20;

#[derive(Default)]
pub(super) struct GenerationConfig {
    pub(super) stop_ids: Vec<u32>,
    pub(super) rules: Rules,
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
#[serde(untagged, expecting = "expected a string, or a list of them")]
enum Strings {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Fields {
    eos_token_id: Option<TokenIds>,
    max_length: Option<usize>,
    max_new_tokens: Option<usize>,
    min_length: Option<usize>,
    min_new_tokens: Option<usize>,
    stop_strings: Option<Strings>,
    repetition_penalty: Option<f32>,
    no_repeat_ngram_size: Option<usize>,
    sequence_bias: Option<Vec<(Vec<u32>, f32)>>,
    bad_words_ids: Option<Vec<Vec<u32>>>,
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
    remove_invalid_values: Option<bool>,

    num_beams: Option<usize>,
    do_sample: Option<bool>,
    penalty_alpha: Option<f32>,
    guidance_scale: Option<f32>,
    encoder_repetition_penalty: Option<f32>,
    encoder_no_repeat_ngram_size: Option<usize>,
    token_healing: Option<bool>,
    constraints: Option<IgnoredAny>,
    dola_layers: Option<IgnoredAny>,
    exponential_decay_length_penalty: Option<IgnoredAny>,
    force_words_ids: Option<IgnoredAny>,
    forced_bos_token_id: Option<IgnoredAny>,
    forced_eos_token_id: Option<IgnoredAny>,
    max_time: Option<IgnoredAny>,
    watermarking_config: Option<IgnoredAny>,
}

impl GenerationConfig {
    /// Without a file of their own, the same fields count in `config.json`.
    pub(super) fn in_folder(folder: &Path, limits: &Limits) -> Result<Self> {
        let own = folder.join("generation_config.json");
        if let Some(fields) = files::optional_json::<Fields>(&own, limits)? {
            return fields.into_config(&own);
        }
        let models = folder.join("config.json");
        let Some(mut fields) = files::optional_json::<Fields>(&models, limits)? else {
            return Ok(Self::default());
        };
        fields.max_length.take_if(|length| *length == OLD_DEFAULT_MAX_LENGTH);
        fields.into_config(&models)
    }
}

impl Fields {
    fn into_config(self, path: &Path) -> Result<GenerationConfig> {
        if let Some(field) = self.unsupported() {
            return Err(Error::unsupported(path.display(), format!("`{field}`")));
        }
        let stop_ids = self.eos_token_id.map(|ids| ids.to_vec()).unwrap_or_default();
        let mut banned = self.bad_words_ids.unwrap_or_default();
        banned.retain(|words| !matches!(words[..], [token] if stop_ids.contains(&token)));
        banned.extend(self.suppress_tokens.into_iter().flatten().map(|token| vec![token]));
        let mut biases = self.sequence_bias.unwrap_or_default();
        for (_, bias) in &mut biases {
            // A program carries these as JSON, which has no infinity.
            *bias = bias.clamp(f32::MIN, f32::MAX);
        }
        let rules = Rules {
            max_length: self.max_length,
            max_new_tokens: self.max_new_tokens,
            // transformers lets the other take its place.
            min_length: self.min_length.filter(|_| self.min_new_tokens.is_none()).unwrap_or(0),
            min_new_tokens: self.min_new_tokens.unwrap_or(0),
            stop_strings: match self.stop_strings {
                Some(Strings::One(text)) => vec![text],
                Some(Strings::Several(texts)) => texts,
                None => Vec::new(),
            },
            repetition_penalty: self.repetition_penalty.filter(|&penalty| penalty != 1.0),
            no_repeat_ngram_size: self.no_repeat_ngram_size.unwrap_or(0),
            biases,
            banned,
            banned_at_start: self.begin_suppress_tokens.unwrap_or_default(),
            mends_logits: self.remove_invalid_values.unwrap_or(false),
        };
        rules.check().map_err(|problem| Error::malformed(path.display(), problem))?;
        Ok(GenerationConfig { stop_ids, rules })
    }

    /// The first field that asks for another way of decoding.
    fn unsupported(&self) -> Option<&'static str> {
        let is_not_one = |value: Option<f32>| value.is_some_and(|value| value != 1.0);
        let is_contrastive = self.penalty_alpha > Some(0.0) && self.do_sample != Some(true);
        let fields = [
            ("num_beams", self.num_beams > Some(1)),
            ("penalty_alpha", is_contrastive),
            ("guidance_scale", is_not_one(self.guidance_scale)),
            ("encoder_repetition_penalty", is_not_one(self.encoder_repetition_penalty)),
            ("encoder_no_repeat_ngram_size", self.encoder_no_repeat_ngram_size > Some(0)),
            ("token_healing", self.token_healing == Some(true)),
            ("constraints", self.constraints.is_some()),
            ("dola_layers", self.dola_layers.is_some()),
            ("exponential_decay_length_penalty", self.exponential_decay_length_penalty.is_some()),
            ("force_words_ids", self.force_words_ids.is_some()),
            ("forced_bos_token_id", self.forced_bos_token_id.is_some()),
            ("forced_eos_token_id", self.forced_eos_token_id.is_some()),
            ("max_time", self.max_time.is_some()),
            ("watermarking_config", self.watermarking_config.is_some()),
        ];
        fields.into_iter().find(|&(_, is_on)| is_on).map(|(name, _)| name)
    }
}
