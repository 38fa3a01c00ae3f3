//! Operators whose results share storage with their input.

use std::cmp::Reverse;

use super::super::schema::SymInt;
use super::Sharing::{IfStridesAllow, IfUnchanged};
use super::shared::{fixed, pick, positions, require, window_count, window_positions, with_rank};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("alias detach lift lift_fresh positive real", View(|_, a| a.x())),
    ("conj _conj resolve_conj resolve_neg", View(|_, a| a.x())),
    ("contiguous", MaybeView(IfUnchanged, |_, a| a.x())),
    ("to type_as", MaybeView(IfUnchanged, |b, a| b.cast(a.ignore(&["other"]).x()?, a.dtype()?))),
    ("view _unsafe_view", View(|b, a| b.view(a.x()?, a.sizes("size")))),
    ("view.dtype", View(reinterpret)),
    ("view_as", View(|b, a| b.view(a.x()?, b.sizes(a.tensor("other")?)?))),
    ("reshape", MaybeView(IfStridesAllow, |b, a| b.view(a.x()?, a.sizes("shape")))),
    ("reshape_as", MaybeView(IfStridesAllow, |b, a| b.view(a.x()?, b.sizes(a.tensor("other")?)?))),
    ("_reshape_alias", View(|b, a| b.view(a.ignore(&["stride"]).x()?, a.sizes("size")))),
    ("flatten ravel", MaybeView(IfStridesAllow, flatten)),
    ("unflatten", View(unflatten)),
    ("squeeze", View(squeeze)),
    ("unsqueeze", View(|b, a| b.unsqueeze(a.x()?, a.int("dim", 0)))),
    ("atleast_1d.default", View(|b, a| with_rank(b, a.x()?, 1))),
    ("atleast_2d.default", View(|b, a| with_rank(b, a.x()?, 2))),
    ("atleast_3d.default", View(|b, a| with_three_dims(b, a.x()?))),
    ("permute", View(|b, a| b.permute(a.x()?, &a.ints("dims")))),
    ("transpose swapdims", View(|b, a| swap(b, a.x()?, a.int("dim0", 0), a.int("dim1", 0)))),
    ("swapaxes", View(|b, a| swap(b, a.x()?, a.int("axis0", 0), a.int("axis1", 0)))),
    ("mT mH adjoint", View(|b, a| swap(b, a.x()?, -2, -1))),
    ("t numpy_T matrix_H", View(reverse_dims)),
    ("movedim moveaxis", View(move_dims)),
    ("expand broadcast_to", View(|b, a| b.expand(a.x()?, a.sizes("size")))),
    ("expand_as", View(|b, a| b.expand(a.x()?, b.sizes(a.tensor("other")?)?))),
    ("slice", View(slice)),
    ("narrow", View(narrow)),
    ("select", View(select)),
    ("diagonal", View(|b, a| named_diagonal(b, a, [0, 1]))),
    ("linalg_diagonal", View(|b, a| named_diagonal(b, a, [-2, -1]))),
    ("unfold", View(unfold)),
    ("as_strided", View(as_strided)),
    (
        "unbind",
        Views(|b, a| {
            let (x, dim) = (a.x()?, a.int("dim", 0));
            require(b.size(x, dim)? == a.result_count as i64, "the results do not fit the input")?;
            unbind(b, x, dim)
        }),
    ),
    ("split unsafe_split split_with_sizes unsafe_split_with_sizes", Views(split)),
    ("chunk unsafe_chunk", Views(chunk)),
    ("tensor_split", Views(|b, a| sections(b, a, a.int("dim", 0)))),
    ("hsplit", Views(|b, a| sections(b, a, (b.rank(a.x()?)? > 1).into()))),
    ("vsplit", Views(|b, a| sections(b, a, 0))),
    ("dsplit", Views(|b, a| sections(b, a, 2))),
    ("slice_scatter", One(|b, a| with_view_replaced(b, a, slice))),
    ("select_scatter", One(|b, a| with_view_replaced(b, a, select))),
    ("diagonal_scatter", One(|b, a| with_view_replaced(b, a, |b, a| named_diagonal(b, a, [0, 1])))),
    ("as_strided_scatter", One(|b, a| with_view_replaced(b, a, as_strided))),
];

/// The input, with `src` in place of the elements that `view` picks.
fn with_view_replaced(b: &Builder, a: &Arguments, view: Run<Value>) -> Result<Value> {
    let (x, part) = (a.x()?, view(b, a)?);
    super::super::alias::replace_view(b, x, part, a.tensor("src")?)
}

