//! Operators that copy, join and rearrange elements.

use super::shared::{one_on_dim, positions, require, with_rank};
use super::view::{diagonal, with_three_dims};
use super::*;
use crate::graph::broadcast;

pub(super) const OPERATORS: Table = &[
    ("clone _to_copy conj_physical prims.convert_element_type.default", One(|_, a| a.x())),
    ("copy", One(|b, a| b.expand(b.operand(a.arg("src"), a.dtype()?)?, b.sizes(a.x()?)?))),
    ("resize resize_", One(|b, a| resize(b, a.x()?, a.sizes("size")))),
    ("cat concat concatenate", One(|b, a| b.cat(&a.tensors("tensors"), a.int("dim", 0)))),
    ("stack", One(|b, a| b.stack(&a.tensors("tensors"), a.int("dim", 0)))),
    ("hstack", One(side_by_side)),
    ("vstack row_stack", One(|b, a| b.cat(&each(a, |x| with_rank(b, x, 2))?, 0))),
    ("dstack", One(|b, a| b.cat(&each(a, |x| with_three_dims(b, x))?, 2))),
    ("column_stack", One(columns)),
    ("atleast_1d.Sequence", Many(|b, a| each(a, |x| with_rank(b, x, 1)))),
    ("atleast_2d.Sequence", Many(|b, a| each(a, |x| with_rank(b, x, 2)))),
    ("atleast_3d.Sequence", Many(|b, a| each(a, |x| with_three_dims(b, x)))),
    ("broadcast_tensors", Many(|b, a| broadcast_all(b, &a.tensors("tensors")))),
    ("meshgrid", Many(|b, a| grid(b, &a.tensors("tensors"), a.text("indexing", "ij") == "xy"))),
    ("cartesian_prod", One(cartesian_product)),
    ("repeat", One(|b, a| tile(b, a.x()?, a.sizes("repeats")))),
    ("tile", One(|b, a| tile(b, a.x()?, a.sizes("dims")))),
    ("repeat_interleave.self_int", One(repeat_each)),
    ("flip", One(|b, a| flip(b, a.x()?, &a.ints("dims")))),
    ("fliplr", One(|b, a| flip(b, a.x()?, &[1]))),
    ("flipud", One(|b, a| flip(b, a.x()?, &[0]))),
    ("rot90", One(rotate)),
    ("roll", One(roll)),
    ("tril", One(|b, a| triangle(b, a, Op::Le))),
    ("triu", One(|b, a| triangle(b, a, Op::Ge))),
    ("diag", One(diag)),
    (
        "diag_embed",
        One(|b, a| {
            embed_diagonal(b, a.x()?, a.int("offset", 0), a.int("dim1", -2), a.int("dim2", -1))
        }),
    ),
    (
        "diagflat",
        One(|b, a| embed_diagonal(b, b.flatten(a.x()?, 0, -1)?, a.int("offset", 0), 0, 1)),
    ),
    ("block_diag", One(block_diagonal)),
    ("pixel_shuffle", One(pixel_shuffle)),
    ("pixel_unshuffle", One(pixel_unshuffle)),
    ("channel_shuffle native_channel_shuffle", One(channel_shuffle)),
];

fn each(a: &Arguments, change: impl Fn(Value) -> Result<Value>) -> Result<Vec<Value>> {
    a.tensors("tensors").into_iter().map(change).collect()
}

/// The leading elements in another shape. PyTorch leaves any further ones undefined.
fn resize(b: &Builder, x: Value, sizes: Vec<Size>) -> Result<Value> {
    let (flat, count) = (b.flatten(x, 0, -1)?, Size::product(&sizes));
    let missing = (&count - b.size(flat, 0)?).at_least(0);
    b.view(b.narrow(b.pad(flat, 0, 0, missing, 0)?, 0, 0, count)?, sizes)
}

fn side_by_side(b: &Builder, a: &Arguments) -> Result<Value> {
    let parts = each(a, |x| with_rank(b, x, 1))?;
    b.cat(&parts, i64::from(parts.iter().any(|&part| b.rank(part).is_ok_and(|rank| rank > 1))))
}

