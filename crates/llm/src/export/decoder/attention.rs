//! Attention over a cache of keys and values.

use unladen_exporter::args;
use unladen_exporter::graph::{Arg, Op, TensorType, Value};
use unladen_tensor::ScalarType::F32;

use super::{Decoder, Layer, llama};
use crate::Result;
use crate::export::blocks::{Attention, AttentionInputs};

/// Each is `[1, tokens, heads, head width]`.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub(super) queries: Value,
    pub(super) keys: Value,
    pub(super) values: Value,
}

/// Which keys a query sees.
#[derive(Clone, Copy)]
pub(super) enum Seen {
    /// Those up to its own. The scalar is the first query's place among them.
    From(Value),
    /// Those for which this matrix has 0, and not minus infinity.
    Masked(Value),
}

impl Decoder<'_> {
    pub(super) fn attention(&self, x: Value, layer: &Layer, block: &Attention) -> Result<Value> {
        let b = self.b;
        let name = layer.part("self_attn");
        let (mut heads, gate) = self.project_heads(x, &name, block)?;
        if let Some([query_norm, key_norm]) = block.head_norms {
            heads.queries = self.norm(heads.queries, &format!("{name}.{query_norm}"))?;
            heads.keys = self.norm(heads.keys, &format!("{name}.{key_norm}"))?;
        }
        if let Some(rope) = &block.rope {
            heads.queries = self.rotate(heads.queries, rope)?;
            heads.keys = self.rotate(heads.keys, rope)?;
        }
        heads.keys = b.cast(heads.keys, self.cache_type)?;
        heads.values = b.cast(heads.values, self.cache_type)?;
        let attended = match block.window.filter(|&window| window < self.context) {
            Some(window) => self.attend_in_window(heads, &name, block, window)?,
            None => self.attend_to_all(heads, &name, block)?,
        };
        let mut attended = self.needed(attended, layer)?;
        if let Some(gate) = gate {
            attended = b.mul(attended, self.needed(b.unary(Op::Sigmoid, gate)?, layer)?)?;
        }
        let output = format!("{name}.{}", block.output);
        let joined = b.flatten(attended, 2, 3)?;
        self.linear(joined, &output, self.architecture.width, block.has_output_bias)
    }

    /// The heads, and the gates of their results if the block has any.
    fn project_heads(
        &self,
        x: Value,
        name: &str,
        block: &Attention,
    ) -> Result<(Heads, Option<Value>)> {
        let query_width = block.heads * block.head_width;
        let key_width = block.key_heads * block.head_width;
        let project = |part: &str, outputs: usize| {
            self.linear(x, &format!("{name}.{part}_proj"), outputs, block.has_input_bias)
        };
        let separately = |query_width: usize| -> Result<[Value; 3]> {
            Ok([project("q", query_width)?, project("k", key_width)?, project("v", key_width)?])
        };
        let [queries, keys, values] = match block.inputs {
            AttentionInputs::Separate => separately(query_width)?,
            AttentionInputs::Gated => separately(2 * query_width)?,
            AttentionInputs::Fused => {
                let all = project("qkv", query_width + 2 * key_width)?;
                self.split(all, [query_width, key_width, key_width])?
            }
        };
        let heads = Heads {
            queries: self.heads(queries, block.heads)?,
            keys: self.heads(keys, block.key_heads)?,
            values: self.heads(values, block.key_heads)?,
        };
        if block.inputs != AttentionInputs::Gated {
            return Ok((heads, None));
        }
        let [queries, gate] = self.split(heads.queries, [block.head_width; 2])?;
        Ok((Heads { queries, ..heads }, Some(gate)))
    }

    fn attend_to_all(&self, new: Heads, name: &str, block: &Attention) -> Result<Value> {
        let [keys, values] = self.caches(name, block, self.context)?;
        let keys = self.store("update_cache", keys, args![new.keys, keys, self.start_index])?;
        let values =
            self.store("update_cache", values, args![new.values, values, self.start_index])?;
        self.attend(Heads { keys, values, ..new }, Seen::From(self.start_index), block)
    }

    /// State for the keys and the values of `len` tokens.
    pub(super) fn caches(&self, name: &str, block: &Attention, len: usize) -> Result<[Value; 2]> {
        let shape = [1, len, block.key_heads, block.head_width];
        let cache =
            |part: &str| self.b.zeroed_state(&format!("{name}.{part}"), self.cache_type, &shape);
        Ok([cache("k_cache")?, cache("v_cache")?])
    }

    /// Calls an operator that writes into `cache`, its second argument, and gives the whole cache.
    pub(super) fn store(&self, operator: &str, cache: Value, args: Vec<Arg>) -> Result<Value> {
        let unused = TensorType::new(F32, [1]);
        let written = self.b.custom(llama(operator).writing([1]), args, vec![unused])?[1];
        self.b.update(cache, written)?;
        Ok(written)
    }

    pub(super) fn attend(&self, heads: Heads, seen: Seen, block: &Attention) -> Result<Value> {
        const NO_DROPOUT: f64 = 0.0;
        let Heads { queries, keys, values } = heads;
        let (start, mask) = match seen {
            Seen::From(start) => (Arg::from(start), None),
            Seen::Masked(mask) => (Arg::from(0), Some(mask)),
        };
        let is_causal = mask.is_none();
        let args = args![queries, keys, values, start, mask, NO_DROPOUT, is_causal, block.scale];
        Ok(self.b.custom(llama("custom_sdpa"), args, vec![self.b.tensor(queries)?])?[0])
    }
}
