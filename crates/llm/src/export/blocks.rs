//! The blocks that a decoder is put together from. A family chooses among them.

use std::sync::Arc;

use super::rope::Rope;

/// A decoder: an embedding, layers that each add a mixer's and an MLP's result, a norm and a head.
#[derive(Clone, Debug)]
pub(super) struct Architecture {
    pub(super) vocabulary: usize,
    pub(super) width: usize,
    pub(super) max_context: usize,
    /// Whether the head is the embedding.
    pub(super) is_tied: bool,
    /// One for each layer.
    pub(super) mixers: Vec<Mixer>,
    pub(super) mlp: Mlp,
    pub(super) norms: Norms,
    pub(super) scales: Scales,
}

impl Architecture {
    /// The longest text for which every rope keeps its short frequencies, if any has long ones.
    pub(super) fn short_context(&self) -> Option<usize> {
        let ropes = self.attentions().filter_map(|attention| attention.rope.as_ref());
        ropes.filter_map(|rope| Some(rope.long.as_ref()?.after)).min()
    }

    pub(super) fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.mixers.iter().filter_map(|mixer| match mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::ShortConvolution(_) | Mixer::DeltaRule(_) => None,
        })
    }
}

/// The part of a layer through which a token learns of earlier ones.
#[derive(Clone, Debug)]
pub(super) enum Mixer {
    Attention(Attention),
    ShortConvolution(ShortConvolution),
    DeltaRule(DeltaRule),
}

#[derive(Clone, Debug)]
pub(super) struct Attention {
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) head_width: usize,
    /// How many tokens a query sees, its own included, if not all.
    pub(super) window: Option<usize>,
    pub(super) rope: Option<Arc<Rope>>,
    /// What scores are multiplied by, if not the reciprocal root of a head's width.
    pub(super) scale: Option<f64>,
    pub(super) inputs: AttentionInputs,
    pub(super) has_input_bias: bool,
    /// The names of the norms of each head's queries and keys.
    pub(super) head_norms: Option<[&'static str; 2]>,
    /// The name of the last projection.
    pub(super) output: &'static str,
    pub(super) has_output_bias: bool,
}

/// The projections that give queries, keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AttentionInputs {
    /// `q_proj`, `k_proj` and `v_proj`.
    Separate,
    /// The same, but after each head's query `q_proj` gives a gate for that head's result.
    Gated,
    /// `qkv_proj`, which gives all three.
    Fused,
}

/// A gated convolution of each channel over the last few tokens.
#[derive(Clone, Copy, Debug)]
pub(super) struct ShortConvolution {
    pub(super) taps: usize,
    pub(super) has_bias: bool,
}

/// Linear attention, which keeps one matrix for each head of values in place of a cache.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeltaRule {
    pub(super) key_heads: usize,
    pub(super) key_width: usize,
    pub(super) value_heads: usize,
    pub(super) value_width: usize,
    /// Those of the convolution that queries, keys and values first go through.
    pub(super) taps: usize,
    pub(super) activation: Activation,
}

/// `down(activation(gate(x)) * up(x))`
#[derive(Clone, Copy, Debug)]
pub(super) struct Mlp {
    pub(super) width: usize,
    pub(super) activation: Activation,
    pub(super) has_bias: bool,
    pub(super) inputs: MlpInputs,
    pub(super) down: &'static str,
}

/// The names of the projections that widen.
#[derive(Clone, Copy, Debug)]
pub(super) enum MlpInputs {
    Separate {
        gate: &'static str,
        up: &'static str,
    },
    /// One that gives the gate and then the rest.
    Fused(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activation {
    Silu,
    Gelu,
    GeluTanh,
    Relu,
    SquaredRelu,
}

/// RMS norms, with the names of their modules.
#[derive(Clone, Copy, Debug)]
pub(super) struct Norms {
    pub(super) epsilon: f64,
    /// Whether a weight holds its factor less 1.
    pub(super) is_zero_centred: bool,
    pub(super) before_mixer: &'static str,
    pub(super) after_mixer: Option<&'static str>,
    pub(super) before_mlp: &'static str,
    pub(super) after_mlp: Option<&'static str>,
    pub(super) last: &'static str,
}

/// What results are multiplied by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scales {
    pub(super) embedding: f64,
    /// For what a mixer or an MLP adds.
    pub(super) residual: f64,
    pub(super) logits: f64,
    /// The bound to which logits are squeezed by `tanh`.
    pub(super) logit_cap: Option<f64>,
}

impl Scales {
    pub(super) const NONE: Self =
        Self { embedding: 1.0, residual: 1.0, logits: 1.0, logit_cap: None };
}