fn reinterpret(b: &Builder, a: &Arguments) -> Result<Value> {
    require(b.dtype(a.x()?)? == a.dtype()?, "no stock kernel reads bits as another type")?;
    a.x()
}

fn flatten(b: &Builder, a: &Arguments) -> Result<Value> {
    b.flatten(a.x()?, a.int("start_dim", 0), a.int("end_dim", -1))
}

fn unflatten(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, dim) = (a.x()?, a.int("dim", 0));
    let whole = crate::graph::TensorType::new(b.dtype(x)?, [b.size(x, dim)?]);
    b.unflatten(x, dim, whole.resolve_view(&a.sizes("sizes")))
}

fn squeeze(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = with_rank(b, a.x()?, 1)?;
    let dims: Vec<usize> = a.ints("dim").iter().map(|&dim| b.dim(x, dim)).collect::<Result<_>>()?;
    let mut kept = Vec::new();
    for (dim, size) in b.sizes(a.x()?)?.into_iter().enumerate() {
        let is_candidate = !a.has("dim") || dims.contains(&dim);
        if is_candidate && size == 1 {
            continue;
        }
        if is_candidate && (size.lower()..=size.upper()).contains(&1) {
            // PyTorch would drop this dimension in such a call, but a program's ranks are fixed.
            let distance = (&size - 1).at_least(-&size + 1);
            let text = format!("dimension {dim} of a tensor that is squeezed is not 1");
            b.assert(b.call(Op::ScalarGe, args![distance, 1])?.into(), &text)?;
        }
        kept.push(size);
    }
    b.view(a.x()?, kept)
}

pub(super) fn with_three_dims(b: &Builder, x: Value) -> Result<Value> {
    if b.rank(x)? < 3 { b.unsqueeze(with_rank(b, x, 2)?, -1) } else { Ok(x) }
}

fn swap(b: &Builder, x: Value, first: i64, second: i64) -> Result<Value> {
    if b.rank(x)? == 0 { Ok(x) } else { b.transpose(x, first, second) }
}

fn reverse_dims(b: &Builder, a: &Arguments) -> Result<Value> {
    b.permute(a.x()?, &(0..b.rank(a.x()?)?).rev().collect::<Vec<_>>())
}

fn move_dims(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, sources, places) = (a.x()?, a.ints("source"), a.ints("destination"));
    if b.rank(x)? == 0 {
        return Ok(x);
    }
    let mut order = vec![None; b.rank(x)?];
    for (&source, &place) in sources.iter().zip(&places) {
        order[b.dim(x, place)?] = Some(b.dim(x, source)?);
    }
    let mut rest = (0..order.len()).filter(|dim| !order.contains(&Some(*dim)));
    b.permute(x, &order.iter().filter_map(|dim| dim.or_else(|| rest.next())).collect::<Vec<_>>())
}

fn slice(b: &Builder, a: &Arguments) -> Result<Value> {
    let (start, end) = (a.size_or("start", 0), a.size_or("end", i64::MAX));
    b.slice(a.x()?, a.int("dim", 0), start, end, a.int("step", 1))
}

fn narrow(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, dim, length) = (a.x()?, a.int("dim", 0), a.size_or("length", 0));
    match a.optional("start") {
        Some(start) => b.index_select(x, dim, b.add(positions(b, length, 0)?, start)?),
        None => b.narrow(x, dim, a.size_or("start", 0), length),
    }
}

fn select(b: &Builder, a: &Arguments) -> Result<Value> {
    b.select(a.x()?, a.int("dim", 0), a.size_or("index", 0))
}

fn named_diagonal(b: &Builder, a: &Arguments, [first, second]: [i64; 2]) -> Result<Value> {
    diagonal(b, a.x()?, a.int("offset", 0), a.int("dim1", first), a.int("dim2", second))
}

/// A diagonal of two dimensions, as the last dimension of the result.
pub(super) fn diagonal(b: &Builder, x: Value, offset: i64, down: i64, right: i64) -> Result<Value> {
    let pair = [b.dim(x, down)?, b.dim(x, right)?];
    let order: Vec<usize> = (0..b.rank(x)?).filter(|dim| !pair.contains(dim)).chain(pair).collect();
    let (rows, columns) = (b.size(x, down)?, b.size(x, right)?);
    let (row, column) = ((-offset).max(0), offset.max(0));
    let length = (rows - row).at_most(&columns - column).at_least(0);
    let index = b.add(b.mul(positions(b, length, 0)?, &columns + 1)?, columns * row + column)?;
    b.index_select(b.flatten(b.permute(x, &order)?, -2, -1)?, -1, index)
}

