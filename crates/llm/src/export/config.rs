//! A checkpoint's `config.json`, as old and new versions of transformers write it.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use unladen_tensor::Limits;

use crate::text::TokenIds;
use crate::{Error, Result, files};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    Llama,
    Qwen2,
    Qwen3,
}

/// Read first, so that another architecture is refused as such, and not for a field that it lacks.
#[derive(Deserialize)]
struct Identity {
    model_type: Option<String>,
    architectures: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Raw {
    vocab_size: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: Option<u32>,
    rms_norm_eps: Option<f64>,
    hidden_act: Option<String>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    bos_token_id: Option<TokenIds>,
    eos_token_id: Option<TokenIds>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    rope_interleaved: Option<bool>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    use_sliding_window: Option<bool>,
    #[serde(default = "default_window")]
    sliding_window: Option<u64>,
    max_window_layers: Option<u32>,
    layer_types: Option<Vec<String>>,
    quantization_config: Option<Value>,
}

/// Only an explicit null means that there is no window.
fn default_window() -> Option<u64> {
    Some(4096)
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    old_type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
}

/// The shape of a decoder.
#[derive(Clone, Debug)]
pub(super) struct Config {
    pub(super) vocabulary: usize,
    pub(super) width: usize,
    pub(super) mlp_width: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) head_width: usize,
    pub(super) max_context: usize,
    pub(super) epsilon: f64,
    pub(super) tied: bool,
    /// Whether the query, key and value projections have a bias.
    pub(super) input_bias: bool,
    pub(super) output_bias: bool,
    pub(super) mlp_bias: bool,
    /// Whether each head's queries and keys are normalized.
    pub(super) head_norms: bool,
    /// How far each pair of a head's elements turns from one position to the next.
    pub(super) frequencies: Vec<f32>,
    pub(super) start_ids: Vec<u32>,
    pub(super) stop_ids: Vec<u32>,
    family: Family,
    theta: f64,
    rope: Rope,
}

/// Far wider than any model's, and small enough to list the frequencies of.
const MAX_HEAD_WIDTH: u32 = 1 << 16;

impl Config {
    pub(super) fn read(path: &Path, limits: &Limits) -> Result<Self> {
        let unsupported = |feature| Error::unsupported(path.display(), feature);
        let family = files::json::<Identity>(path, limits)?.family().map_err(unsupported)?;
        let mut raw: Raw = files::json(path, limits)?;
        let rope = raw.rope_scaling.take().or(raw.rope_parameters.take()).unwrap_or_default();
        raw.unsupported(&rope, family).map_or(Ok(()), |feature| Err(unsupported(feature)))?;

        let heads = raw.num_attention_heads;
        let key_heads = raw.num_key_value_heads.unwrap_or(heads);
        let usual_width =
            if family == Family::Qwen3 { 128 } else { raw.hidden_size / heads.max(1) };
        let head_width = raw.head_dim.unwrap_or(usual_width);
        let sizes = [raw.vocab_size, raw.hidden_size, raw.intermediate_size, raw.num_hidden_layers];
        if sizes.contains(&0) || [heads, head_width].contains(&0) || head_width > MAX_HEAD_WIDTH {
            return Err(Error::malformed(
                path.display(),
                "one of the model's sizes is out of range",
            ));
        }
        if !heads.is_multiple_of(key_heads) || !head_width.is_multiple_of(2) {
            let problem =
                format!("{heads} heads of {head_width} cannot share {key_heads} rotated key heads");
            return Err(Error::malformed(path.display(), problem));
        }
        let theta = rope.rope_theta.or(raw.rope_theta).unwrap_or(10_000.0);
        let frequencies = rope.frequencies(theta, head_width).ok_or_else(|| {
            Error::malformed(path.display(), "the rope parameters are incomplete or out of range")
        })?;
        let epsilon = raw.rms_norm_eps.unwrap_or(1e-6);
        if !(0.0..f64::INFINITY).contains(&epsilon) {
            return Err(Error::malformed(path.display(), format!("`rms_norm_eps` is {epsilon}")));
        }
        let attention_bias = raw.attention_bias == Some(true) && family != Family::Qwen2;
        let usual_context = if family == Family::Llama { 2048 } else { 32_768 };
        let ids = |ids: Option<TokenIds>| ids.map_or_else(Vec::new, |ids| ids.to_vec());
        Ok(Self {
            vocabulary: raw.vocab_size as usize,
            width: raw.hidden_size as usize,
            mlp_width: raw.intermediate_size as usize,
            layers: raw.num_hidden_layers as usize,
            heads: heads as usize,
            key_heads: key_heads as usize,
            head_width: head_width as usize,
            max_context: raw.max_position_embeddings.unwrap_or(usual_context) as usize,
            epsilon,
            tied: raw.tie_word_embeddings == Some(true),
            input_bias: attention_bias || family == Family::Qwen2,
            output_bias: attention_bias,
            mlp_bias: raw.mlp_bias == Some(true) && family == Family::Llama,
            head_norms: family == Family::Qwen3,
            frequencies,
            start_ids: ids(raw.bos_token_id),
            stop_ids: ids(raw.eos_token_id),
            family,
            theta,
            rope,
        })
    }

