//! Matrix products and distances.

use super::movement::band;
use super::reduce::vector_norm;
use super::shared::{require, scaled, square, with_rank};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("linear", One(|b, a| linear(b, a.x()?, a.tensor("weight")?, a.optional("bias")))),
    ("matmul linalg_matmul vdot", One(|b, a| b.matmul(a.x()?, a.tensor("other")?))),
    ("mm bmm", One(|b, a| b.matmul(a.x()?, a.tensor("mat2")?))),
    ("mv", One(|b, a| b.matmul(a.x()?, a.tensor("vec")?))),
    ("dot", One(|b, a| b.matmul(a.x()?, a.tensor("tensor")?))),
    ("addmm", One(add_matrix_product)),
    ("addmv", One(|b, a| add_to(b, a, b.matmul(a.tensor("mat")?, a.tensor("vec")?)?))),
    ("baddbmm", One(|b, a| add_to(b, a, batch_product(b, a)?))),
    ("addbmm", Wide(|b, a| add_to(b, a, b.sum(batch_product(b, a)?, &[0], false)?))),
    ("addr", One(|b, a| add_to(b, a, outer(b, a.tensor("vec1")?, a.tensor("vec2")?)?))),
    ("outer ger", One(|b, a| outer(b, a.x()?, a.tensor("vec2")?))),
    ("inner", One(inner)),
    ("linalg_vecdot", Wide(|b, a| b.sum(b.mul(a.x()?, a.arg("y"))?, &[a.int("dim", -1)], false))),
    ("linalg_multi_dot", One(|b, a| chain(b, a.tensors("tensors")))),
    ("_grouped_mm transformers.grouped_mm_fallback.default", One(by_groups)),
    ("bilinear", One(bilinear)),
    ("_trilinear", Wide(trilinear)),
    ("kron", One(kronecker)),
    ("cross linalg_cross", Wide(cross)),
    ("cosine_similarity", Wide(cosine_similarity)),
    (
        "pairwise_distance",
        Wide(|b, a| {
            distance(
                b,
                a.x()?,
                a.tensor("x2")?,
                a.float("p", 2.0),
                a.float("eps", 1e-6),
                a.flag("keepdim"),
            )
        }),
    ),
    (
        "dist",
        Wide(|b, a| vector_norm(b, b.sub(a.x()?, a.arg("other"))?, a.float("p", 2.0), &[], false)),
    ),
    (
        "cdist _cdist_forward _euclidean_dist",
        Wide(|b, a| {
            all_distances(b, a.ignore(&["compute_mode"]).x()?, a.tensor("x2")?, a.float("p", 2.0))
        }),
    ),
    ("pdist _pdist_forward", Wide(distances_within)),
];

pub(super) fn linear(b: &Builder, x: Value, weight: Value, bias: Option<Value>) -> Result<Value> {
    let product = match b.sizes(weight)?.as_slice() {
        [outputs, _] if bias.is_none_or(|it| b.sizes(it).is_ok_and(|n| n == sizes![outputs])) => {
            return b.linear(x, weight, bias);
        }
        [_, _] => b.linear(x, weight, None)?,
        _ => b.matmul(x, weight)?,
    };
    bias.map_or(Ok(product), |bias| b.add(product, bias))
}

fn add_matrix_product(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, y) = (a.tensor("mat1")?, a.tensor("mat2")?);
    if a.float("alpha", 1.0) == 1.0 && a.float("beta", 1.0) == 1.0 {
        return b.call(Op::Addmm, args![a.x()?, x, y]);
    }
    add_to(b, a, b.matmul(x, y)?)
}

fn batch_product(b: &Builder, a: &Arguments) -> Result<Value> {
    b.matmul(a.tensor("batch1")?, a.tensor("batch2")?)
}

/// `beta · self + alpha · product`, where a `beta` of 0 also hides what is not a number.
fn add_to(b: &Builder, a: &Arguments, product: Value) -> Result<Value> {
    let (x, beta, dtype) = (a.x()?, a.arg_or("beta", 1), b.dtype(product)?);
    let product = scaled(b, product, a.arg_or("alpha", 1), dtype)?;
    if beta.as_float() == Some(0.0) {
        return b.operand(product, dtype);
    }
    b.add(product, scaled(b, x, beta, dtype)?)
}

fn outer(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.mul(b.unsqueeze(x, 1)?, y)
}

fn inner(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, y) = (a.x()?, a.tensor("other")?);
    if b.rank(x)? == 0 || b.rank(y)? == 0 {
        return b.mul(x, y);
    }
    einsum::contract(b, x, y, &[-1], &[-1])
}

fn chain(b: &Builder, matrices: Vec<Value>) -> Result<Value> {
    let (first, rest) = matrices.split_first().ok_or_else(|| invalid("the list is empty"))?;
    rest.iter().try_fold(*first, |product, &next| b.matmul(product, next))
}

