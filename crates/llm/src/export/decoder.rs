//! The graph of a Llama-style decoder, in the calling convention of ExecuTorch's `export_llm`.

use std::collections::BTreeSet;

use unladen_exporter::graph::{Arg, Builder, CustomOp, Method, Op, Size, TensorType, Value};
use unladen_exporter::{Constant, args, sizes};
use unladen_tensor::ScalarType::{F32, I64};
use unladen_tensor::{Bytes, Layout, Tensor};

use super::Lora;
use super::config::Config;
use super::weights::Weights;
use crate::Result;
use crate::adapter::head::HEAD;
use crate::adapter::{Projections, parameter_names};
use crate::convention::FORWARD;

pub(super) struct Decoder<'a> {
    b: Builder,
    config: &'a Config,
    weights: &'a Weights,
    lora: &'a Lora,
    context: usize,
    projections: Projections,
    slotted: BTreeSet<String>,
}

/// Where in the text this call's tokens are.
struct Position {
    /// That of the first, as a scalar.
    start: Value,
    /// `[1, tokens, 1, head width]`. The sines of the first half of a head are negated.
    cos: Value,
    sin: Value,
}

impl<'a> Decoder<'a> {
    /// The method `forward`, its projections, and the names of those that got a slot.
    pub(super) fn build(
        config: &'a Config,
        weights: &'a Weights,
        lora: &'a Lora,
        context: usize,
    ) -> Result<(Method, Projections, BTreeSet<String>)> {
        let (projections, slotted) = Default::default();
        let mut this =
            Self { b: Builder::new(), config, weights, lora, context, projections, slotted };
        this.forward()?;
        Ok((this.b.finish(FORWARD)?, this.projections, this.slotted))
    }

    fn forward(&mut self) -> Result<()> {
        let Config { vocabulary, width, layers, tied, .. } = *self.config;
        let length = self.b.dynamic(1..=self.context as i64);
        let tokens = self.b.input("tokens", I64, sizes![1, &length])?;
        let start = self.b.input("input_pos", I64, sizes![1])?;
        let position = self.position(start, &length)?;
        let [embedding, head] = self.weights.tables(tied, &[vocabulary, width])?;
        let mut x = self.b.embedding(self.b.constant(embedding), tokens)?;
        for index in 0..layers {
            let layer = format!("model.layers.{index}");
            let normed = self.norm(x, &format!("{layer}.input_layernorm"), width)?;
            let mut attended = self.attention(normed, &format!("{layer}.self_attn"), &position)?;
            // Nothing attends to what follows, so only the last token needs it.
            if index + 1 == layers {
                x = self.b.narrow(x, 1, &length - 1, 1)?;
                attended = self.b.narrow(attended, 1, &length - 1, 1)?;
            }
            x = self.feed_forward(x, attended, &layer)?;
        }
        let x = self.norm(self.b.view(x, sizes![1, width])?, "model.norm", width)?;
        let logits = self.b.linear(x, self.b.constant(head), None)?;
        let logits = self.adapted(x, logits, HEAD, [vocabulary, width])?;
        self.b.output("logits", logits);
        Ok(())
    }

    fn position(&self, start: Value, length: &Size) -> Result<Position> {
        let (b, frequencies) = (&self.b, &self.config.frequencies);
        let signed: Vec<f32> =
            frequencies.iter().map(|it| -it).chain(frequencies.clone()).collect();
        let signed = b.constant(Constant::from_slice(&signed, &[signed.len()])?);
        let positions = b.cast(b.add(b.arange(length, I64)?, start)?, F32)?;
        let angles = b.mul(b.view(positions, sizes![1, length, 1, 1])?, signed)?;
        let (cos, sin) = (b.unary(Op::Cos, angles)?, b.unary(Op::Sin, angles)?);
        Ok(Position { start: b.call(Op::Item, args![start])?, cos, sin })
    }

    /// The heads' results, `[1, tokens, heads, head width]`.
    fn attention(&mut self, x: Value, name: &str, position: &Position) -> Result<Value> {
        let Config { width, heads, key_heads, head_width, input_bias, head_norms, .. } =
            *self.config;
        let mut project = |part: &str, heads: usize| -> Result<Value> {
            let sizes = [heads * head_width, width];
            let flat = self.linear(x, &format!("{name}.{part}_proj"), sizes, input_bias)?;
            let mut split = self.b.unflatten(flat, 2, sizes![heads, head_width])?;
            if part != "v" {
                if head_norms {
                    split = self.norm(split, &format!("{name}.{part}_norm"), head_width)?;
                }
                split = self.rotate(split, position)?;
            }
            Ok(split)
        };
        let (queries, keys, values) =
            (project("q", heads)?, project("k", key_heads)?, project("v", key_heads)?);
        let keys = self.cache(keys, &format!("{name}.k_cache"), position)?;
        let values = self.cache(values, &format!("{name}.v_cache"), position)?;
        let (mask, dropout, is_causal, scale) = (Arg::None, 0.0, true, Arg::None);
        let args = args![queries, keys, values, position.start, mask, dropout, is_causal, scale];
        Ok(self.b.custom(llama("custom_sdpa", &[]), args, vec![self.b.tensor(queries)?])?[0])
    }

