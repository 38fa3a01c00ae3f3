//! The fields that all families have, and the Llama-style blocks that they start from.

use std::sync::Arc;

use crate::Result;
use crate::export::blocks::{
    Activation, Architecture, Attention, AttentionInputs, Mixer, Mlp, MlpInputs, Norms, Scales,
};
use crate::export::fields::{Fields, Json};
use crate::export::rope::{ORIGINAL_CONTEXT, PARTIAL, Rope, RopeDefaults};

pub(super) const FULL: &str = "full_attention";
pub(super) const SLIDING: &str = "sliding_attention";

/// transformers' names for each activation. The first stands for all.
const ACTIVATIONS: [(Activation, &[&str]); 5] = [
    (Activation::Silu, &["silu", "swish"]),
    (Activation::Gelu, &["gelu", "gelu_python"]),
    (
        Activation::GeluTanh,
        &["gelu_pytorch_tanh", "gelu_python_tanh", "gelu_new", "gelu_fast", "gelu_accurate"],
    ),
    (Activation::Relu, &["relu"]),
    (Activation::SquaredRelu, &["relu2"]),
];

/// What a family's config class gives a field that the file lacks.
#[derive(Clone, Copy)]
pub(super) struct Defaults {
    pub(super) vocabulary: usize,
    pub(super) width: usize,
    pub(super) mlp_width: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    /// With none, each head has its own keys.
    pub(super) key_heads: Option<usize>,
    /// With none, the heads share the width.
    pub(super) head_width: Option<usize>,
    pub(super) max_context: usize,
    /// The field's name, and its value.
    pub(super) epsilon: (&'static str, f64),
    /// The same for the activation, unless it is always SiLU.
    pub(super) activation: Option<(&'static str, &'static str)>,
    pub(super) is_tied: bool,
    pub(super) theta: f64,
    /// The share of a head that turns, for a family that can turn less than all.
    pub(super) rotary_share: Option<f64>,
}

impl Defaults {
    pub(super) const LLAMA: Self = Self {
        vocabulary: 32_000,
        width: 4096,
        mlp_width: 11_008,
        layers: 32,
        heads: 32,
        key_heads: None,
        head_width: None,
        max_context: 2048,
        epsilon: ("rms_norm_eps", 1e-6),
        activation: Some(("hidden_act", "silu")),
        is_tied: false,
        theta: 10_000.0,
        rotary_share: None,
    };
}

/// Blocks of the config's sizes, without biases, for a family to change and put together.
pub(super) struct Parts {
    pub(super) layers: usize,
    /// Over all tokens, and still without a rope.
    pub(super) attention: Attention,
    /// Still without mixers.
    pub(super) decoder: Architecture,
    pub(super) rope_defaults: RopeDefaults,
}

impl Parts {
    pub(super) fn read(fields: &Fields, defaults: &Defaults) -> Result<Self> {
        let width = fields.size("hidden_size", defaults.width)?;
        let max_context = fields.get("max_position_embeddings")?.unwrap_or(defaults.max_context);
        let attention = attention(fields, defaults, width)?;
        let rope_defaults = RopeDefaults {
            theta: fields.positive("rope_theta")?.unwrap_or(defaults.theta),
            share: rotary_share(fields, defaults)?,
            head_width: attention.head_width,
            max_context,
        };
        let mlp = Mlp {
            width: fields.size("intermediate_size", defaults.mlp_width)?,
            activation: activation(fields, defaults)?,
            has_bias: false,
            inputs: MlpInputs::Separate { gate: "mlp.gate_proj", up: "mlp.up_proj" },
            down: "mlp.down_proj",
        };
        let norms = Norms {
            epsilon: fields.number(defaults.epsilon.0, defaults.epsilon.1)?,
            is_zero_centred: false,
            before_mixer: "input_layernorm",
            after_mixer: None,
            before_mlp: "post_attention_layernorm",
            after_mlp: None,
            last: "model.norm",
        };
        let decoder = Architecture {
            vocabulary: fields.size("vocab_size", defaults.vocabulary)?,
            width,
            max_context,
            is_tied: fields.flag("tie_word_embeddings", defaults.is_tied)?,
            mixers: Vec::new(),
            mlp,
            norms,
            scales: Scales::NONE,
        };
        let layers = fields.count("num_hidden_layers", defaults.layers)?;
        Ok(Self { layers, attention, decoder, rope_defaults })
    }

    /// Like [`read`](Self::read), for a family whose layers all have one rope.
    pub(super) fn with_rope(fields: &Fields, defaults: &Defaults) -> Result<Self> {
        let mut parts = Self::read(fields, defaults)?;
        parts.set_rope(fields, rope_parameters(fields)?)?;
        Ok(parts)
    }

    pub(super) fn set_rope(&mut self, fields: &Fields, parameters: Fields) -> Result<()> {
        self.attention.rope = Some(Arc::new(Rope::read(&parameters, self.rope_defaults)?));
        fields.note_object("rope_parameters", parameters);
        Ok(())
    }

    /// Gives all four projections of attention a bias if the config says so.
    pub(super) fn read_attention_bias(&mut self, fields: &Fields) -> Result<()> {
        let has_bias = fields.flag("attention_bias", false)?;
        self.attention.has_input_bias = has_bias;
        self.attention.has_output_bias = has_bias;
        Ok(())
    }