/// The product of a mixture of experts: each run of rows, up to its offset, has its own matrix.
fn by_groups(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = a.x()?;
    let weights = a.optional("weight").map_or_else(|| a.tensor("mat2"), Ok)?;
    let Some(ends) = a.optional("offs") else { return b.matmul(x, weights) };
    let ([rows, _], [_, _, columns]) = (shared::sizes_of(b, x)?, shared::sizes_of(b, weights)?);
    let mut y = b.full(sizes![&rows, columns], 0, b.dtype(x)?)?;
    let mut start = b.operand(0, ScalarType::I64)?;
    let groups = shared::unrolled(b.size(weights, 0)?.upper(), "the number of groups")?;
    shared::require(b.sizes(ends)? == [groups], "it needs one offset for each group")?;
    let ends = view::unbind(b, b.cast(ends, ScalarType::I64)?, 0)?;
    for (weight, end) in view::unbind(b, b.transpose(weights, 1, 2)?, 0)?.into_iter().zip(ends) {
        let count = b.bound(b.call(Op::Item, args![b.sub(end, start)?])?, 0..=rows.upper())?;
        let own = b.add(shared::positions(b, count, 0)?, start)?;
        let product = b.linear(b.index_select(x, 0, own)?, weight, None)?;
        y = b.call(Op::IndexPut, args![y, shared::index_at(0, own), product])?;
        start = end;
    }
    Ok(y)
}

fn bilinear(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, y, weight) = (a.x()?, a.tensor("input2")?, a.tensor("weight")?);
    let [outputs, inputs, _] = shared::sizes_of(b, weight)?;
    let half =
        b.unflatten(b.linear(y, b.flatten(weight, 0, 1)?, None)?, -1, sizes![outputs, inputs])?;
    let product = b.sum(b.mul(half, b.unsqueeze(x, -2)?)?, &[-1], false)?;
    shared::affine(b, product, None, a.optional("bias"))
}

/// What `run_decompositions()` leaves of `bilinear`.
fn trilinear(b: &Builder, a: &Arguments) -> Result<Value> {
    let factor = |n: u8| {
        let dims = a.ints(&format!("expand{n}"));
        dims.into_iter().try_fold(a.tensor(&format!("i{n}"))?, |x, dim| b.unsqueeze(x, dim))
    };
    let product = b.mul(b.mul(factor(1)?, factor(2)?)?, factor(3)?)?;
    b.sum(product, &a.ignore(&["unroll_dim"]).ints("sumdim"), false)
}

fn kronecker(b: &Builder, a: &Arguments) -> Result<Value> {
    let rank = b.rank(a.x()?)?.max(b.rank(a.tensor("other")?)?);
    let (x, y) = (with_rank(b, a.x()?, rank)?, with_rank(b, a.tensor("other")?, rank)?);
    let (outer, inner) = (b.sizes(x)?, b.sizes(y)?);
    let x = b.view(x, outer.iter().flat_map(|size| sizes![size, 1]).collect())?;
    let y = b.view(y, inner.iter().flat_map(|size| sizes![1, size]).collect())?;
    b.view(b.mul(x, y)?, outer.iter().zip(&inner).map(|(a, b)| a * b).collect())
}

fn cross(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, y) = (a.x()?, a.tensor("other")?);
    // `cross` defaults to the first dimension of size 3, and `linalg_cross` to the last.
    let first = b.sizes(x)?.iter().position(|size| *size == 3).filter(|_| a.operator == "cross");
    let dim = a.int("dim", first.map_or(-1, |dim| dim as i64));
    let turned = |x, by: i64| b.cat(&[b.slice(x, dim, by, 3, 1)?, b.slice(x, dim, 0, by, 1)?], dim);
    b.sub(b.mul(turned(x, 1)?, turned(y, 2)?)?, b.mul(turned(x, 2)?, turned(y, 1)?)?)
}

fn cosine_similarity(b: &Builder, a: &Arguments) -> Result<Value> {
    let (dim, eps) = ([a.int("dim", 1)], a.float("eps", 1e-8));
    let both = movement::broadcast_all(b, &[a.x()?, a.tensor("x2")?])?;
    let unit = |x| b.div(x, b.clamp(vector_norm(b, x, 2.0, &dim, true)?, eps, Arg::None)?);
    b.sum(b.mul(unit(both[0])?, unit(both[1])?)?, &dim, false)
}

pub(super) fn distance(
    b: &Builder,
    x: Value,
    y: Value,
    p: f64,
    eps: f64,
    keep: bool,
) -> Result<Value> {
    vector_norm(b, b.add(b.sub(x, y)?, eps)?, p, &[-1], keep)
}

/// The distance from each row of `x` to each row of `y`.
fn all_distances(b: &Builder, x: Value, y: Value, p: f64) -> Result<Value> {
    /// Above this many rows PyTorch, too, trades some accuracy for a matrix product.
    const FEW_ROWS: i64 = 25;
    if p != 2.0 || b.size(x, -2)?.upper().max(b.size(y, -2)?.upper()) <= FEW_ROWS {
        return vector_norm(b, b.sub(b.unsqueeze(x, -2)?, b.unsqueeze(y, -3)?)?, p, &[-1], false);
    }
    let y = b.transpose(y, -1, -2)?;
    let squares = b.add(b.sum(square(b, x)?, &[-1], true)?, b.sum(square(b, y)?, &[-2], true)?)?;
    b.unary(Op::Sqrt, b.unary(Op::Relu, b.sub(squares, b.mul(b.matmul(x, y)?, 2.0)?)?)?)
}

fn distances_within(b: &Builder, a: &Arguments) -> Result<Value> {
    let x = a.x()?;
    require(b.rank(x)? == 2, "the input must be a matrix")?;
    let count = b.size(x, 0)?;
    let pairs = b.call(Op::Nonzero, args![band(b, count.clone(), count, Op::Gt, 0.into())?])?;
    let rows = |side| b.index_select(x, 0, b.select(pairs, 1, side)?);
    vector_norm(b, b.sub(rows(0)?, rows(1)?)?, a.float("p", 2.0), &[-1], false)
}
