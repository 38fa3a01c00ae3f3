//! Sampling at the points of a grid.

use super::index::gather;
use super::pointwise::lerp;
use super::shared::{require, sizes_of};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("grid_sampler grid_sampler_2d grid_sampler_3d", Wide(sample)),
    ("affine_grid_generator", Wide(affine_grid)),
];

const LINEAR: i64 = 0;
const NEAREST: i64 = 1;
const ZEROS: i64 = 0;
const REFLECTION: i64 = 2;

fn sample(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, grid, corners) = (a.x()?, a.tensor("grid")?, a.flag("align_corners"));
    let (mode, padding) = (a.int("interpolation_mode", LINEAR), a.int("padding_mode", ZEROS));
    if b.rank(x)? == 4 {
        return b.call(Op::GridSampler2d, args![x, grid, mode, padding, corners]);
    }
    require(matches!(mode, LINEAR | NEAREST), "volumes cannot be sampled bicubically")?;
    let [batch, channels, lengths @ ..] = sizes_of::<5>(b, x)?;
    let points = b.unsqueeze(b.flatten(grid, 1, 3)?, 1)?;
    let mut axes = Vec::new();
    // A point lists its coordinates from the innermost dimension on.
    for (length, coordinate) in lengths.into_iter().zip([2, 1, 0]) {
        axes.push((
            place(b, b.select(points, -1, coordinate)?, &length, padding, corners)?,
            length,
        ));
    }
    // A border of zeros stands for everything outside.
    let bordered = b.flatten(b.call(Op::ConstantPad, args![x, [1; 6]])?, 2, 4)?;
    let origin = b.full(sizes![batch, channels, 1], 0, ScalarType::I64)?;
    let samples = read(b, bordered, origin, &axes, mode)?;
    b.unflatten(samples, 2, sizes_of::<5>(b, grid)?[1..4].to_vec())
}

/// A coordinate from -1 to 1 as a position in a dimension of `length`.
fn place(
    b: &Builder,
    coordinate: Value,
    length: &Size,
    padding: i64,
    corners: bool,
) -> Result<Value> {
    let mut fraction = b.mul(b.add(coordinate, 1.0)?, 0.5)?;
    if padding == REFLECTION {
        let even = b.mul(b.unary(Op::Round, b.mul(fraction, 0.5)?)?, 2.0)?;
        fraction = b.unary(Op::Abs, b.sub(fraction, even)?)?;
    }
    let place =
        if corners { b.mul(fraction, length - 1)? } else { b.sub(b.mul(fraction, length)?, 0.5)? };
    if padding == ZEROS { Ok(place) } else { b.clamp(place, 0, length - 1) }
}

/// Interpolates along `axes`, within the block of the bordered volume that `outer` numbers.
fn read(
    b: &Builder,
    volume: Value,
    outer: Value,
    axes: &[(Value, Size)],
    mode: i64,
) -> Result<Value> {
    let Some(((place, length), inner)) = axes.split_first() else {
        return gather(b, volume, 2, outer);
    };
    let at = |whole| {
        let own = b.add(b.clamp(b.cast(whole, ScalarType::I64)?, -1, length)?, 1)?;
        read(b, volume, b.add(b.mul(outer, length + 2)?, own)?, inner, mode)
    };
    if mode == NEAREST {
        return at(b.unary(Op::Round, *place)?);
    }
    let whole = b.unary(Op::Floor, *place)?;
    lerp(b, at(whole)?, at(b.add(whole, 1.0)?)?, b.sub(*place, whole)?)
}

fn affine_grid(b: &Builder, a: &Arguments) -> Result<Value> {
    let (theta, sizes, corners) = (a.x()?, a.sizes("size"), a.flag("align_corners"));
    let (spatial, dtype) = (sizes.get(2..).unwrap_or_default(), b.dtype(theta)?);
    // Each dimension runs from -1 to 1, between the centres or the edges of its outer cells.
    let coordinate = |size: &Size| {
        let centred = b.sub(b.mul(b.arange(size, dtype)?, 2)?, size - 1)?;
        b.div(centred, (size - i64::from(corners)).at_least(1))
    };
    let mut parts =
        movement::grid(b, &spatial.iter().map(coordinate).collect::<Result<Vec<_>>>()?, false)?;
    parts.reverse();
    parts.push(b.full(spatial.to_vec(), 1, dtype)?);
    let points = b.flatten(b.stack(&parts, -1)?, 0, -2)?;
    b.unflatten(b.matmul(points, b.transpose(theta, 1, 2)?)?, 1, spatial.to_vec())
}