fn columns(b: &Builder, a: &Arguments) -> Result<Value> {
    let column = |x| if b.rank(x)? < 2 { b.unsqueeze(with_rank(b, x, 1)?, 1) } else { Ok(x) };
    b.cat(&each(a, column)?, 1)
}

pub(super) fn broadcast_all(b: &Builder, tensors: &[Value]) -> Result<Vec<Value>> {
    let mut sizes = Vec::new();
    for &x in tensors {
        sizes = broadcast(&sizes, &b.sizes(x)?).ok_or_else(|| invalid("sizes do not broadcast"))?;
    }
    tensors.iter().map(|&x| b.expand(x, sizes.clone())).collect()
}

/// Each vector along a dimension of its own, and broadcast along those of the others.
pub(super) fn grid(b: &Builder, vectors: &[Value], swap_first_two: bool) -> Result<Vec<Value>> {
    let place = |(index, &vector): (usize, &Value)| {
        let swaps = swap_first_two && index < 2 && vectors.len() > 1;
        let mut sizes = vec![Size::from(1); vectors.len()];
        sizes[if swaps { 1 - index } else { index }] = b.tensor(vector)?.numel();
        b.view(vector, sizes)
    };
    broadcast_all(b, &vectors.iter().enumerate().map(place).collect::<Result<Vec<_>>>()?)
}

fn cartesian_product(b: &Builder, a: &Arguments) -> Result<Value> {
    match grid(b, &a.tensors("tensors"), false)?[..] {
        [only] => Ok(only),
        ref all => b.flatten(b.stack(all, -1)?, 0, -2),
    }
}

/// Repeats `dim` whole if `outer`, and otherwise each of its positions.
pub(super) fn repeat(
    b: &Builder,
    x: Value,
    dim: usize,
    count: &Size,
    outer: bool,
) -> Result<Value> {
    if *count == 1 {
        return Ok(x);
    }
    let added = dim + usize::from(!outer);
    let mut sizes = b.sizes(x)?;
    require(dim < sizes.len(), "the input has too few dimensions")?;
    sizes.insert(added, count.clone());
    b.flatten(b.expand(b.unsqueeze(x, added)?, sizes)?, dim, dim + 1)
}

fn tile(b: &Builder, x: Value, counts: Vec<Size>) -> Result<Value> {
    let x = with_rank(b, x, counts.len())?;
    let mut dims = (0..b.rank(x)?).rev().zip(counts.iter().rev());
    dims.try_fold(x, |x, (dim, count)| repeat(b, x, dim, count, true))
}

fn repeat_each(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = if a.has("dim") { with_rank(b, a.x()?, 1)? } else { b.flatten(a.x()?, 0, -1)? };
    a.ignore(&["output_size"]);
    repeat(b, x, b.dim(x, a.int("dim", 0))?, &a.size_or("repeats", 1), false)
}

pub(super) fn flip(b: &Builder, x: Value, dims: &[i64]) -> Result<Value> {
    if dims.is_empty() || b.rank(x)? == 0 {
        return Ok(x);
    }
    let dims: Result<Vec<Size>> = dims.iter().map(|&dim| Ok(b.dim(x, dim)?.into())).collect();
    b.call(Op::Flip, args![x, dims?])
}

fn rotate(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, dims) = (a.x()?, a.ints("dims"));
    let [first, second] = dims.try_into().unwrap_or([0, 1]);
    match a.int("k", 1).rem_euclid(4) {
        0 => Ok(x),
        1 => b.transpose(flip(b, x, &[second])?, first, second),
        2 => flip(b, x, &[first, second]),
        _ => b.transpose(flip(b, x, &[first])?, first, second),
    }
}

pub(super) fn roll_dim(b: &Builder, x: Value, shift: &Size, dim: i64) -> Result<Value> {
    one_on_dim(b, x, dim, |x, dim| {
        let length = b.size(x, dim)?;
        let moved = shift.modulo(length.at_least(1));
        let kept = length - &moved;
        b.cat(&[b.narrow(x, dim, &kept, moved)?, b.narrow(x, dim, 0, kept)?], dim)
    })
}

