//! Convolutions, and the unfolding and folding of images. Kernels exist for one and two spatial
//! dimensions, so the depth of a third moves into the channels.

use super::shared::{accumulate, batched, pick, require, sizes_of, window_count, window_positions};
use super::*;

pub(super) const OPERATORS: Table = &[
    ("conv1d conv2d conv3d", One(|b, a| convolution(b, a, false))),
    ("conv_transpose1d conv_transpose2d conv_transpose3d", One(|b, a| convolution(b, a, true))),
    (
        "convolution _convolution",
        One(|b, a| {
            a.ignore(&["benchmark", "deterministic", "allow_tf32"]);
            convolution(b, a, a.flag("transposed"))
        }),
    ),
    ("im2col", One(|b, a| Ok(batched(b, a.x()?, 4, |x| Ok(vec![unfold(b, a, x)?]))?[0]))),
    ("col2im", One(|b, a| Ok(batched(b, a.x()?, 3, |x| Ok(vec![fold(b, a, x)?]))?[0]))),
];

/// Each list has an entry for each spatial dimension.
struct Geometry {
    stride: Vec<i64>,
    padding: Vec<i64>,
    dilation: Vec<i64>,
    output_padding: Vec<i64>,
    groups: i64,
    transposed: bool,
}

impl Geometry {
    fn read(a: &Arguments, count: usize, transposed: bool) -> Result<Self> {
        Ok(Self {
            stride: a.spatial("stride", count, 1)?,
            padding: a.spatial("padding", count, 0)?,
            dilation: a.spatial("dilation", count, 1)?,
            output_padding: a.spatial("output_padding", count, 0)?,
            groups: a.int("groups", 1),
            transposed,
        })
    }

    /// Convolves with the entries from `first` on.
    fn call(
        &self,
        b: &Builder,
        x: Value,
        weight: Value,
        bias: Option<Value>,
        first: usize,
    ) -> Result<Value> {
        let [stride, padding, dilation, extra] =
            [&self.stride, &self.padding, &self.dilation, &self.output_padding]
                .map(|it| &it[first..]);
        let args =
            args![x, weight, bias, stride, padding, dilation, self.transposed, extra, self.groups];
        b.call(Op::Convolution, args)
    }

    /// The positions, in a padded dimension, of each tap (the rows) of `count` windows.
    fn taps(&self, b: &Builder, axis: usize, kernel: &Size, count: &Size) -> Result<Value> {
        window_positions(b, (kernel, self.dilation[axis]), (count, self.stride[axis]))
    }

    fn windows(&self, axis: usize, length: &Size, kernel: &Size) -> Size {
        let padded = length + 2 * self.padding[axis];
        window_count(&padded, kernel, self.dilation[axis], self.stride[axis])
    }

    /// Replaces `dim` by the taps and the windows of spatial dimension `axis`.
    fn unfold(
        &self,
        b: &Builder,
        x: Value,
        dim: usize,
        axis: usize,
        kernel: &Size,
    ) -> Result<Value> {
        let taps = self.taps(b, axis, kernel, &self.windows(axis, &b.size(x, dim)?, kernel))?;
        pick(b, b.pad(x, dim, self.padding[axis], self.padding[axis], 0)?, dim, taps)
    }

    /// Adds up the taps at `dim` and the windows after it into one dimension of `length`.
    fn fold(&self, b: &Builder, x: Value, dim: usize, axis: usize, length: Size) -> Result<Value> {
        let taps = self.taps(b, axis, &b.size(x, dim)?, &b.size(x, dim + 1)?)?;
        let padded = accumulate(b, x, dim, taps, &length + 2 * self.padding[axis])?;
        b.narrow(padded, dim, self.padding[axis], length)
    }
}