    /// Every field that changes a result, after defaults, unless it has its neutral value.
    pub(crate) fn computation(&self) -> BTreeMap<String, String> {
        let mut fields = BTreeMap::new();
        let mut put = |name: &str, value: &dyn ToString| {
            fields.insert(name.to_owned(), value.to_string());
        };
        let model_type = match self.family {
            Family::Llama => "llama",
            Family::Qwen2 => "qwen2",
            Family::Qwen3 => "qwen3",
        };
        put("model_type", &model_type);
        put("vocab_size", &self.vocabulary);
        put("hidden_size", &self.width);
        put("intermediate_size", &self.mlp_width);
        put("num_hidden_layers", &self.layers);
        put("num_attention_heads", &self.heads);
        put("num_key_value_heads", &self.key_heads);
        put("head_dim", &self.head_width);
        put("rms_norm_eps", &self.epsilon);
        put("rope_parameters.rope_theta", &self.theta);
        let switches = [
            ("tie_word_embeddings", self.tied),
            ("attention_bias", self.output_bias),
            ("mlp_bias", self.mlp_bias),
        ];
        for (name, is_on) in switches {
            if is_on {
                put(name, &true);
            }
        }
        let rope = &self.rope;
        let numbers = [
            ("factor", rope.factor),
            ("low_freq_factor", rope.low_freq_factor),
            ("high_freq_factor", rope.high_freq_factor),
            ("original_max_position_embeddings", rope.original_max_position_embeddings),
        ];
        let numbers = match rope.kind() {
            "linear" => &numbers[..1],
            "llama3" => &numbers[..],
            _ => return fields,
        };
        put("rope_parameters.rope_type", &rope.kind());
        for (name, number) in numbers {
            put(&format!("rope_parameters.{name}"), &number.unwrap_or_default());
        }
        fields
    }
}

impl Identity {
    fn family(&self) -> Result<Family, String> {
        let class = self.architectures.iter().flatten().next().map(String::as_str);
        let is_causal = class.is_none_or(|class| class.ends_with("ForCausalLM"));
        match self.model_type.as_deref() {
            Some("llama") if is_causal => Ok(Family::Llama),
            Some("qwen2") if is_causal => Ok(Family::Qwen2),
            Some("qwen3") if is_causal => Ok(Family::Qwen3),
            kind => Err(format!(
                "the architecture {} (model type {}), which is no Llama, Qwen2 or Qwen3 decoder,",
                class.unwrap_or("without a name"),
                kind.unwrap_or("unknown"),
            )),
        }
    }
}

impl Raw {
    /// The first thing that is switched on and not implemented.
    fn unsupported(&self, rope: &Rope, family: Family) -> Option<String> {
        let has_window = self.use_sliding_window == Some(true) && self.sliding_window.is_some();
        let slides = match &self.layer_types {
            Some(types) => types.iter().any(|kind| kind != "full_attention"),
            None => has_window && self.max_window_layers.unwrap_or(28) < self.num_hidden_layers,
        };
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        let rotated = rope.partial_rotary_factor.or(self.partial_rotary_factor).unwrap_or(1.0);
        let features = [
            (
                slides && family != Family::Llama,
                "a sliding window (`use_sliding_window`)".to_owned(),
            ),
            (!["silu", "swish"].contains(&activation), format!("`hidden_act` = {activation:?}")),
            (rotated != 1.0, format!("`partial_rotary_factor` = {rotated}")),
            (self.rope_interleaved == Some(true), "`rope_interleaved`".to_owned()),
            // Dynamic scaling starts past the model's own limit, which no context exceeds.
            (
                !["default", "dynamic", "linear", "llama3"].contains(&rope.kind()),
                format!("{} rope scaling", rope.kind()),
            ),
            (
                self.quantization_config.is_some(),
                "a quantized checkpoint (`quantization_config`)".to_owned(),
            ),
        ];
        features.into_iter().find_map(|(is_on, feature)| is_on.then_some(feature))
    }
}

impl Rope {
    fn kind(&self) -> &str {
        self.rope_type.as_deref().or(self.old_type.as_deref()).unwrap_or("default")
    }

    fn frequencies(&self, theta: f64, head_width: u32) -> Option<Vec<f32>> {
        // Rounded as transformers rounds them, since a position multiplies any difference.
        let plain = |pair: u32| 1.0 / (theta as f32).powf((2 * pair) as f32 / head_width as f32);
        let scaled = (0..head_width / 2).map(|pair| self.scale(plain(pair).into()));
        let is_sound = |frequency: &f32| frequency.is_finite() && *frequency > 0.0;
        scaled.map(|frequency| Some(frequency? as f32).filter(is_sound)).collect()
    }

    fn scale(&self, frequency: f64) -> Option<f64> {
        let kept = match self.kind() {
            "linear" => 0.0,
            // Llama 3 slows the waves that its first context saw few turns of, and blends between.
            "llama3" => {
                let (low, high) = (self.low_freq_factor?, self.high_freq_factor?);
                let turns = self.original_max_position_embeddings? * frequency / TAU;
                ((turns - low) / (high - low)).clamp(0.0, 1.0)
            }
            _ => return Some(frequency),
        };
        Some(frequency * (kept + (1.0 - kept) / self.factor?))
    }
}
