//! Pooling in one, two and three dimensions, all on the kernels for two.

use super::index::gather;
use super::shared::{batched, pick, positions, require, sizes_of};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("max_pool1d max_pool1d_with_indices", Many(|b, a| max_pool(b, a, 1))),
    ("max_pool2d max_pool2d_with_indices", Many(|b, a| max_pool(b, a, 2))),
    ("max_pool3d max_pool3d_with_indices", Many(|b, a| max_pool(b, a, 3))),
    ("avg_pool1d", Many(|b, a| average_pool(b, a, 1))),
    ("avg_pool2d", Many(|b, a| average_pool(b, a, 2))),
    ("avg_pool3d", WideMany(|b, a| average_pool(b, a, 3))),
    ("adaptive_avg_pool1d", Many(|b, a| adaptive_average(b, a, 1))),
    ("adaptive_avg_pool2d _adaptive_avg_pool2d", Many(|b, a| adaptive_average(b, a, 2))),
    ("adaptive_avg_pool3d _adaptive_avg_pool3d", WideMany(|b, a| adaptive_average(b, a, 3))),
    ("adaptive_max_pool1d", Many(|b, a| adaptive_max(b, a, 1))),
    ("adaptive_max_pool2d", Many(|b, a| adaptive_max(b, a, 2))),
    ("adaptive_max_pool3d", Many(|b, a| adaptive_max(b, a, 3))),
    ("max_unpool2d max_unpool3d", One(unpool)),
];

/// The spatial dimensions that the height and the width of an image stand for. `None` is one that
/// is not pooled.
type Axes = [Option<usize>; 2];

fn along<T: Clone>(axes: Axes, list: &[T], neutral: [T; 2]) -> [T; 2] {
    [0, 1].map(|side| axes[side].map_or(&neutral[side], |axis| &list[axis]).clone())
}

/// Applies `pool` to views of `x` as images. A volume takes two rounds: first its planes, and then
/// its depth, with each plane as one row.
fn on_images(
    b: &Builder,
    x: Value,
    mut pool: impl FnMut(Value, Axes) -> Result<Value>,
) -> Result<Value> {
    match b.rank(x)? {
        3 => b.squeeze(pool(b.unsqueeze(x, 2)?, [None, Some(0)])?, 2),
        4 => pool(x, [Some(0), Some(1)]),
        _ => {
            let [batch, channels, depth, _, _] = sizes_of(b, x)?;
            let planes = pool(b.flatten(x, 1, 2)?, [Some(1), Some(2)])?;
            let [_, _, height, width] = sizes_of(b, planes)?;
            let rows = b.view(planes, sizes![batch, channels, depth, &height * &width])?;
            b.unflatten(pool(rows, [Some(0), None])?, 3, sizes![height, width])
        }
    }
}

/// The leading arguments of a pooling kernel.
fn window(a: &Arguments, count: usize, x: Value, axes: Axes) -> Result<Vec<Arg>> {
    let kernel = a.spatial("kernel_size", count, 1)?;
    let stride =
        if a.ints("stride").is_empty() { kernel.clone() } else { a.spatial("stride", count, 1)? };
    let padding = a.spatial("padding", count, 0)?;
    Ok(args![
        x,
        along(axes, &kernel, [1; 2]),
        along(axes, &stride, [1; 2]),
        along(axes, &padding, [0; 2])
    ])
}

/// The positions come from nodes of their own, which are dropped if nothing reads them.
fn max_pool(b: &Builder, a: &Arguments, count: usize) -> Result<Vec<Value>> {
    let (dilation, round_up) = (a.spatial("dilation", count, 1)?, a.flag("ceil_mode"));
    batched(b, a.x()?, count + 2, |x| {
        let mut places = Vec::new();
        let values = on_images(b, x, |x, axes| {
            let args =
                [window(a, count, x, axes)?, args![along(axes, &dilation, [1; 2]), round_up]]
                    .concat();
            if a.result_count > 1 {
                places.push(b.call_all(Op::MaxPool2dWithIndices, args.clone())?[1]);
            }
            b.call(Op::MaxPool2d, args)
        })?;
        let place = match places[..] {
            [only] => only,
            [in_plane, in_rows] => {
                let ([batch, channels, _, height, width], row) =
                    (sizes_of(b, x)?, b.size(in_rows, 3)?);
                let in_rows = b.flatten(in_rows, 2, 3)?;
                let in_plane =
                    gather(b, b.view(in_plane, sizes![batch, channels, -1])?, 2, in_rows)?;
                b.add(b.mul(b.binary(Op::DivRounded, in_rows, row)?, height * width)?, in_plane)?
            }
            _ => return Ok(vec![values]),
        };
        Ok(vec![values, b.view(place, b.sizes(values)?)?])
    })
}

