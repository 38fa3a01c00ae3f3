//! Padding, repeating, reversing and shuffling.

use unladen_backend_api::Result;
use unladen_tensor::{MAX_RANK, Shape};

use crate::lift;
use crate::support::dims::{self, DimSet};
use crate::support::{Call, Strided, View, ensure, refuse};
use crate::table::Row;

pub(crate) const OPERATORS: &[Row] = &[
    Row::out("aten::constant_pad_nd.out", 3, pad_with_constant).lifted(lift::pad),
    Row::out("aten::reflection_pad1d.out", 2, |call| pad_with_edge(call, Edge::Reflect)),
    Row::out("aten::reflection_pad2d.out", 2, |call| pad_with_edge(call, Edge::Reflect)),
    Row::out("aten::reflection_pad3d.out", 2, |call| pad_with_edge(call, Edge::Reflect)),
    Row::out("aten::replication_pad1d.out", 2, |call| pad_with_edge(call, Edge::Replicate)),
    Row::out("aten::replication_pad2d.out", 2, |call| pad_with_edge(call, Edge::Replicate)),
    Row::out("aten::replication_pad3d.out", 2, |call| pad_with_edge(call, Edge::Replicate)),
    Row::out("aten::repeat.out", 2, repeat),
    Row::out("aten::flip.out", 2, flip),
    Row::out("aten::roll.out", 3, roll),
    Row::out("aten::tril.out", 2, tril),
    Row::out("aten::pixel_shuffle.out", 2, pixel_shuffle),
    Row::out("aten::pixel_unshuffle.out", 2, pixel_unshuffle),
];

/// What is added before and after each dimension. A negative amount crops.
struct Padding {
    amounts: [[i64; 2]; MAX_RANK],
    shape: Shape,
}

impl Padding {
    fn new(input: &View<'_>, list: &[i64]) -> Result<Self> {
        let (pairs, odd) = list.as_chunks();
        ensure!(
            odd.is_empty() && pairs.len() <= input.rank(),
            "padding {list:?} does not suit {input}"
        );
        let mut amounts = [[0; 2]; MAX_RANK];
        amounts[..input.rank()].iter_mut().rev().zip(pairs).for_each(|(to, from)| *to = *from);
        let sizes = input.shape().iter().zip(amounts);
        let padded = sizes.map(|(&size, [a, b])| size as i128 + i128::from(a) + i128::from(b));
        Ok(Self { amounts, shape: Shape::from_sizes(padded)? })
    }

    /// The position in the input, which may be outside it, that a position of the output shows.
    fn origin(&self, dim: usize, index: usize) -> i64 {
        (index as i64).saturating_sub(self.amounts[dim][0])
    }
}

fn pad_with_constant(call: &Call<'_>) -> Result<()> {
    let mut input = call.input(0)?;
    let padding = Padding::new(&input, call.ints(1)?)?;
    let mut inside = call.result(&padding.shape)?;
    let value = call.cast(&call.operand(2)?, inside.dtype)?;
    for dim in 0..input.rank() {
        let (size, padded) = (input.shape()[dim], padding.shape[dim]);
        let skipped = padding.origin(dim, 0).clamp(0, size as i64) as usize;
        let before = padding.amounts[dim][0].clamp(0, padded as i64) as usize;
        let len = (size - skipped).min(padded - before);
        for (start, end) in [(0, before), (before + len, padded)] {
            if start < end {
                call.copy(&value, inside.reborrow().narrowed(dim, start, end - start))?;
            }
        }
        (input, inside) = (input.narrowed(dim, skipped, len), inside.narrowed(dim, before, len));
    }
    call.copy(&input, inside)
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Reflect,
    Replicate,
}

fn pad_with_edge(call: &Call<'_>, edge: Edge) -> Result<()> {
    let (input, list) = (call.input(0)?, call.ints(1)?);
    ensure!(input.rank() > 0, "{input} has no edge");
    let padding = Padding::new(&input, list)?;
    for (&size, amounts) in input.shape().iter().zip(padding.amounts) {
        let reach = if edge == Edge::Reflect || size == 0 { size as i64 - 1 } else { i64::MAX };
        ensure!(
            amounts.iter().all(|&amount| amount <= reach.max(0)),
            "padding {list:?} is too wide for {input}"
        );
    }
    call.remap(&input, call.result(&padding.shape)?, input.rank() - 1, &|dim, index| {
        let (at, last) = (padding.origin(dim, index), input.shape()[dim] as i64 - 1);
        match edge {
            Edge::Reflect => (last - (last - at.abs()).abs()) as usize,
            Edge::Replicate => at.clamp(0, last) as usize,
        }
    })
}

