//! Steps that converters of several kinds are made of.

use super::*;

pub(super) fn require(condition: bool, problem: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(invalid(problem)) }
}

/// A size that sets how many nodes or results there are.
pub(super) fn fixed(size: &Size, what: &str) -> Result<i64> {
    size.fixed().ok_or_else(|| invalid(format!("{what} must not be dynamic")))
}

/// How often a converter repeats its nodes, where one number in the archive says so.
pub(super) fn unrolled(count: i64, what: &str) -> Result<i64> {
    const MOST: i64 = 4096;
    require(count <= MOST, &format!("{what} is {count}, but at most {MOST} is supported"))?;
    Ok(count)
}

/// The numbers below `count`, along a dimension that `trailing` dimensions of size 1 follow.
pub(super) fn positions(b: &Builder, count: impl Into<Size>, trailing: usize) -> Result<Value> {
    with_trailing(b, b.arange(count, ScalarType::I64)?, trailing)
}

/// `x` with `count` more dimensions of size 1 at the end.
pub(super) fn with_trailing(b: &Builder, x: Value, count: usize) -> Result<Value> {
    b.view(x, [b.sizes(x)?, vec![1.into(); count]].concat())
}

/// `x` with dimensions of size 1 in front, until it has at least `rank`.
pub(super) fn with_rank(b: &Builder, x: Value, rank: usize) -> Result<Value> {
    let sizes = b.sizes(x)?;
    b.view(x, [vec![1.into(); rank.saturating_sub(sizes.len())], sizes].concat())
}

/// How many dimensions of `x` follow `dim`.
pub(super) fn dims_after(b: &Builder, x: Value, dim: impl crate::graph::Dim) -> Result<usize> {
    Ok(b.rank(x)? - 1 - b.dim(x, dim)?)
}

/// Runs `along` with a dimension counted from the front. PyTorch lets a tensor of rank 0 stand for
/// a vector in such operators, and gives results of rank 0 for it.
pub(super) fn on_dim(
    b: &Builder,
    x: Value,
    dim: i64,
    along: impl FnOnce(Value, usize) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let vector = with_rank(b, x, 1)?;
    let results = along(vector, b.dim(vector, dim)?)?;
    if vector == x {
        return Ok(results);
    }
    results.into_iter().map(|result| b.view(result, Vec::new())).collect()
}

/// As [`on_dim`], for one result.
pub(super) fn one_on_dim(
    b: &Builder,
    x: Value,
    dim: i64,
    along: impl FnOnce(Value, usize) -> Result<Value>,
) -> Result<Value> {
    Ok(on_dim(b, x, dim, |x, dim| Ok(vec![along(x, dim)?]))?[0])
}

/// The positions of `dim` that `index` holds, with the dimensions of `index` in its place.
pub(super) fn pick(b: &Builder, x: Value, dim: usize, index: Value) -> Result<Value> {
    b.unflatten(b.index_select(x, dim, index)?, dim, b.sizes(index)?)
}

/// The inverse of [`pick`]: adds each element of `x` to its position among `length`.
pub(super) fn accumulate(
    b: &Builder,
    x: Value,
    dim: usize,
    index: Value,
    length: Size,
) -> Result<Value> {
    let mut sizes = b.sizes(x)?;
    require(dim + b.rank(index)? <= sizes.len(), "the input has too few dimensions")?;
    sizes.splice(dim..dim + b.rank(index)?, [length]);
    let zeros = b.full(sizes, 0, b.dtype(x)?)?;
    b.call(Op::IndexPut, args![zeros, index_at(dim, index), x, true])
}

/// The list that indexes only `dim`.
pub(super) fn index_at(dim: usize, index: Value) -> Vec<Option<Value>> {
    [vec![None; dim], vec![Some(index)]].concat()
}

/// The matrix whose element `[i, j]` is `i · rows.1 + j · columns.1`, with sizes `rows.0` and
/// `columns.0`: the positions that a sliding window covers.
pub(super) fn window_positions(
    b: &Builder,
    rows: (&Size, i64),
    columns: (&Size, i64),
) -> Result<Value> {
    b.add(b.mul(positions(b, rows.0, 1)?, rows.1)?, b.mul(positions(b, columns.0, 0)?, columns.1)?)
}

/// How many windows of `kernel` positions, `dilation` apart, fit in `length`.
pub(super) fn window_count(length: &Size, kernel: &Size, dilation: i64, stride: i64) -> Size {
    (length - (kernel - 1) * dilation - 1).floor_div(stride) + 1
}

/// `x · factor` as a tensor of `dtype`, or `x` as it is if the factor is 1.
pub(super) fn scaled(
    b: &Builder,
    x: impl Into<Arg>,
    factor: Arg,
    dtype: ScalarType,
) -> Result<Arg> {
    if factor.as_float() == Some(1.0) {
        return Ok(x.into());
    }
    let factor = if dtype.is_float() { factor } else { b.operand(factor, dtype)?.into() };
    Ok(b.mul(b.operand(x, dtype)?, factor)?.into())
}

/// `x · weight + bias`, where either may be missing.
pub(super) fn affine(
    b: &Builder,
    x: Value,
    weight: Option<Value>,
    bias: Option<Value>,
) -> Result<Value> {
    let x = weight.map_or(Ok(x), |weight| b.mul(x, weight))?;
    bias.map_or(Ok(x), |bias| b.add(x, bias))
}

pub(super) fn square(b: &Builder, x: Value) -> Result<Value> {
    b.mul(x, x)
}

/// The lowest and the highest finite number of a floating-point type.
pub(super) fn float_limits(dtype: ScalarType) -> (f64, f64) {
    let max = match dtype {
        ScalarType::F16 => half::f16::MAX.to_f64(),
        ScalarType::BF16 => half::bf16::MAX.to_f64(),
        ScalarType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    (-max, max)
}

/// Runs `work` on `x` as a batch of `rank`, where PyTorch also takes one sample without a batch.
pub(super) fn batched(
    b: &Builder,
    x: Value,
    rank: usize,
    work: impl FnOnce(Value) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    match b.rank(x)? {
        own if own == rank => work(x),
        own if own + 1 == rank => {
            work(b.unsqueeze(x, 0)?)?.into_iter().map(|result| b.squeeze(result, 0)).collect()
        }
        _ => Err(invalid(format!("the input must have {} or {rank} dimensions", rank - 1))),
    }
}

/// The sizes of a tensor that must have `N` dimensions.
pub(super) fn sizes_of<const N: usize>(b: &Builder, x: Value) -> Result<[Size; N]> {
    b.sizes(x)?.try_into().map_err(|_| invalid(format!("a tensor must have {N} dimensions")))
}