fn average_pool(b: &Builder, a: &Arguments, count: usize) -> Result<Vec<Value>> {
    let (round_up, count_padding) = (a.flag("ceil_mode"), a.flag_or("count_include_pad", true));
    let mut divisor = a.size("divisor_override");
    let pool = |x, axes| {
        let rest = args![round_up, count_padding, divisor.clone()];
        divisor = divisor.take().map(|_| 1.into());
        b.call(Op::AvgPool2d, [window(a, count, x, axes)?, rest].concat())
    };
    // Integers must be rounded only once, though a volume takes two rounds.
    let x = if b.dtype(a.x()?)?.is_float() { a.x()? } else { b.cast(a.x()?, ScalarType::F64)? };
    batched(b, x, count + 2, |x| Ok(vec![on_images(b, x, pool)?]))
}

fn output_sizes(a: &Arguments, count: usize) -> Result<Vec<Size>> {
    let sizes = a.sizes("output_size");
    require(sizes.len() == count, "the output size must have an entry for each dimension")?;
    Ok(sizes)
}

fn adaptive_average(b: &Builder, a: &Arguments, count: usize) -> Result<Vec<Value>> {
    let wanted = output_sizes(a, count)?;
    let pool = |x, axes| {
        let [_, _, height, width] = sizes_of(b, x)?;
        let own = [height, width];
        let wanted = along(axes, &wanted, own.clone());
        let ratio = |side: usize| {
            let (own, wanted) = (own[side].fixed()?, wanted[side].fixed()?);
            (own > 0 && wanted > 0 && own % wanted == 0).then(|| own / wanted)
        };
        match (ratio(0), ratio(1)) {
            _ if wanted == own => Ok(x),
            _ if wanted == [1, 1] => b.mean(x, &[2, 3], true),
            (Some(rows), Some(columns)) => {
                let window = [rows, columns];
                b.call(Op::AvgPool2d, args![x, window, window, [0, 0], false, true, Arg::None])
            }
            _ => b.call(Op::AdaptiveAvgPool2d, args![x, &wanted[..]]),
        }
    };
    batched(b, a.x()?, count + 2, |x| Ok(vec![on_images(b, x, pool)?]))
}

/// One dimension at a time. A short window repeats its last position, so all have one length.
fn adaptive_max(b: &Builder, a: &Arguments, count: usize) -> Result<Vec<Value>> {
    let wanted = output_sizes(a, count)?;
    batched(b, a.x()?, count + 2, |mut x| {
        let sizes = b.sizes(x)?;
        let places = b.view(positions(b, Size::product(&sizes[2..]), 0)?, sizes[2..].to_vec())?;
        let mut places = b.expand(places, sizes.clone())?;
        for (dim, wanted) in (2..count + 2).zip(&wanted).rev() {
            let length = &sizes[dim];
            let scaled = b.mul(positions(b, wanted, 1)?, length)?;
            let first = b.binary(Op::DivRounded, scaled, wanted)?;
            let last = b.binary(Op::DivRounded, b.add(scaled, length - 1)?, wanted)?;
            let longest = length.ceil_div(wanted) + i64::from(length.modulo(wanted) != 0);
            let index = b.binary(Op::Minimum, b.add(first, positions(b, longest, 0)?)?, last)?;
            let windows = pick(b, x, dim, index)?;
            let best = b.call(Op::Argmax, args![windows, dim + 1, true])?;
            places =
                b.squeeze(gather(b, pick(b, places, dim, index)?, dim as i64 + 1, best)?, dim + 1)?;
            x = b.reduce(Op::Amax, windows, &[dim + 1], false)?;
        }
        Ok(vec![x, places])
    })
}

fn unpool(b: &Builder, a: &Arguments) -> Result<Value> {
    let (x, wanted) = (a.ignore(&["stride", "padding"]).x()?, a.sizes("output_size"));
    let first = b.dim(x, -(wanted.len() as i64))?;
    let zeros =
        b.full([&b.sizes(x)?[..first], &[Size::product(&wanted)]].concat(), 0, b.dtype(x)?)?;
    let (places, x) = (b.flatten(a.tensor("indices")?, first, -1)?, b.flatten(x, first, -1)?);
    b.unflatten(b.call(Op::Scatter, args![zeros, first, places, x])?, first, wanted)
}
