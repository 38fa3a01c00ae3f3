//! `custom_sdpa` and its fused and quantized forms.

use unladen_backend_api::{Args, Error, Result};
use unladen_kernels::attention::{Attention, Batch, Mask, Sequence, Sizes, Strides, Vectors};
use unladen_kernels::gemm::Values;
use unladen_tensor::{ScalarType, TensorView};

use super::{cache, four_sizes};
use crate::support::{Call, ensure, refuse};

/// `(q, k, v, start_pos, mask?, dropout, is_causal, scale?, out)`
pub(super) fn custom_sdpa(call: &Call<'_>) -> Result<()> {
    let operand = |position| Operand::float(call.tensor(position)?);
    let problem = Problem::new(call, [operand(0)?, operand(1)?, operand(2)?], 3, 4)?;
    problem.solve(call)
}

/// `(q, k, v, k_cache, v_cache, start_pos, seq_len, mask?, dropout, is_causal, scale?, out)`
pub(super) fn sdpa_with_kv_cache(call: &Call<'_>) -> Result<()> {
    let (mut keys, mut values) = (call.in_place(3)?, call.in_place(4)?);
    cache::write_from(&call.tensor(1)?, &mut keys, call.int(5)?)?;
    cache::write_from(&call.tensor(2)?, &mut values, call.int(5)?)?;
    let [queries, keys, values] = [call.tensor(0)?, keys.view(), values.view()].map(Operand::float);
    let problem = Problem::new(call, [queries?, keys?, values?], 5, 7)?;
    problem.solve(call)
}

/// The parameters of [`custom_sdpa`], then a zero point and a scale for each of `q`, `k` and `v`,
/// then `is_seq_at_dim_2` and `out`.
pub(super) fn custom_quantized_sdpa(call: &Call<'_>) -> Result<()> {
    let operand = |position: usize| {
        let (tensor, zero_points) = (call.tensor(position)?, 8 + 2 * position);
        let mut operand = match tensor.dtype() {
            ScalarType::I8 => {
                Operand::int8(tensor, call.tensor(zero_points)?, call.tensor(zero_points + 1)?)
            }
            _ => Operand::float(tensor),
        }?;
        if call.bool(14)? {
            operand.sizes.swap(1, 2);
        }
        Ok::<_, Error>(operand)
    };
    let problem = Problem::new(call, [operand(0)?, operand(1)?, operand(2)?], 3, 4)?;
    let problem = Problem { heads_first: call.bool(14)?, ..problem };
    problem.solve(call)
}

#[derive(Clone, Copy)]
struct Operand<'a> {
    vectors: Vectors<'a>,
    /// Batch, positions, heads and the length of a vector, however they are stored.
    sizes: [usize; 4],
}

impl<'a> Operand<'a> {
    fn float(tensor: TensorView<'a>) -> Result<Self> {
        let values = match tensor.dtype() {
            ScalarType::F16 => Values::F16(tensor.as_slice()?),
            ScalarType::BF16 => Values::Bf16(tensor.as_slice()?),
            _ => Values::F32(tensor.as_slice()?),
        };
        Ok(Self { vectors: Vectors::Float(values), sizes: four_sizes(&tensor)? })
    }

    fn int8(
        tensor: TensorView<'a>,
        zero_points: TensorView<'a>,
        scales: TensorView<'a>,
    ) -> Result<Self> {
        let sizes @ [batch, len, heads, _] = four_sizes(&tensor)?;
        if [zero_points.numel(), scales.numel()] != [batch * len * heads; 2] {
            refuse!(
                "{tensor:?} needs a zero point and a scale for each vector, \
                 but they are {zero_points:?} and {scales:?}"
            );
        }
        let (values, zero_points, scales) =
            (tensor.as_slice()?, zero_points.as_slice()?, scales.as_slice()?);
        Ok(Self { vectors: Vectors::Int8 { values, zero_points, scales }, sizes })
    }

    /// The first `len` positions of one of the consecutive sequences that have `heads` heads each.
    fn sequence(&self, index: usize, heads: usize, len: usize) -> Sequence<'a> {
        let [_, positions, _, dim] = self.sizes;
        let vectors = self.vectors.skip(index * positions * heads * dim, dim);
        let strides = Strides { position: heads * dim, head: dim, element: 1 };
        Sequence { vectors, len, heads, dim, strides }
    }
}