fn unfold(b: &Builder, a: &Arguments) -> Result<Value> {
    let (size, step) = (a.size_or("size", 1), a.int("step", 1));
    let x = with_rank(b, a.x()?, 1)?;
    let dim = b.dim(x, a.int("dimension", 0))?;
    if b.rank(a.x()?)? == 0 {
        return b.narrow(x, 0, 0, size);
    }
    let count = window_count(&b.size(x, dim)?, &size, 1, step);
    b.move_dim(pick(b, x, dim, window_positions(b, (&count, step), (&size, 1))?)?, dim + 1, -1)
}

/// Strides count in PyTorch's storage, whose order the recorded strides of the input give.
fn as_strided(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, sizes, strides) = (a.x()?, a.sizes("size"), a.sizes("stride"));
    let meta = a.input()?;
    let recorded = SymInt::examples(&meta.sizes).zip(SymInt::examples(&meta.strides));
    let (shape, own) = recorded.ok_or_else(|| invalid("the input's strides depend on data"))?;
    require(own.len() == shape.len() && sizes.len() == strides.len(), "a stride is missing")?;
    let mut order: Vec<usize> = (0..own.len()).collect();
    order.sort_by_key(|&dim| Reverse(own[dim]));
    let mut dense = 1_usize;
    for &dim in order.iter().rev().filter(|&&dim| shape[dim] > 1) {
        require(own[dim] == dense, "the input skips or repeats elements of its storage")?;
        dense = dense.saturating_mul(shape[dim]);
    }
    let storage = b.flatten(b.permute(x, &order)?, 0, -1)?;
    let own_offset = meta.storage_offset.example().unwrap_or(0);
    let first = a.size_or("storage_offset", own_offset) - own_offset;
    let (mut index, mut last) = (b.full(Vec::new(), &first, ScalarType::I64)?, first.clone());
    for (size, stride) in sizes.iter().zip(&strides) {
        index = b.add(b.unsqueeze(index, -1)?, b.mul(positions(b, size, 0)?, stride)?)?;
        last = last + (size - 1) * stride;
    }
    let is_inside = first.upper() >= 0 && !b.size(storage, 0)?.is_at_most(&last);
    require(is_inside || Size::product(&sizes) == 0, "it reaches outside its input")?;
    pick(b, storage, 0, index)
}

pub(super) fn unbind(b: &Builder, x: Value, dim: i64) -> Result<Vec<Value>> {
    let count = fixed(&b.size(x, dim)?, "the number of results")?;
    (0..count).map(|index| b.select(x, dim, index)).collect()
}

/// Consecutive parts of `dim`, of the given lengths.
pub(super) fn parts(
    b: &Builder,
    x: Value,
    dim: i64,
    lengths: impl IntoIterator<Item = Size>,
) -> Result<Vec<Value>> {
    let mut end = Size::from(0);
    let next = |length: Size| {
        end = &end + &length;
        b.narrow(x, dim, &end - &length, length)
    };
    lengths.into_iter().map(next).collect()
}

/// Parts of `length`, and a last one of what remains.
fn equal_parts(b: &Builder, a: &Arguments, length: &Size) -> Result<Vec<Value>> {
    let (x, dim) = (a.x()?, a.int("dim", 0));
    let full = a.result_count.saturating_sub(1);
    let rest = b.size(x, dim)? - length * full;
    parts(b, x, dim, std::iter::repeat_n(length.clone(), full).chain([rest]))
}

fn split(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    match a.size("split_size") {
        Some(length) => equal_parts(b, a, &length),
        None => {
            let lengths = [a.sizes("split_size"), a.sizes("split_sizes")].concat();
            parts(b, a.x()?, a.int("dim", 0), lengths)
        }
    }
}

fn chunk(b: &Builder, a: &Arguments) -> Result<Vec<Value>> {
    equal_parts(b, a, &b.size(a.x()?, a.int("dim", 0))?.ceil_div(a.int("chunks", 1)))
}

/// NumPy's split: into a number of nearly equal sections, or at given positions.
fn sections(b: &Builder, a: &Arguments, dim: i64) -> Result<Vec<Value>> {
    let x = a.x()?;
    let length = b.size(x, dim)?;
    if let Some(count) = a.size("sections") {
        let lengths = (0..a.result_count).map(|index| (&length - index).ceil_div(&count));
        return parts(b, x, dim, lengths);
    }
    let edges = [sizes![0], a.sizes("indices"), sizes![length]].concat();
    edges.windows(2).map(|range| b.slice(x, dim, &range[0], &range[1], 1)).collect()
}