fn convolution(b: &Builder, a: &Arguments, transposed: bool) -> Result<Value> {
    let (weight, bias) = (a.tensor("weight")?, a.optional("bias"));
    let rank = b.rank(weight)?;
    require((3..=5).contains(&rank), "the weight must have 3, 4 or 5 dimensions")?;
    let mut geometry = Geometry::read(a, rank - 2, transposed)?;
    let convolve = |mut x| {
        if a.text("padding", "valid") == "same" {
            for axis in 0..rank - 2 {
                let kernel = shared::fixed(&b.size(weight, axis + 2)?, "the kernel size")?;
                let total = (kernel - 1) * geometry.dilation[axis];
                geometry.padding[axis] = total / 2;
                x = b.pad(x, axis + 2, 0, total % 2, 0)?;
            }
        }
        Ok(vec![match (rank, transposed) {
            (5, false) => volume(b, x, weight, bias, &geometry)?,
            (5, true) => transposed_volume(b, x, weight, bias, &geometry)?,
            _ => geometry.call(b, x, weight, bias, 0)?,
        }])
    };
    Ok(batched(b, a.x()?, rank, convolve)?[0])
}

/// Each output depth is an image, whose channels are those of all the depths that it reads.
fn volume(
    b: &Builder,
    x: Value,
    weight: Value,
    bias: Option<Value>,
    geometry: &Geometry,
) -> Result<Value> {
    let windows = b.move_dim(geometry.unfold(b, x, 2, 0, &b.size(weight, 2)?)?, 3, 1)?;
    let images = b.flatten(b.flatten(windows, 2, 3)?, 0, 1)?;
    let y = geometry.call(b, images, b.flatten(weight, 1, 2)?, bias, 1)?;
    b.transpose(b.unflatten(y, 0, b.sizes(windows)?[..2].to_vec())?, 1, 2)
}

/// Each input depth is an image, which gives channels for all the depths that it adds to.
fn transposed_volume(
    b: &Builder,
    x: Value,
    weight: Value,
    bias: Option<Value>,
    geometry: &Geometry,
) -> Result<Value> {
    let ([batch, _, depth, _, _], taps) = (sizes_of(b, x)?, b.size(weight, 2)?);
    let images = b.flatten(b.transpose(x, 1, 2)?, 0, 1)?;
    let y = geometry.call(b, images, b.flatten(weight, 1, 2)?, None, 1)?;
    let y = b.unflatten(y, 1, sizes![b.size(y, 1)?.floor_div(&taps), &taps])?;
    let y = b.move_dim(b.unflatten(y, 0, sizes![batch, &depth])?, 1, 3)?;
    let reach = (depth - 1) * geometry.stride[0] + (taps - 1) * geometry.dilation[0] + 1;
    let y =
        geometry.fold(b, y, 2, 0, reach - 2 * geometry.padding[0] + geometry.output_padding[0])?;
    bias.map_or(Ok(y), |bias| b.add(y, b.per_channel(bias, 5)?))
}

fn unfold(b: &Builder, a: &Arguments, x: Value) -> Result<Value> {
    let (geometry, kernel) = (Geometry::read(a, 2, false)?, a.spatial("kernel_size", 2, 1)?);
    let x = geometry.unfold(b, x, 3, 1, &kernel[1].into())?;
    let x = b.transpose(geometry.unfold(b, x, 2, 0, &kernel[0].into())?, 3, 4)?;
    b.flatten(b.flatten(x, 4, 5)?, 1, 3)
}

fn fold(b: &Builder, a: &Arguments, x: Value) -> Result<Value> {
    let (geometry, kernel) = (Geometry::read(a, 2, false)?, a.spatial("kernel_size", 2, 1)?);
    let Ok([height, width]) = <[Size; 2]>::try_from(a.sizes("output_size")) else {
        return Err(invalid("the output size must be a height and a width"));
    };
    let rows = geometry.windows(0, &height, &kernel[0].into());
    let columns = geometry.windows(1, &width, &kernel[1].into());
    let x = b.view(x, sizes![b.size(x, 0)?, -1, kernel[0], kernel[1], rows, columns])?;
    geometry.fold(b, geometry.fold(b, b.transpose(x, 3, 4)?, 4, 1, width)?, 2, 0, height)
}
