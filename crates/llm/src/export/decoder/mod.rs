//! The graph of a decoder, in the calling convention of ExecuTorch's `export_llm`.

mod attention;
mod convolution;
mod delta_rule;
mod parameters;
mod rotation;
mod window;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use unladen_exporter::graph::{Builder, CustomOp, Method, Op, Size, Value};
use unladen_exporter::{args, sizes};
use unladen_tensor::ScalarType::{self, I64};

pub(super) use self::parameters::{Inventory, Parameters};
use self::rotation::Angles;
use self::window::Window;
use super::blocks::{Activation, Architecture, Mixer, Mlp, MlpInputs};
use super::rope::Rope;
use crate::Result;
use crate::convention::FORWARD;

/// How many tokens a program takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lengths {
    /// In one text.
    pub(super) context: usize,
    /// In one call.
    pub(super) call: usize,
}

impl Lengths {
    /// The mask of a sliding layer grows with the square of a call's length.
    const LONGEST_MASKED_CALL: usize = 4096;

    pub(super) fn new(architecture: &Architecture, context: usize) -> Self {
        let mut windows = architecture.attentions().filter_map(|attention| attention.window);
        if !windows.any(|window| window < context) {
            return Self { context, call: context };
        }
        // A long text's first call has to show that it is long.
        let needed = architecture.short_context().map_or(0, |short| short.saturating_add(1));
        Self { context, call: Self::LONGEST_MASKED_CALL.max(needed).min(context) }
    }
}

/// The method `forward`, and what it made of the parameters.
pub(super) fn build(
    architecture: &Architecture,
    parameters: Parameters<'_>,
    lengths: Lengths,
    cache_type: ScalarType,
) -> Result<(Method, Inventory)> {
    let b = Builder::new();
    let length = b.dynamic(1..=lengths.call as i64);
    let tokens = b.input("tokens", I64, sizes![1, &length])?;
    let start = b.input("input_pos", I64, sizes![1])?;
    let decoder = Decoder {
        b: &b,
        architecture,
        parameters,
        context: lengths.context,
        cache_type,
        positions: b.add(b.arange(&length, I64)?, start)?,
        start_index: b.call(Op::Item, args![start])?,
        start,
        length,
        angles: RefCell::default(),
        windows: RefCell::default(),
    };
    b.output("logits", decoder.logits(tokens)?);
    let inventory = decoder.parameters.into_inventory();
    Ok((b.finish(FORWARD)?, inventory))
}

/// Writes one call's graph. Unless said otherwise, a value is `[1, tokens, width]`.
struct Decoder<'a> {
    b: &'a Builder,
    architecture: &'a Architecture,
    parameters: Parameters<'a>,
    context: usize,
    /// What attention's keys and values are kept as.
    cache_type: ScalarType,
    /// How many tokens the call has.
    length: Size,
    /// The position of each, `[tokens]`.
    positions: Value,
    /// That of the first, `[1]`.
    start: Value,
    /// The same as a scalar.
    start_index: Value,
    /// What the layers with one rope share.
    angles: RefCell<Vec<(Arc<Rope>, Angles)>>,
    /// What those with a window of one length share.
    windows: RefCell<BTreeMap<usize, Window>>,
}

/// One of a decoder's layers.
struct Layer {
    name: String,
    is_last: bool,
}

impl Layer {
    /// The full name of one of its modules.
    fn part(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }
}