    /// Whether each layer is of the kind `other`, and has no full attention. Unless the config has
    /// `layer_types`, `by_default` tells from a layer's index.
    pub(super) fn layers_of_kind(
        &self,
        fields: &Fields,
        other: &str,
        by_default: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>> {
        const FIELD: &str = "layer_types";
        let is_other = |kind: String| match kind.as_str() {
            FULL | "attention" => Ok(false),
            "mamba" if other == "linear_attention" => Ok(true),
            _ if kind == other => Ok(true),
            _ => Err(fields.unsupported(FIELD, kind)),
        };
        let layers: Vec<bool> = match fields.per_layer(FIELD, self.layers)? {
            Some(kinds) => kinds.into_iter().map(is_other).collect::<Result<_>>()?,
            None => (0..self.layers).map(by_default).collect(),
        };
        if layers.contains(&true) {
            fields.note_list(FIELD, layers.iter().map(|&it| if it { other } else { FULL }));
        }
        Ok(layers)
    }

    /// The attention of each layer, with `window` in those that slide.
    pub(super) fn attentions(
        &self,
        fields: &Fields,
        window: Option<usize>,
        slides_by_default: impl Fn(usize) -> bool,
    ) -> Result<Vec<Attention>> {
        let mut attentions = Vec::new();
        for slides in self.layers_of_kind(fields, SLIDING, slides_by_default)? {
            let window = slides.then(|| require_window(fields, window)).transpose()?;
            attentions.push(Attention { window, ..self.attention.clone() });
        }
        Ok(attentions)
    }

    pub(super) fn with_attentions(self, attentions: Vec<Attention>) -> Architecture {
        self.with_mixers(attentions.into_iter().map(Mixer::Attention).collect())
    }

    /// A decoder with the same attention in every layer.
    pub(super) fn uniform(self) -> Architecture {
        let attentions = vec![self.attention.clone(); self.layers];
        self.with_attentions(attentions)
    }

    /// A decoder with `other` in the layers that `has_other` marks, and attention in the rest.
    pub(super) fn hybrid(self, other: &Mixer, has_other: &[bool]) -> Architecture {
        let attention = Mixer::Attention(self.attention.clone());
        let mixers = has_other.iter().map(|&it| if it { other } else { &attention }.clone());
        self.with_mixers(mixers.collect())
    }

    fn with_mixers(self, mixers: Vec<Mixer>) -> Architecture {
        Architecture { mixers, ..self.decoder }
    }
}

/// The window of a layer that slides.
pub(super) fn require_window(fields: &Fields, window: Option<usize>) -> Result<usize> {
    let Some(window @ 1..) = window else {
        return Err(fields.malformed("sliding_window", "a layer slides, but it has no window"));
    };
    fields.note("sliding_window", window);
    Ok(window)
}

/// The one object that describes every layer's rope, under its old or its new name.
pub(super) fn rope_parameters(fields: &Fields) -> Result<Fields> {
    let name = if fields.is_on("rope_scaling") { "rope_scaling" } else { "rope_parameters" };
    let mut parameters = fields.object(name)?;
    if parameters.has(FULL) || parameters.has(SLIDING) {
        return Err(fields.malformed(name, "this family has no rope for each kind of layer"));
    }
    if let Some(context) = fields.positive(ORIGINAL_CONTEXT)? {
        parameters.set(ORIGINAL_CONTEXT, Json::Number(context));
    }
    Ok(parameters)
}

fn attention(fields: &Fields, defaults: &Defaults, width: usize) -> Result<Attention> {
    const KEY_HEADS: &str = "num_key_value_heads";
    let heads = fields.count("num_attention_heads", defaults.heads)?;
    let key_heads = fields.nullable(KEY_HEADS, defaults.key_heads)?.unwrap_or(heads);
    if !heads.is_multiple_of(key_heads) {
        let problem = format!("{heads} heads cannot share {key_heads} key heads");
        return Err(fields.malformed(KEY_HEADS, problem));
    }
    fields.note(KEY_HEADS, key_heads);
    Ok(Attention {
        heads,
        key_heads,
        head_width: fields.count("head_dim", defaults.head_width.unwrap_or(width / heads))?,
        window: None,
        rope: None,
        scale: None,
        inputs: AttentionInputs::Separate,
        has_input_bias: false,
        head_norms: None,
        output: "o_proj",
        has_output_bias: false,
    })
}

fn rotary_share(fields: &Fields, defaults: &Defaults) -> Result<Option<f64>> {
    match (fields.get::<f64>(PARTIAL)?, defaults.rotary_share) {
        (Some(share), None) if share != 1.0 => Err(fields.unsupported(PARTIAL, share)),
        (given, usual) => Ok(usual.map(|usual| given.unwrap_or(usual))),
    }
}

fn activation(fields: &Fields, defaults: &Defaults) -> Result<Activation> {
    let Some((field, default)) = defaults.activation else { return Ok(Activation::Silu) };
    let name = fields.get(field)?.unwrap_or_else(|| default.to_owned());
    let found = ACTIVATIONS.iter().find(|(_, names)| names.contains(&name.as_str()));
    let &(activation, names) = found.ok_or_else(|| fields.unsupported(field, &name))?;
    if activation != Activation::Silu {
        fields.note(field, names[0]);
    }
    Ok(activation)
}
