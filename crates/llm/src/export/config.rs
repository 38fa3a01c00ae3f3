//! A checkpoint's `config.json`, as old and new versions of transformers write it.

use std::collections::BTreeMap;
use std::path::Path;

use unladen_tensor::Limits;

use super::blocks::Architecture;
use super::families::{FAMILIES, Family};
use super::fields::{Fields, Json};
use crate::{Error, Result};

/// Fields that change the result of any family, none of which is implemented.
const UNSUPPORTED: [(&str, &str); 6] = [
    ("quantization_config", "a quantized checkpoint"),
    ("per_layer_config", "a config that differs by layer"),
    ("use_bidirectional_attention", "attention to later tokens"),
    ("attention_chunk_size", "chunked attention"),
    ("kv_sharing_modes", "a cache that layers share"),
    ("rope_interleaved", "rotation of neighbouring elements"),
];

/// What a config says.
#[derive(Clone, Debug)]
pub(super) struct Config {
    pub(super) architecture: Architecture,
    pub(super) start_ids: Vec<u32>,
    pub(super) stop_ids: Vec<u32>,
    /// The file or index of the weights, if it does not have the usual name.
    pub(super) weights_file: Option<String>,
    computation: BTreeMap<String, String>,
}

impl Config {
    pub(super) fn read(path: &Path, limits: &Limits) -> Result<Self> {
        let outer = Fields::read(path, limits)?;
        let model_type = outer.get::<String>("model_type")?.unwrap_or_default();
        let family = family_of(&outer, &model_type, path)?;
        let is_wrapped = family.wrapper == Some(&model_type);
        let mut fields = if is_wrapped { text_config(&outer)? } else { outer.clone() };
        refuse_unsupported(&outer, path)?;
        refuse_unsupported(&fields, path)?;

        fields.note("model_type", family.model_types[0]);
        let architecture = (family.read)(&mut fields)?;
        let token_ids = |name| if outer.is_on(name) { &outer } else { &fields }.token_ids(name);
        Ok(Self {
            architecture,
            start_ids: token_ids("bos_token_id")?,
            stop_ids: token_ids("eos_token_id")?,
            weights_file: weights_file(&outer)?,
            computation: fields.into_notes(),
        })
    }

    /// Every field that changes a result, after defaults, unless it has its neutral value.
    pub(crate) fn computation(&self) -> BTreeMap<String, String> {
        self.computation.clone()
    }
}

fn family_of(fields: &Fields, model_type: &str, path: &Path) -> Result<&'static Family> {
    let classes = fields.get::<Vec<String>>("architectures")?.unwrap_or_default();
    let class = classes.first();
    // A bare `Model` lacks only the head, which is often the embedding.
    let endings = ["ForCausalLM", "ForConditionalGeneration", "Model"];
    let writes_text = class.is_none_or(|class| endings.iter().any(|end| class.ends_with(end)));
    let is_known = |family: &&Family| {
        family.model_types.contains(&model_type) || family.wrapper == Some(model_type)
    };
    FAMILIES.iter().find(is_known).filter(|_| writes_text).ok_or_else(|| {
        let known: Vec<&str> = FAMILIES.iter().map(|family| family.name).collect();
        let class = class.map_or("without a name".into(), |class| class.escape_debug().to_string());
        Error::UnknownFamily {
            file: path.display().to_string(),
            architecture: format!("{class} (model type {model_type:?})"),
            known: known.join(", "),
        }
    })
}

/// The decoder's part of the config of a model that also takes images.
fn text_config(outer: &Fields) -> Result<Fields> {
    let mut fields = outer.object("text_config")?;
    // The outer model has its own head, and caps no logits.
    fields.set("final_logit_softcapping", Json::Null);
    if let Some(is_tied) = outer.get("tie_word_embeddings")?
        && !fields.is_on("tie_word_embeddings")
    {
        fields.set("tie_word_embeddings", Json::Bool(is_tied));
    }
    Ok(fields)
}

fn refuse_unsupported(fields: &Fields, path: &Path) -> Result<()> {
    if let Some((name, feature)) = UNSUPPORTED.iter().find(|(name, _)| fields.is_on(name)) {
        return Err(Error::unsupported(path.display(), format!("{feature} (`{name}`)")));
    }
    if fields.get("is_causal")? == Some(false) {
        return Err(fields.unsupported("is_causal", false));
    }
    Ok(())
}

fn weights_file(fields: &Fields) -> Result<Option<String>> {
    const FIELD: &str = "transformers_weights";
    let Some(name) = fields.get::<String>(FIELD)? else { return Ok(None) };
    let is_beside = Path::new(&name).file_name() == Some(name.as_ref());
    if !is_beside || !name.trim_end_matches(".index.json").ends_with(".safetensors") {
        let problem = format!("{name:?} is no safetensors file or index beside the config");
        return Err(fields.malformed(FIELD, problem));
    }
    Ok(Some(name))
}
