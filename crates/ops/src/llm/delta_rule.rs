//! The gated delta rule: linear attention, whose whole memory is one matrix for each head.

use unladen_backend_api::Result;
use unladen_kernels::delta_rule::DeltaRule;

use crate::support::{Call, ensure};

/// `(queries, keys, values, decay, beta, state, out, state_out)`, with heads before positions.
pub(super) fn gated_delta_rule(call: &Call<'_>) -> Result<()> {
    let (queries, keys, values) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let (decay, beta, state) = (call.input(3)?, call.input(4)?, call.input(5)?);
    let [batch, query_heads, len, depth] = queries.sizes("the queries")?;
    let [_, heads, _, width] = values.sizes("the values")?;
    ensure!(query_heads.is_multiple_of(heads), "the heads of {queries} cannot share {values}");
    keys.require_shape("the keys", &[batch, heads, len, depth])?;
    values.require_shape("the values", &[batch, heads, len, width])?;
    beta.require_shape("beta", &[batch, heads, len])?;
    state.require_shape("the state", &[batch, heads, depth, width])?;
    let decay_shape = if decay.rank() == 3 { beta.shape() } else { keys.shape() };
    decay.require_shape("the decay", decay_shape)?;

    let out = call.out(6, &[batch, query_heads, len, width])?;
    let state_out = call.out(7, state.shape())?;
    if state.is_empty() || len == 0 {
        call.copy(&state, state_out)?;
        return call.copy(&call.number(0)?, out);
    }
    ensure!(query_heads > 0, "{queries} has no heads");
    let all = DeltaRule {
        queries: call.dense(&queries)?,
        keys: call.dense(&keys)?,
        values: call.dense(&values)?,
        decay: call.dense(&decay)?,
        beta: call.dense(&beta)?,
        depth,
        width,
    };
    let first: &[f32] = call.dense(&state)?;
    let isa = call.isa;
    call.produce_pair([out, state_out], |results: &mut [f32], states: &mut [f32]| {
        let widths = [query_heads / heads * len * width, depth * width];
        let cost = len * depth * width;
        call.for_each_row_pair((results, states), widths, cost, |head, results, state| {
            state.copy_from_slice(&first[head * state.len()..][..state.len()]);
            all.head(head, batch * heads).run(isa, state, results);
        });
        Ok(())
    })
}
