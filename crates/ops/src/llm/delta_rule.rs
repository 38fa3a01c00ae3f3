//! The gated delta rule: linear attention, whose whole memory is one matrix for each head.

use unladen_backend_api::Result;

use crate::support::{Call, add_scaled, ensure};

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
    let decay = if decay.rank() == 3 { decay.with_dim(3, depth, 0)? } else { decay };
    decay.require_shape("the decay", keys.shape())?;

    let out = call.out(6, &[batch, query_heads, len, width])?;
    let mut state_out = call.out(7, state.shape())?;
    call.copy(&state, state_out.reborrow())?;
    if state.is_empty() || len == 0 {
        return call.copy(&call.number(0)?, out);
    }
    ensure!(query_heads > 0, "{queries} has no heads");
    let [queries, keys, values, decay, beta, state] =
        [queries, keys, values, decay, beta, state].map(|view| call.dense::<f32>(&view));
    let inputs = [queries?, keys?, values?, decay?, beta?];
    let recurrence = Recurrence { inputs, len, depth, width, readers: query_heads / heads };
    let first = state?;
    call.produce_pair([out, state_out], |results: &mut [f32], states: &mut [f32]| {
        states.copy_from_slice(first);
        let widths = [recurrence.readers * len * width, depth * width];
        call.for_each_row_pair(
            (results, states),
            widths,
            len * depth * width,
            |head, results, state| {
                recurrence.run(head, state, results);
            },
        );
        Ok(())
    })
}

struct Recurrence<'a> {
    /// Queries, keys, values, decay and beta.
    inputs: [&'a [f32]; 5],
    len: usize,
    /// The rows and columns of a state.
    depth: usize,
    width: usize,
    /// The query heads that share a state.
    readers: usize,
}

impl Recurrence<'_> {
    fn run(&self, head: usize, state: &mut [f32], results: &mut [f32]) {
        let Self { inputs: [queries, keys, values, decay, beta], len, depth, width, readers } =
            *self;
        for step in 0..len {
            let token = head * len + step;
            let key = &keys[token * depth..][..depth];
            for (row, decay) in state.chunks_exact_mut(width).zip(&decay[token * depth..]) {
                row.iter_mut().for_each(|entry| *entry *= decay);
            }
            // This token's first result is not due yet, so its place can hold the correction.
            let correction = &mut results[step * width..][..width];
            recall(state, key, correction);
            for (entry, value) in correction.iter_mut().zip(&values[token * width..]) {
                *entry = (value - *entry) * beta[token];
            }
            for (row, &factor) in state.chunks_exact_mut(width).zip(key) {
                add_scaled(row, factor, correction);
            }
            for reader in 0..readers {
                let query = &queries[((head * readers + reader) * len + step) * depth..];
                recall(state, query, &mut results[(reader * len + step) * width..][..width]);
            }
        }
    }
}

/// Multiplies the row `key` by `state`.
fn recall(state: &[f32], key: &[f32], result: &mut [f32]) {
    result.fill(0.0);
    for (row, &factor) in state.chunks_exact(result.len()).zip(key) {
        add_scaled(result, factor, row);
    }
}