impl Decoder<'_> {
    /// Those of the last token, `[1, vocabulary]`.
    fn logits(&self, tokens: Value) -> Result<Value> {
        let b = self.b;
        let Architecture { width, ref mixers, norms, scales, .. } = *self.architecture;
        let mut x = self.scaled(self.parameters.embed(b, tokens)?, scales.embedding)?;
        for (index, mixer) in mixers.iter().enumerate() {
            let name = format!("model.layers.{index}");
            x = self.layer(x, &Layer { name, is_last: index + 1 == mixers.len() }, mixer)?;
        }
        let x = self.norm(b.view(x, sizes![1, width])?, norms.last)?;
        let logits = self.parameters.head(b, x)?;
        let logits = self.scaled(logits, scales.logits)?;
        match scales.logit_cap {
            Some(cap) => Ok(b.mul(b.unary(Op::Tanh, b.div(logits, cap)?)?, cap)?),
            None => Ok(logits),
        }
    }

    fn layer(&self, x: Value, layer: &Layer, mixer: &Mixer) -> Result<Value> {
        let norms = self.architecture.norms;
        let normed = self.norm(x, &layer.part(norms.before_mixer))?;
        let mixed = match mixer {
            Mixer::Attention(attention) => self.attention(normed, layer, attention)?,
            Mixer::ShortConvolution(block) => self.short_convolution(normed, layer, block)?,
            Mixer::DeltaRule(rule) => self.delta_rule(normed, layer, rule)?,
        };
        let x = self.add_residual(self.needed(x, layer)?, mixed, layer, norms.after_mixer)?;
        let normed = self.norm(x, &layer.part(norms.before_mlp))?;
        self.add_residual(x, self.mlp(normed, layer)?, layer, norms.after_mlp)
    }

    /// The tokens of `x` that count once `layer` has mixed them. After the last layer, nothing
    /// looks back, so only the last token does.
    fn needed(&self, x: Value, layer: &Layer) -> Result<Value> {
        if layer.is_last { Ok(self.b.narrow(x, 1, &self.length - 1, 1)?) } else { Ok(x) }
    }

    fn add_residual(&self, x: Value, y: Value, layer: &Layer, norm: Option<&str>) -> Result<Value> {
        let y = norm.map_or(Ok(y), |norm| self.norm(y, &layer.part(norm)))?;
        Ok(self.b.add(x, self.scaled(y, self.architecture.scales.residual)?)?)
    }

    fn mlp(&self, x: Value, layer: &Layer) -> Result<Value> {
        let Mlp { width, activation, has_bias, inputs, down } = self.architecture.mlp;
        let project = |x, name, outputs| self.linear(x, &layer.part(name), outputs, has_bias);
        let [gate, up] = match inputs {
            MlpInputs::Separate { gate, up } => [project(x, gate, width)?, project(x, up, width)?],
            MlpInputs::Fused(both) => self.split(project(x, both, 2 * width)?, [width; 2])?,
        };
        let gated = self.b.mul(self.activate(gate, activation)?, up)?;
        project(gated, down, self.architecture.width)
    }

    fn activate(&self, x: Value, activation: Activation) -> Result<Value> {
        let b = self.b;
        Ok(match activation {
            Activation::Silu => b.silu(x)?,
            Activation::Gelu => b.unary(Op::Gelu, x)?,
            Activation::GeluTanh => b.call(Op::Gelu, args![x, "tanh"])?,
            Activation::Relu => b.unary(Op::Relu, x)?,
            Activation::SquaredRelu => {
                let positive = b.unary(Op::Relu, x)?;
                b.mul(positive, positive)?
            }
        })
    }

    /// The RMS norm `name`, over the last dimension.
    fn norm(&self, x: Value, name: &str) -> Result<Value> {
        let b = self.b;
        let norms = self.architecture.norms;
        let weight = self.parameters.get(b, &format!("{name}.weight"), &[width_of(b, x)?])?;
        let normed = b.rms_norm(x, norms.epsilon)?;
        let weighted = b.mul(normed, weight)?;
        // Adding 1 to the weight would store something else than the parameter, which nothing
        // could replace by name.
        if norms.is_zero_centred { Ok(b.add(weighted, normed)?) } else { Ok(weighted) }
    }

    fn linear(&self, x: Value, name: &str, outputs: usize, has_bias: bool) -> Result<Value> {
        self.parameters.linear(self.b, x, name, outputs, has_bias)
    }

    fn scaled(&self, x: Value, factor: f64) -> Result<Value> {
        if factor == 1.0 { Ok(x) } else { Ok(self.b.mul(x, factor)?) }
    }

    /// Cuts the last dimension into pieces of `widths`.
    fn split<const N: usize>(&self, x: Value, widths: [usize; N]) -> Result<[Value; N]> {
        let mut pieces = [x; N];
        let mut start = 0;
        for (piece, width) in pieces.iter_mut().zip(widths) {
            *piece = self.b.narrow(x, -1, start, width)?;
            start += width;
        }
        Ok(pieces)
    }

    /// `x` as `[1, tokens, heads, head width]`.
    fn heads(&self, x: Value, heads: usize) -> Result<Value> {
        Ok(self.b.unflatten(x, 2, sizes![heads, width_of(self.b, x)? / heads])?)
    }
}

/// The size of the last dimension, which never varies.
fn width_of(b: &Builder, x: Value) -> Result<usize> {
    Ok(b.size(x, -1)?.upper() as usize)
}

/// One of ExecuTorch's operators for language models.
fn llama(name: &str) -> CustomOp {
    CustomOp::new(format!("llama::{name}"), "out")
}
