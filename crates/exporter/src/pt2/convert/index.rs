//! Operators that read at positions that a tensor gives.

use super::movement::broadcast_all;
use super::order::search;
use super::scatter::{Reduction, reduce_rows};
use super::shared::{one_on_dim, positions, require, with_rank};
use super::view::unbind;
use super::*;

pub(super) const OPERATORS: Table = &[
    (
        "embedding",
        One(|b, a| {
            let table = a.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]).x()?;
            b.embedding(table, a.tensor("indices")?)
        }),
    ),
    ("embedding_bag _embedding_bag _embedding_bag_forward_only", One(embedding_bag)),
    ("index _unsafe_index", One(|b, a| index(b, a.x()?, &a.optional_tensors("indices")))),
    (
        "index_select",
        One(|b, a| {
            one_on_dim(b, a.x()?, a.int("dim", 0), |x, dim| {
                b.index_select(x, dim, a.tensor("index")?)
            })
        }),
    ),
    ("gather", One(|b, a| gather(b, a.x()?, a.int("dim", 0), a.tensor("index")?))),
    ("take", One(|b, a| index(b, b.flatten(a.x()?, 0, -1)?, &[Some(a.tensor("index")?)]))),
    ("take_along_dim", One(take_along_dim)),
    ("nonzero argwhere", One(|b, a| nonzero(b, a.x()?))),
    ("nonzero_numpy where.default", Many(|b, a| coordinates(b, with_rank(b, a.x()?, 1)?))),
    (
        "nonzero_static",
        One(|b, a| {
            let (found, count) = (nonzero(b, a.x()?)?, a.size_or("size", 0));
            b.narrow(b.pad(found, 0, 0, &count, a.int("fill_value", -1))?, 0, 0, count)
        }),
    ),
    ("masked_select", One(masked_select)),
    (
        "one_hot",
        One(|b, a| {
            let x = a.ignore(&["num_classes"]).x()?;
            b.binary(Op::Eq, b.unsqueeze(x, -1)?, positions(b, a.result_size(b.rank(x)?)?, 0)?)
        }),
    ),
    ("repeat_interleave.Tensor", One(|b, a| repeated_positions(b, a, a.x()?))),
    ("repeat_interleave.self_Tensor", One(repeat_each)),
];

fn nonzero(b: &Builder, x: Value) -> Result<Value> {
    let found = b.call(Op::Nonzero, args![with_rank(b, x, 1)?])?;
    b.narrow(found, 1, 0, b.rank(x)?)
}

/// For each dimension of `mask`, the positions of the elements that are set.
fn coordinates(b: &Builder, mask: Value) -> Result<Vec<Value>> {
    unbind(b, nonzero(b, mask)?, 1)
}

pub(super) fn is_mask(b: &Builder, index: Value) -> bool {
    matches!(b.dtype(index), Ok(ScalarType::Bool | ScalarType::U8))
}

/// Indices as kernels take them: of `i64`, and with each mask as the coordinates that it picks.
pub(super) fn plain_indices(b: &Builder, indices: &[Option<Value>]) -> Result<Vec<Option<Value>>> {
    let mut plain = Vec::new();
    for &index in indices {
        match index {
            Some(mask) if is_mask(b, mask) => {
                plain.extend(coordinates(b, mask)?.into_iter().map(Some));
            }
            _ => plain.push(index.map(|index| b.cast(index, ScalarType::I64)).transpose()?),
        }
    }
    Ok(plain)
}

fn index(b: &Builder, x: Value, indices: &[Option<Value>]) -> Result<Value> {
    b.call(Op::Index, args![x, plain_indices(b, indices)?])
}

pub(super) fn gather(b: &Builder, x: Value, dim: i64, index: Value) -> Result<Value> {
    let (x, sizes) = (with_rank(b, x, 1)?, b.sizes(index)?);
    if Size::product(&sizes) == 0 {
        return b.full(sizes, 0, b.dtype(x)?);
    }
    let index = b.cast(with_rank(b, index, 1)?, ScalarType::I64)?;
    b.view(b.call(Op::Gather, args![x, b.dim(x, dim)?, index])?, sizes)
}