    /// Turns each element of a head's first half together with its partner in the second.
    fn rotate(&self, x: Value, position: &Position) -> Result<Value> {
        let (b, half) = (&self.b, self.config.head_width / 2);
        let swapped = b.cat(&[b.narrow(x, 3, half, half)?, b.narrow(x, 3, 0, half)?], 3)?;
        Ok(b.add(b.mul(x, position.cos)?, b.mul(swapped, position.sin)?)?)
    }

    /// Writes `rows` into the cache `name`, and gives the whole cache.
    fn cache(&self, rows: Value, name: &str, position: &Position) -> Result<Value> {
        let (b, config) = (&self.b, self.config);
        let cache =
            b.zeroed_state(name, F32, &[1, self.context, config.key_heads, config.head_width])?;
        let (args, unused) = (args![rows, cache, position.start], TensorType::new(F32, [1]));
        let written = b.custom(llama("update_cache", &[1]), args, vec![unused])?[1];
        b.update(cache, written)?;
        Ok(written)
    }

    /// The rest of a layer, once the heads have attended.
    fn feed_forward(&mut self, x: Value, attended: Value, layer: &str) -> Result<Value> {
        let Config { width, mlp_width, heads, head_width, output_bias, mlp_bias, .. } =
            *self.config;
        let (joined, name) = (self.b.flatten(attended, 2, 3)?, format!("{layer}.self_attn.o_proj"));
        let mixed = self.linear(joined, &name, [width, heads * head_width], output_bias)?;
        let x = self.b.add(x, mixed)?;
        let normed = self.norm(x, &format!("{layer}.post_attention_layernorm"), width)?;
        let gate =
            self.linear(normed, &format!("{layer}.mlp.gate_proj"), [mlp_width, width], mlp_bias)?;
        let up =
            self.linear(normed, &format!("{layer}.mlp.up_proj"), [mlp_width, width], mlp_bias)?;
        let gated = self.b.mul(self.b.silu(gate)?, up)?;
        let down =
            self.linear(gated, &format!("{layer}.mlp.down_proj"), [width, mlp_width], mlp_bias)?;
        Ok(self.b.add(x, down)?)
    }

    fn parameter(&self, name: &str, shape: &[usize]) -> Result<Value> {
        Ok(self.b.constant(self.weights.get(name, shape)?))
    }

    fn norm(&self, x: Value, name: &str, width: usize) -> Result<Value> {
        let weight = self.parameter(&format!("{name}.weight"), &[width])?;
        Ok(self.b.mul(self.b.rms_norm(x, self.config.epsilon)?, weight)?)
    }

    fn linear(&mut self, x: Value, name: &str, sizes: [usize; 2], has_bias: bool) -> Result<Value> {
        let weight = self.parameter(&format!("{name}.weight"), &sizes)?;
        let bias = has_bias.then(|| self.parameter(&format!("{name}.bias"), &sizes[..1]));
        self.adapted(x, self.b.linear(x, weight, bias.transpose()?)?, name, sizes)
    }

    /// `y`, which the projection `name` made of `x`, with the adapter's share if it has one.
    fn adapted(&mut self, x: Value, y: Value, name: &str, sizes: [usize; 2]) -> Result<Value> {
        self.projections.insert(name.to_owned(), sizes);
        let tensors = match self.lora {
            Lora::Fixed(adapter) => match adapter.layers.get(name) {
                // One that does not fit is refused by name once all projections are known.
                Some(layer) if layer.sizes() == sizes => {
                    [layer.a.clone(), layer.b.clone(), Tensor::new(vec![layer.scale], [1])?]
                }
                _ => return Ok(y),
            },
            Lora::Slots { rank, targets } if is_targeted(name, targets) => {
                self.slotted.insert(name.to_owned());
                [zeros(&[*rank, sizes[1]])?, zeros(&[sizes[0], *rank])?, zeros(&[1])?]
            }
            _ => return Ok(y),
        };
        let b = &self.b;
        let mut parameters = Vec::new();
        for (name, tensor) in parameter_names(name).iter().zip(tensors) {
            let stored =
                Constant::parameter(name, tensor.dtype(), tensor.shape(), tensor.bytes().clone())?;
            parameters.push(b.constant(stored.cast(F32)?));
        }
        // Scaling between the two products touches the fewest elements.
        let narrow = b.mul(b.linear(x, parameters[0], None)?, parameters[2])?;
        Ok(b.add(y, b.linear(narrow, parameters[1], None)?)?)
    }
}

/// A target is a layer's name or its ending, as in PEFT. With none, all but the head are meant.
fn is_targeted(layer: &str, targets: &[String]) -> bool {
    if targets.is_empty() {
        layer != HEAD
    } else {
        targets.iter().any(|target| is_named(layer, target))
    }
}

pub(super) fn is_named(layer: &str, target: &str) -> bool {
    layer.strip_suffix(target).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn zeros(shape: &[usize]) -> Result<Tensor> {
    let layout = Layout::new(F32, shape)?;
    Ok(Tensor::from_bytes(layout, Bytes::build(layout.byte_len(), |_| {})?)?)
}

fn llama(name: &str, writes: &[usize]) -> CustomOp {
    CustomOp::new(format!("llama::{name}"), "out").writing(writes.iter().copied())
}
