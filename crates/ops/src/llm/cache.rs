//! Writing keys or values into a cache of `[batch, positions, heads, dim]`, in place.

use std::ops::Range;

use unladen_backend_api::Result;
use unladen_tensor::{TensorMut, TensorView};

use super::four_sizes;
use crate::support::{Call, refuse};

/// `(value, cache, start_pos, out)`, where `out` is a dummy.
pub(super) fn update_cache(call: &Call<'_>) -> Result<()> {
    write_from(&call.tensor(0)?, &mut call.in_place(1)?, call.int(2)?)
}

/// `(value, cache, start_pos, indices, out)`, where the indices overrule `start_pos`.
pub(super) fn update_cache_with_indices(call: &Call<'_>) -> Result<()> {
    let (value, mut cache, indices) = (call.tensor(0)?, call.in_place(1)?, call.input(3)?);
    let Sizes { batch, len, cached, row_bytes } = Sizes::of(&value, &cache)?;
    indices.require_shape("the indices", &[batch, len])?;
    // All are checked first, so that a refused call leaves the cache as it was.
    let indices = call.indices(&indices)?;
    indices.iter().try_for_each(|&index| positions(index, 1, cached).map(drop))?;
    for (row, &index) in indices.iter().enumerate() {
        let target = row / len * cached + index as usize;
        cache.bytes_mut()[target * row_bytes..][..row_bytes]
            .copy_from_slice(&value.bytes()[row * row_bytes..][..row_bytes]);
    }
    Ok(())
}

/// Copies `value` to the positions from `start` on.
pub(super) fn write_from(
    value: &TensorView<'_>,
    cache: &mut TensorMut<'_>,
    start: i64,
) -> Result<()> {
    let Sizes { len, cached, row_bytes, .. } = Sizes::of(value, cache)?;
    let start = positions(start, len, cached)?.start;
    if value.numel() > 0 {
        let items = cache.bytes_mut().chunks_exact_mut(cached * row_bytes);
        for (cache, rows) in items.zip(value.bytes().chunks_exact(len * row_bytes)) {
            cache[start * row_bytes..][..rows.len()].copy_from_slice(rows);
        }
    }
    Ok(())
}

/// The `len` positions from `start` on, if a cache of `cached` positions has them.
pub(super) fn positions(start: i64, len: usize, cached: usize) -> Result<Range<usize>> {
    match usize::try_from(start) {
        Ok(start) if start.saturating_add(len) <= cached => Ok(start..start + len),
        _ => refuse!("{len} position(s) from {start} on overrun the cache, which holds {cached}"),
    }
}

struct Sizes {
    batch: usize,
    len: usize,
    cached: usize,
    row_bytes: usize,
}

impl Sizes {
    fn of(value: &TensorView<'_>, cache: &TensorMut<'_>) -> Result<Self> {
        let [batch, len, heads, dim] = four_sizes(value)?;
        let sizes @ [_, cached, ..] = four_sizes(&cache.view())?;
        if sizes != [batch, cached, heads, dim] || value.dtype() != cache.dtype() {
            refuse!("{value:?} does not fit the cache {cache:?}");
        }
        Ok(Self { batch, len, cached, row_bytes: heads * dim * value.dtype().size() })
    }
}
