//! Scaled dot-product attention, as two matrix products around a softmax.

use super::movement::{band, repeat};
use super::random::drop_elements;
use super::*;

pub(super) const OPERATORS: Table = &[(
    "scaled_dot_product_attention _scaled_dot_product_attention_math \
     _scaled_dot_product_flash_attention_for_cpu",
    Wide(attention),
)];

fn attention(b: &Builder, a: &Arguments) -> Result<Value> {
    let query = a.ignore(&["enable_gqa"]).x()?;
    let key = with_heads_of(b, a.tensor("key")?, query)?;
    let value = with_heads_of(b, a.tensor("value")?, query)?;
    let dtype = b.dtype(query)?;
    let depth = b.size(query, -1)?;
    let scale = match (a.arg("scale"), depth.fixed()) {
        (Arg::None, Some(depth)) => (depth as f64).sqrt().recip().into(),
        (Arg::None, None) => b.unary(Op::Rsqrt, b.operand(depth, dtype)?)?.into(),
        (given, _) => given,
    };
    // The queries are fewer numbers to scale than the scores.
    let query = b.operand(shared::scaled(b, query, scale, dtype)?, dtype)?;
    let mut scores = b.matmul(query, b.transpose(key, -1, -2)?)?;

    if a.flag("is_causal") {
        let allowed = band(b, b.size(scores, -2)?, b.size(scores, -1)?, Op::Le, 0.into())?;
        scores = b.add(scores, additive(b, allowed, dtype)?)?;
    }
    // A query that may attend to nothing gives zeros. Settling that on the mask, which layers share
    // and heads broadcast, keeps the path of the scores plain.
    let mut attends = None;
    if let Some(mask) = a.optional("attn_mask") {
        let mask = additive(b, mask, dtype)?;
        let any = b.reduce(Op::Any, b.binary(Op::Ne, mask, f64::NEG_INFINITY)?, &[-1], true)?;
        scores = b.add(scores, b.choose(any, mask, 0.0)?)?;
        attends = Some(b.cast(any, dtype)?);
    }
    let weights = b.along(Op::Softmax, scores, -1)?;
    let weights = drop_elements(b, weights, a.float("dropout_p", 0.0), usize::MAX)?[0];
    shared::affine(b, b.matmul(weights, value)?, attends, None)
}

/// Repeats each head of grouped keys or values for the query heads that share it.
fn with_heads_of(b: &Builder, x: Value, query: Value) -> Result<Value> {
    match (b.size(x, -3).map(|it| it.fixed()), b.size(query, -3).map(|it| it.fixed())) {
        (Ok(Some(own)), Ok(Some(heads))) if 1 < own && own < heads => {
            repeat(b, x, b.dim(x, -3)?, &(heads / own).into(), false)
        }
        _ => Ok(x),
    }
}

/// A mask as numbers to add to the scores.
fn additive(b: &Builder, mask: Value, dtype: ScalarType) -> Result<Value> {
    match b.dtype(mask)? {
        ScalarType::Bool => b.choose(mask, b.operand(0, dtype)?, f64::NEG_INFINITY),
        _ => b.cast(mask, dtype),
    }
}