fn roll(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, shifts, dims) = (a.x()?, a.sizes("shifts"), a.ints("dims"));
    if let ([shift], []) = (&shifts[..], &dims[..]) {
        return b.view(roll_dim(b, b.flatten(x, 0, -1)?, shift, 0)?, b.sizes(x)?);
    }
    shifts.iter().zip(dims).try_fold(x, |x, (shift, dim)| roll_dim(b, x, shift, dim))
}

/// The matrix of whether `column - row` compares to `offset` as `op` asks.
pub(super) fn band(b: &Builder, rows: Size, columns: Size, op: Op, offset: Size) -> Result<Value> {
    b.binary(op, positions(b, columns, 0)?, b.add(positions(b, rows, 1)?, offset)?)
}

fn triangle(b: &Builder, a: &Arguments, op: Op) -> Result<Value> {
    let x = a.x()?;
    let kept = band(b, b.size(x, -2)?, b.size(x, -1)?, op, a.size_or("diagonal", 0))?;
    b.choose(kept, x, b.operand(0, b.dtype(x)?)?)
}

fn diag(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, offset) = (a.x()?, a.int("diagonal", 0));
    if b.rank(x)? == 1 { embed_diagonal(b, x, offset, 0, 1) } else { diagonal(b, x, offset, 0, 1) }
}

fn embed_diagonal(b: &Builder, x: Value, offset: i64, down: i64, right: i64) -> Result<Value> {
    let (mut sizes, side) = (b.sizes(x)?, b.size(x, -1)? + offset.abs());
    let rank = sizes.len() + 1;
    let pair = [crate::graph::resolve_dim(down, rank)?, crate::graph::resolve_dim(right, rank)?];
    require(pair[0] != pair[1], "the two dimensions must differ")?;
    sizes.pop();
    sizes.insert(pair[0].min(pair[1]), side.clone());
    sizes.insert(pair[0].max(pair[1]), side);
    let zeros = b.full(sizes, 0, b.dtype(x)?)?;
    super::super::alias::replace_view(b, zeros, diagonal(b, zeros, offset, down, right)?, x)
}

fn block_diagonal(b: &Builder, a: &Arguments) -> Result<Value> {
    let empty = b.full(sizes![0, 0], 0, a.dtype()?)?;
    each(a, |x| with_rank(b, x, 2))?.into_iter().try_fold(empty, |whole, block| {
        let above = b.pad(whole, 1, 0, b.size(block, 1)?, 0)?;
        b.cat(&[above, b.pad(block, 1, b.size(whole, 1)?, 0, 0)?], 0)
    })
}

/// Views the last three dimensions as `parts`, reorders those, and views them as `merged`.
fn regroup(
    b: &Builder,
    x: Value,
    parts: Vec<Size>,
    order: [usize; 5],
    merged: Vec<Size>,
) -> Result<Value> {
    let batch = b.dim(x, -3)?;
    let leading = &b.sizes(x)?[..batch];
    let order: Vec<usize> = (0..batch).chain(order.map(|dim| batch + dim)).collect();
    b.view(b.permute(b.view(x, [leading, &parts].concat())?, &order)?, [leading, &merged].concat())
}

fn pixel_shuffle(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, n) = (a.x()?, a.int("upscale_factor", 1));
    let (c, h, w) = (b.size(x, -3)?.floor_div(n * n), b.size(x, -2)?, b.size(x, -1)?);
    regroup(b, x, sizes![&c, n, n, &h, &w], [0, 3, 1, 4, 2], sizes![c, h * n, w * n])
}

fn pixel_unshuffle(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, n) = (a.x()?, a.int("downscale_factor", 1));
    let (c, h, w) = (b.size(x, -3)?, b.size(x, -2)?.floor_div(n), b.size(x, -1)?.floor_div(n));
    regroup(b, x, sizes![&c, &h, n, &w, n], [0, 2, 4, 1, 3], sizes![c * n * n, h, w])
}

fn channel_shuffle(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, groups) = (a.x()?, a.int("groups", 1));
    let grouped = b.unflatten(x, 1, sizes![groups, b.size(x, 1)?.floor_div(groups)])?;
    b.flatten(b.transpose(grouped, 1, 2)?, 1, 2)
}
