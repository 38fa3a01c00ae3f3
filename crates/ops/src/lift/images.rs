//! Convolutions and pooling. The engine has its images channels-last, and cancels the transposes
//! between one such node and the next.

use unladen_backend_api::internal::Known;
use unladen_engine::graph::{Convolution, ConvolutionKind, Datatype, Dims, Op, ValueId, Window};
use unladen_kernels::conv::{Conv, Kind};

use super::Lifter;
use super::rows::vector;

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
/// From PyTorch's filter to the engine's, where each group has one input.
const DEPTHWISE: [usize; 4] = [1, 2, 3, 0];

/// A two-dimensional convolution whose filter needs no copy in each call.
pub(crate) fn convolution(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let Known::Tensor { layout, is_dynamic: false, .. } = lifter.known(1) else { return None };
    let &[outputs, group_inputs, height, width] = &**layout.shape() else { return None };
    let groups = usize::try_from(lifter.int(8)?).ok()?;
    if lifter.flag(6)? || groups == 0 || outputs % groups != 0 {
        return None;
    }
    let padding = pair(lifter, 4, 0)?;
    let window = Window {
        kernel: [height, width],
        stride: pair(lifter, 3, 1)?,
        dilation: pair(lifter, 5, 1)?,
        before: padding,
        after: padding,
    };
    let kind = ConvolutionKind::PlanarFilter;
    let group_outputs = outputs / groups;
    let mut convolution = Convolution { kind, window, groups, group_inputs, group_outputs };

    let input = lifter.floats(0)?;
    let image = channels_last(lifter, input)?;
    let mut filter = lifter.floats(1)?;
    let bias = vector(lifter, 2, outputs)?;
    let shapes = [lifter.dims(image), lifter.dims(filter)];
    let result = Op::Convolution(convolution).infer(&shapes).ok().filter(Dims::suits_a_graph)?;

    let is_planar = layout.dim_order().is_identity();
    let geometry = convolution.geometry(&shapes[0], &result);
    if !is_planar || Conv::new(geometry, Kind::NhwcPlanarFilter).copies_filter() {
        let order;
        (convolution.kind, order) = match group_inputs {
            1 if groups > 1 => (ConvolutionKind::DepthwiseConv2d, DEPTHWISE.into()),
            _ => (ConvolutionKind::Conv2d, CHANNELS_LAST.into()),
        };
        filter = reordered(lifter, filter, is_planar, order)?;
    }
    let inputs: Vec<_> = [image, filter].into_iter().chain(bias).collect();
    finish_image(lifter, lifter.result(), Op::Convolution(convolution), &inputs)
}

/// The filter in another order: as it lies if its bytes stay in place, and otherwise as a copy.
fn reordered(
    lifter: &mut Lifter<'_, '_>,
    filter: ValueId,
    is_planar: bool,
    order: Dims,
) -> Option<ValueId> {
    let dims = lifter.dims(filter);
    let keeps_order = order.iter().filter(|&&axis| dims[axis] > 1).is_sorted();
    if !is_planar {
        lifter.transposed(filter, order)
    } else if keeps_order {
        lifter.relabelled(filter, dims.permuted(&order))
    } else {
        lifter.derived(1, order)
    }
}

/// Leaves out the indices.
pub(crate) fn max_pool(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    let window = pooling_window(lifter, pair(lifter, 4, 1)?, 5)?;
    let image = channels_last(lifter, input)?;
    finish_image(lifter, lifter.argument(6), Op::MaxPool(window), &[image])
}

pub(crate) fn average_pool(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    let input = lifter.floats(0)?;
    let window = pooling_window(lifter, [1, 1], 4)?;
    let counts_padding = lifter.flag(5)? && window.before != [0, 0];
    if counts_padding || !lifter.is_none(6) {
        return None;
    }
    let image = channels_last(lifter, input)?;
    finish_image(lifter, lifter.result(), Op::AveragePool(window), &[image])
}

pub(crate) fn adaptive_average_pool(lifter: &mut Lifter<'_, '_>) -> Option<()> {
    pair(lifter, 1, 1).filter(|&size| size == [1, 1])?;
    let input = lifter.floats(0)?;
    plane_means(lifter, input, true)
}

pub(super) fn plane_means(
    lifter: &mut Lifter<'_, '_>,
    input: ValueId,
    keep_dims: bool,
) -> Option<()> {
    let image = channels_last(lifter, input)?;
    let op = Op::GlobalAveragePool { keep_dims };
    if keep_dims {
        finish_image(lifter, lifter.result(), op, &[image])
    } else {
        lifter.finish(op, &[image])
    }
}

/// A last window may overhang if the argument at `ceil_mode` says so. The engine has none such, and
/// only a static shape shows that there is none.
fn pooling_window(
    lifter: &Lifter<'_, '_>,
    dilation: [usize; 2],
    ceil_mode: usize,
) -> Option<Window> {
    let kernel = pair(lifter, 1, 1)?;
    let stride = if lifter.list(2)?.is_empty() { kernel } else { pair(lifter, 2, 1)? };
    let padding = pair(lifter, 3, 0)?;
    let is_padding_valid = (0..2).all(|axis| padding[axis] <= kernel[axis] / 2);
    let may_overhang = lifter.flag(ceil_mode)? && !lifter.is_static();
    let window = Window { kernel, stride, dilation, before: padding, after: padding };
    (is_padding_valid && !may_overhang).then_some(window)
}

/// A vertical and a horizontal length, of at least `least`.
fn pair(lifter: &Lifter<'_, '_>, position: usize, least: usize) -> Option<[usize; 2]> {
    let length = |number: i64| {
        let length = usize::try_from(i32::try_from(number).ok()?).ok()?;
        (length >= least).then_some(length)
    };
    match lifter.ints(position)?[..] {
        [both] => Some([length(both)?; 2]),
        [down, across] => Some([length(down)?, length(across)?]),
        _ => None,
    }
}

fn channels_last(lifter: &mut Lifter<'_, '_>, input: ValueId) -> Option<ValueId> {
    lifter.apply(Op::Transpose { permutation: CHANNELS_LAST.into() }, &[input])
}

fn finish_image(
    lifter: &mut Lifter<'_, '_>,
    result: usize,
    op: Op,
    inputs: &[ValueId],
) -> Option<()> {
    let image = lifter.apply(op, inputs)?;
    let transpose = Op::Transpose { permutation: CHANNELS_FIRST.into() };
    lifter.write(result, Datatype::F32, transpose, &[image])
}