/// Checked arguments.
struct Problem<'a> {
    operands: [Operand<'a>; 3],
    /// Whether tensors are `[batch, heads, positions, dim]`, not `[batch, positions, heads, dim]`.
    heads_first: bool,
    /// How many of the keys count.
    key_len: usize,
    mask: Option<Mask<'a>>,
    causal_from: Option<usize>,
    scale: f32,
}

impl<'a> Problem<'a> {
    /// `mask_at` is the position of the mask, which dropout, `is_causal` and the scale follow.
    fn new<'c: 'a>(
        call: &Call<'c>,
        operands: [Operand<'a>; 3],
        start_at: usize,
        mask_at: usize,
    ) -> Result<Self> {
        let [queries, keys, values] = operands.map(|operand| operand.sizes);
        let ([batch, len, heads, dim], [_, cached, key_heads, _]) = (queries, keys);
        if keys != values
            || keys != [batch, cached, key_heads, dim]
            || !heads.is_multiple_of(key_heads)
        {
            refuse!(
                "queries {queries:?}, keys {keys:?} and values {values:?} do not fit together \
                 as [batch, positions, heads, dim]"
            );
        }
        let (dropout, causal) = (call.double(mask_at + 1)?, call.bool(mask_at + 2)?);
        if dropout != 0.0 {
            return Err(Error::unsupported(format!(
                "dropout is {dropout}, but only 0 is supported"
            )));
        }
        let scale =
            call.optional(mask_at + 3, Args::double)?.unwrap_or(1.0 / (dim as f64).sqrt()) as f32;
        let problem = Self {
            operands,
            heads_first: false,
            key_len: cached,
            mask: None,
            causal_from: None,
            scale,
        };
        let Some(mask) = call.optional_input(mask_at)? else {
            let positions = cache::positions(call.int(start_at)?, len, cached)?;
            let causal_from = causal.then_some(positions.start);
            return Ok(Self { key_len: positions.end, causal_from, ..problem });
        };
        ensure!(!causal, "a mask cannot be combined with is_causal");
        if !mask.shape().ends_with(&[len, cached]) || mask.numel() != len * cached {
            refuse!("the mask is {mask}, not [{len}, {cached}]");
        }
        let mask = Mask {
            values: call.dense(&mask)?,
            factor: 1.0,
            position_stride: cached,
            head_stride: 0,
        };
        Ok(Self { mask: Some(mask), ..problem })
    }

    /// The attention over one batch item or, where heads come first, over one head of one.
    fn attention(&self, index: usize) -> Attention<'a> {
        let [queries, keys, values] = &self.operands;
        let [_, len, heads, _] = queries.sizes;
        let key_heads = keys.sizes[2];
        let (heads, key_heads, key_index) = if self.heads_first {
            (1, 1, index / (heads / key_heads))
        } else {
            (heads, key_heads, index)
        };
        Attention {
            queries: queries.sequence(index, heads, len),
            keys: keys.sequence(key_index, key_heads, self.key_len),
            values: values.sequence(key_index, key_heads, self.key_len),
            scale: self.scale,
            masks: [self.mask, None],
            query_scale: 1.0,
            causal_from: self.causal_from,
            blind: 0.0,
        }
    }

    fn solve(&self, call: &Call<'_>) -> Result<()> {
        call.produce::<f32>(call.result(call.layout(0)?.shape())?, |output| {
            let [items, _, heads, _] = self.operands[0].sizes;
            let len = if self.heads_first { items * heads } else { items };
            let batch = Batch { len, item: &|index| self.attention(index) };
            // Every length of the cache then finds enough, so that decoding allocates nothing.
            let sizes = batch.sizes();
            let full = Sizes { keys: [self.operands[1].sizes[1], sizes.keys[1]], ..sizes };
            let scratch = call.take(full.scratch_len(call.threads))?;
            batch.run(call.isa, call.threads, output, scratch);
            Ok(())
        })
    }
}