fn take_along_dim(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, index) = (a.x()?, a.tensor("indices")?);
    if !a.has("dim") {
        return b.index_select(b.flatten(x, 0, -1)?, 0, index);
    }
    // The two broadcast in every dimension but the one that is indexed.
    let dim = a.int("dim", 0);
    let widen = |own: Value, other: Value| {
        let (mut sizes, along) = (b.sizes(own)?, b.dim(own, dim)?);
        for (position, (size, other)) in sizes.iter_mut().zip(b.sizes(other)?).enumerate() {
            if position != along && *size == 1 {
                *size = other;
            }
        }
        b.expand(own, sizes)
    };
    let index = b.binary(Op::Remainder, index, b.size(x, dim)?.at_least(1))?;
    gather(b, widen(x, index)?, dim, widen(index, x)?)
}

fn masked_select(b: &Builder, a: &Arguments) -> Result<Value> {
    let both = broadcast_all(b, &[a.x()?, a.tensor("mask")?])?;
    b.index_select(b.flatten(both[0], 0, -1)?, 0, nonzero(b, b.flatten(both[1], 0, -1)?)?)
}

/// Each position of `counts`, as often as it says.
fn repeated_positions(b: &Builder, a: &Arguments, counts: Value) -> Result<Value> {
    let counts = b.cast(counts, ScalarType::I64)?;
    let total = match a.size("output_size") {
        Some(total) => total,
        None => {
            let dim =
                if a.has("dim") { b.dim(with_rank(b, a.x()?, 1)?, a.int("dim", 0))? } else { 0 };
            b.bound(b.call(Op::Item, args![b.sum(counts, &[0], false)?])?, a.result_range(dim)?)?
        }
    };
    search(b, b.along(Op::Cumsum, counts, 0)?, positions(b, total, 0)?.into(), true)
}

fn repeat_each(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = if a.has("dim") { with_rank(b, a.x()?, 1)? } else { b.flatten(a.x()?, 0, -1)? };
    let dim = a.int("dim", 0);
    let counts = b.expand(with_rank(b, a.tensor("repeats")?, 1)?, sizes![b.size(x, dim)?])?;
    b.index_select(x, dim, repeated_positions(b, a, counts)?)
}

fn embedding_bag(b: &Builder, a: &Arguments) -> Result<Value> {
    a.ignore(&["scale_grad_by_freq", "sparse"]);
    let (table, indices) = (a.x()?, a.tensor("indices")?);
    let offsets = b.cast(a.tensor("offsets")?, ScalarType::I64)?;
    require(b.rank(indices)? == 1, "the indices must be a vector")?;
    let mut rows = b.embedding(table, indices)?;
    if let Some(weights) = a.optional("per_sample_weights") {
        rows = b.mul(rows, b.unsqueeze(weights, 1)?)?;
    }
    // Rows that belong to no bag go to one more, which is then dropped.
    let count = b.size(offsets, 0)? - i64::from(a.flag("include_last_offset"));
    let mut bags =
        b.sub(search(b, offsets, positions(b, b.size(rows, 0)?, 0)?.into(), true)?, 1)?;
    // Only the public operator counts from the end. The others take -1 for none.
    let padding = a.size("padding_idx").filter(|row| *row != -1 || a.operator == "embedding_bag");
    if let Some(padding) = padding {
        let padding = padding.wrapped(&b.size(table, 0)?);
        bags = b.choose(b.binary(Op::Eq, indices, padding)?, &count, bags)?;
    }
    let reduction = match a.int("mode", 0) {
        0 => Reduction::Sum,
        1 => Reduction::Mean,
        _ => Reduction::Max,
    };
    let zeros = b.full(sizes![&count + 1, b.size(rows, 1)?], 0, b.dtype(rows)?)?;
    b.narrow(reduce_rows(b, zeros, 0, bags, rows, reduction, false)?, 0, 0, count)
}
