//! The `llama::*` operators.

mod attention;
mod cache;
mod delta_rule;
mod hadamard;

use unladen_backend_api::{Parameters, Result};
use unladen_tensor::TensorView;

use crate::support::refuse;
use crate::table::Row;

/// A value, a cache that is updated, and the start position.
const CACHE_UPDATE: Parameters = Parameters::new().read(1).update(1).read(1);

/// Queries, keys and values, the two caches, six options and the output.
const FUSED: Parameters = Parameters::new().read(3).update(2).read(6).write(1);

const DELTA_RULE: Parameters = Parameters::new().read(6).write(2);

pub(crate) const OPERATORS: &[Row] = &[
    Row::new("llama::channelwise_gated_delta_rule.out", DELTA_RULE, delta_rule::gated_delta_rule),
    Row::new("llama::gated_delta_rule.out", DELTA_RULE, delta_rule::gated_delta_rule),
    Row::out("llama::custom_quantized_sdpa.out", 15, attention::custom_quantized_sdpa),
    Row::out("llama::custom_sdpa.out", 8, attention::custom_sdpa),
    Row::out("llama::fast_hadamard_transform.out", 1, hadamard::fast_hadamard_transform),
    Row::new("llama::sdpa_with_kv_cache.out", FUSED, attention::sdpa_with_kv_cache),
    Row::new("llama::update_cache.out", CACHE_UPDATE.write(1), cache::update_cache),
    Row::new(
        "llama::update_cache_with_indices.out",
        CACHE_UPDATE.read(1).write(1),
        cache::update_cache_with_indices,
    ),
];

/// The sizes of queries, keys, values or a cache.
fn four_sizes(tensor: &TensorView<'_>) -> Result<[usize; 4]> {
    match **tensor.shape() {
        [batch, len, heads, dim] if tensor.layout().is_row_major() => Ok([batch, len, heads, dim]),
        _ => refuse!("expected a row-major tensor of rank 4, found {tensor:?}"),
    }
}
