//! Linear attention by the gated delta rule.

use unladen_exporter::graph::{CustomOp, Op, Value};
use unladen_exporter::{args, sizes};
use unladen_tensor::ScalarType::F32;

use super::attention::Heads;
use super::{Decoder, Layer, llama};
use crate::Result;
use crate::export::blocks::{DeltaRule, ShortConvolution};

/// What transformers adds to the squared length of a query or a key.
const LENGTH_EPSILON: f64 = 1e-6;

impl Decoder<'_> {
    pub(super) fn delta_rule(&self, x: Value, layer: &Layer, rule: &DeltaRule) -> Result<Value> {
        let b = self.b;
        let name = layer.part("linear_attn");
        let heads = self.convolved_heads(x, &name, rule)?;
        let decay = self.decay(x, &name, rule)?;
        let strength = self.linear(x, &format!("{name}.in_proj_b"), rule.value_heads, false)?;
        let strength = b.unary(Op::Sigmoid, strength)?;
        let all_values = rule.value_heads * rule.value_width;
        let gate = b.silu(self.linear(x, &format!("{name}.in_proj_z"), all_values, false)?)?;

        let shape = [1, rule.value_heads, rule.key_width, rule.value_width];
        let state = b.zeroed_state(&format!("{name}.state"), F32, &shape)?;
        let recalled =
            self.recur(state, [heads.queries, heads.keys, heads.values, decay, strength])?;

        // Unlike the family's other norms, this one holds its factors as they are.
        let weight = self.parameters.get(b, &format!("{name}.norm.weight"), &[rule.value_width])?;
        let normed = b.mul(b.rms_norm(recalled, self.architecture.norms.epsilon)?, weight)?;
        let gated = self.needed(b.mul(b.flatten(normed, 2, 3)?, gate)?, layer)?;
        self.linear(gated, &format!("{name}.out_proj"), self.architecture.width, false)
    }

    /// Queries, keys and values, each with as many heads as the values have.
    fn convolved_heads(&self, x: Value, name: &str, rule: &DeltaRule) -> Result<Heads> {
        let all_keys = rule.key_heads * rule.key_width;
        let all_values = rule.value_heads * rule.value_width;
        let all =
            self.linear(x, &format!("{name}.in_proj_qkv"), 2 * all_keys + all_values, false)?;
        let convolution = ShortConvolution { taps: rule.taps, has_bias: false };
        let all = self.convolve(all, &format!("{name}.conv1d"), &convolution)?;
        let all = self.activate(all, rule.activation)?;
        let [queries, keys, values] = self.split(all, [all_keys, all_keys, all_values])?;
        Ok(Heads {
            queries: self.directions(queries, rule, (rule.key_width as f64).sqrt().recip())?,
            keys: self.directions(keys, rule, 1.0)?,
            values: self.heads(values, rule.value_heads)?,
        })
    }

    /// Each head of `x` brought to `length`, once for each head of values that shares it.
    fn directions(&self, x: Value, rule: &DeltaRule, length: f64) -> Result<Value> {
        let b = self.b;
        let width = rule.key_width as f64;
        // An RMS norm is one fused step, and gives the root of the width as the length.
        let normed = b.rms_norm(self.heads(x, rule.key_heads)?, LENGTH_EPSILON / width)?;
        let scaled = self.scaled(normed, length / width.sqrt())?;
        match rule.value_heads / rule.key_heads {
            1 => Ok(scaled),
            copies => {
                let repeated = b.expand(b.unsqueeze(scaled, 3)?, sizes![-1, -1, -1, copies, -1])?;
                Ok(b.flatten(repeated, 2, 3)?)
            }
        }
    }

    /// The share of its state that each head keeps at each token, `[1, tokens, heads]`.
    fn decay(&self, x: Value, name: &str, rule: &DeltaRule) -> Result<Value> {
        let b = self.b;
        let per_head =
            |part| self.parameters.get(b, &format!("{name}.{part}"), &[rule.value_heads]);
        let step = self.linear(x, &format!("{name}.in_proj_a"), rule.value_heads, false)?;
        let step = self.softplus(b.add(step, per_head("dt_bias")?)?)?;
        let rate = b.unary(Op::Exp, per_head("A_log")?)?;
        let decay = b.unary(Op::Exp, b.unary(Op::Neg, b.mul(step, rate)?)?)?;
        let keeps = b.view(self.follows_a_token(self.positions)?, sizes![1, &self.length, 1])?;
        Ok(b.mul(decay, keeps)?)
    }

    /// `log(1 + exp(x))`, in a form that cannot overflow.
    fn softplus(&self, x: Value) -> Result<Value> {
        let b = self.b;
        let small = b.unary(Op::Exp, b.unary(Op::Neg, b.unary(Op::Abs, x)?)?)?;
        Ok(b.add(b.unary(Op::Relu, x)?, b.unary(Op::Log, b.add(small, 1.0)?)?)?)
    }

    /// Advances `state` by the queries, keys, values, decay and strength of each token, and gives
    /// what the queries recall.
    fn recur(&self, state: Value, inputs: [Value; 5]) -> Result<Value> {
        let b = self.b;
        let [queries, keys, values, decay, strength] = inputs.map(|it| b.transpose(it, 1, 2));
        let values = values?;
        let args = args![queries?, keys?, values, decay?, strength?, state];
        let types = vec![b.tensor(values)?, b.tensor(state)?];
        let results = b.custom(llama("gated_delta_rule"), args, types)?;
        // Copied back now, the new state is still in the processor's cache, and all layers share
        // the memory that it passes through.
        let copy = CustomOp::new("aten::copy_", "").writing([0]);
        b.update(state, b.custom(copy, args![state, results[1], false], Vec::new())?[0])?;
        Ok(b.transpose(results[0], 1, 2)?)
    }
}