fn repeat(call: &Call<'_>) -> Result<()> {
    let (mut input, repeats) = (call.input(0)?, call.sizes(1)?);
    ensure!(repeats.len() >= input.rank(), "repeats {repeats} are too few for {input}");
    while input.rank() < repeats.len() {
        input = input.with_dim(0, 1, 0)?;
    }
    let mut shape = repeats;
    shape.iter_mut().zip(input.shape().iter()).for_each(|(n, &size)| *n = n.saturating_mul(size));
    let mut out = call.result(&shape)?;
    // Each dimension that both repeats and has content becomes two, which broadcasting fills.
    for dim in (0..shape.len()).rev() {
        let size = input.shape()[dim];
        if repeats[dim] != 1 && size != 1 {
            out = out.unflattened(dim, [repeats[dim], size])?;
            input = input.with_dim(dim, 1, 0)?;
        }
    }
    call.copy(&input, out)
}

fn flip(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let (dims, out) = (DimSet::new(call.ints(1)?, input.rank())?, call.result(input.shape())?);
    let Some(last) = dims.iter(input.rank()).last() else { return call.copy(&input, out) };
    call.remap(&input, out, last, &|dim, index| match dims.contains(dim) {
        true => input.shape()[dim] - 1 - index,
        false => index,
    })
}

fn roll(call: &Call<'_>) -> Result<()> {
    let (input, shifts, dims) = (call.input(0)?, call.ints(1)?, call.ints(2)?);
    ensure!(
        shifts.len() == dims.len().max(1),
        "shifts {shifts:?} do not match dimensions {dims:?}"
    );
    let out = call.result(input.shape())?;
    let (input, dims) = match dims {
        [] => {
            let bytes = call.dense_bytes(&input, input.dtype)?;
            (View::dense(input.dtype, &[input.numel()].into(), bytes), &[0][..])
        }
        _ => (input.at_least_1d(), dims),
    };
    let (mut starts, mut last) = ([0; MAX_RANK], 0);
    for (&shift, &dim) in shifts.iter().zip(dims) {
        let dim = dims::wrap(dim, input.rank())?;
        let size = input.shape()[dim].max(1);
        starts[dim] = (starts[dim] + size - shift.rem_euclid(size as i64) as usize) % size;
        last = last.max(dim);
    }
    call.produce_bytes(out, input.dtype, &mut |dense| {
        call.remap(&input, dense.reshaped(input.shape()), last, &|dim, index| {
            (starts[dim] + index) % input.shape()[dim]
        })
    })
}

fn tril(call: &Call<'_>) -> Result<()> {
    let (input, diagonal) = (call.input(0)?, call.int(1)?);
    let Some(&[height, width]) = input.shape().last_chunk() else {
        refuse!("{input} is not a matrix");
    };
    let size = input.dtype.size();
    call.produce_bytes(call.result(input.shape())?, input.dtype, &mut |mut out| {
        call.copy(&input, out.reborrow())?;
        call.for_each_row(out.elements_mut(), width * size, width, |index, row| {
            let kept = diagonal.saturating_add((index % height) as i64 + 1).clamp(0, width as i64);
            row[kept as usize * size..].fill(0);
        });
        Ok(())
    })
}

/// The position of the channels of an image, the factor, and its square.
fn shuffle_arguments(call: &Call<'_>, image: &View<'_>) -> Result<(usize, usize, usize)> {
    ensure!(image.rank() >= 3, "{image} has no channels, height and width");
    let factor = call.count(1, "the factor", 1)?;
    Ok((image.rank() - 3, factor, factor.saturating_mul(factor)))
}

/// Views `[.., c * r * r, h, w]` as `[.., c, h, r, w, r]`.
fn deep_blocks<D>(image: Strided<D>, at: usize, factor: usize) -> Result<Strided<D>> {
    let channels = image.shape()[at] / factor / factor;
    let split = image.unflattened(at, [channels * factor, factor])?;
    let split = split.unflattened(at, [channels, factor])?;
    Ok(split.permuted((0..=at).chain([3, 1, 4, 2].map(|dim| at + dim))))
}

/// Views `[.., c, h * r, w * r]` as `[.., c, h, r, w, r]`.
fn wide_blocks<D>(image: Strided<D>, at: usize, factor: usize) -> Result<Strided<D>> {
    let [height, width] = [1, 2].map(|dim| image.shape()[at + dim] / factor);
    image.unflattened(at + 2, [width, factor])?.unflattened(at + 1, [height, factor])
}

fn pixel_shuffle(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let (at, factor, area) = shuffle_arguments(call, &input)?;
    let mut shape = *input.shape();
    ensure!(shape[at] % area == 0, "the channels of {input} are not a multiple of {area}");
    shape[at] /= area;
    shape[at + 1..].iter_mut().for_each(|size| *size = size.saturating_mul(factor));
    call.copy(&deep_blocks(input, at, factor)?, wide_blocks(call.result(&shape)?, at, factor)?)
}

fn pixel_unshuffle(call: &Call<'_>) -> Result<()> {
    let input = call.input(0)?;
    let (at, factor, area) = shuffle_arguments(call, &input)?;
    let mut shape = *input.shape();
    shape[at] = shape[at].saturating_mul(area);
    for size in &mut shape[at + 1..] {
        ensure!(*size % factor == 0, "the sides of {input} are not multiples of {factor}");
        *size /= factor;
    }
    call.copy(&wide_blocks(input, at, factor)?, deep_blocks(call.result(&shape)?, at, factor)?)
}
