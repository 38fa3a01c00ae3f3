//! The shape of each node's result, from the shapes of its inputs.
//!
//! Sizes saturate here. The caller then holds each result to its value's declared bound.

use unladen_kernels::elementwise::Binary;

use super::{Convolution, ConvolutionKind, Dims, MAX_RANK, Op, Window, sizes};

/// The result's shape, or what is wrong with the inputs.
pub(super) type Inferred<T = Dims> = Result<T, &'static str>;

pub(super) fn require(condition: bool, problem: &'static str) -> Inferred<()> {
    if condition { Ok(()) } else { Err(problem) }
}

impl Op {
    /// `inputs` must be as many as [`Graph::check`](super::Graph::check) demands.
    pub fn infer(&self, inputs: &[Dims]) -> Inferred {
        let input = &inputs[0];
        let same_rank = |list: &Dims| require(list.len() == input.len(), "the rank is wrong");
        match self {
            Self::Unary(_) | Self::Clamp | Self::Convert | Self::Copy => Ok(*input),
            Self::Softmax | Self::GuardedSoftmax | Self::EmptySlot => Ok(*input),
            Self::LayerNorm { .. } => {
                let fits = inputs[1..].iter().all(|weights| **weights == [input.width()]);
                require(fits, "the scale or the bias does not match the rows").map(|()| *input)
            }
            Self::Mean | Self::Any => {
                let mut output = *input;
                *output.last_mut().ok_or("the input has no dimensions")? = 1;
                Ok(output)
            }
            Self::Where => broadcast(&broadcast(input, &inputs[1], 0)?, &inputs[2], 0),
            Self::Binary(Binary::Prelu) => {
                check_slopes(&inputs[1])?;
                let fits = [1, input.width()].contains(&inputs[1].width());
                require(fits, "the slopes need one element for each channel").map(|()| *input)
            }
            Self::Binary(_) => broadcast(input, &inputs[1], 0),
            Self::Rotary { .. } => rotary(inputs),
            Self::RmsNorm => {
                let is_number = inputs[1].numel() == 1 && inputs[1].len() <= input.len();
                require(is_number, "epsilon is not one number").map(|()| *input)
            }
            Self::FullyConnected { transposed } => fully_connected(inputs, *transposed),
            Self::BatchMatMul { transposed } => batch_mat_mul(input, &inputs[1], *transposed),
            Self::Convolution(convolution) => convolve(convolution, inputs),
            Self::Bottleneck(block) => block.images(|at| inputs[at]).map(|[.., output]| output),
            Self::MaxPool(window) | Self::AveragePool(window) | Self::ArgMaxPool { window, .. } => {
                let [batch, height, width, channels] = image(input)?;
                Ok([batch, slide(window, 0, height)?, slide(window, 1, width)?, channels].into())
            }
            Self::GlobalAveragePool { keep_dims } => {
                let &[.., (1..), (1..), _] = &**input else {
                    return Err("the input has no pixels");
                };
                let batch_rank = input.len() - 3;
                let rank = if *keep_dims { input.len() } else { batch_rank + 1 };
                let mut output = Dims::from_fn(rank, |axis| input[axis]);
                output[batch_rank..].fill(1);
                output[rank - 1] = input.width();
                Ok(output)
            }
            Self::ResizeBilinear { size, .. } => {
                let [batch, _, _, channels] = image(input)?;
                Ok([batch, size[0], size[1], channels].into())
            }
            Self::Transpose { permutation } => {
                same_rank(permutation).map(|()| input.permuted(permutation))
            }
            Self::Reshape { shape } => reshape(input, shape),
            Self::Slice { offsets, sizes } => {
                same_rank(offsets).and_then(|()| slice(input, offsets, sizes))
            }
            Self::Pad { before, after, .. } => {
                same_rank(before)?;
                let padded = |axis| usize::saturating_add(input[axis], before[axis]);
                Ok(Dims::from_fn(input.len(), |axis| padded(axis).saturating_add(after[axis])))
            }
            Self::Concat { axis } => concat(inputs, *axis),
            Self::View(sizes) => sizes.view(inputs),
            Self::Expand(sizes) => sizes.expand(inputs),
            Self::ExpandLike => sizes::expand_to(input, inputs[1]),
            &Self::Narrow { axis, start, end, step } => {
                sizes::narrow(inputs, axis, start, end, step)
            }
            &Self::Squeeze { axis } => sizes::squeeze(input, axis),
            &Self::Unsqueeze { axis } => sizes::unsqueeze(input, axis),
            &Self::Adapt { rank } => {
                let fits = input.iter().rev().skip(rank).all(|&size| size == 1);
                require(fits, "the rank is wrong").map(|()| input.with_rank(rank))
            }
        }
    }

    /// The rank of the result wherever [`infer`](Self::infer) succeeds, from those of the inputs.
    pub fn rank(&self, mut inputs: impl Iterator<Item = usize>) -> usize {
        let first = inputs.next().unwrap_or(0);
        match self {
            Self::Binary(Binary::Prelu) => first,
            Self::Binary(_) | Self::Where | Self::Rotary { .. } | Self::BatchMatMul { .. } => {
                inputs.fold(first, usize::max)
            }
            Self::GlobalAveragePool { keep_dims: false } => first.saturating_sub(2),
            Self::Reshape { shape } => shape.len(),
            Self::View(sizes) | Self::Expand(sizes) => sizes.rank(),
            Self::ExpandLike => inputs.next().unwrap_or(0),
            Self::Squeeze { .. } => first.saturating_sub(1),
            Self::Unsqueeze { .. } => MAX_RANK.min(first + 1),
            &Self::Adapt { rank } => rank,
            Self::Unary(_)
            | Self::Clamp
            | Self::Softmax
            | Self::GuardedSoftmax
            | Self::LayerNorm { .. }
            | Self::Mean
            | Self::Any
            | Self::RmsNorm
            | Self::Convert
            | Self::FullyConnected { .. }
            | Self::Convolution(_)
            | Self::Bottleneck(_)
            | Self::MaxPool(_)
            | Self::AveragePool(_)
            | Self::GlobalAveragePool { keep_dims: true }
            | Self::ArgMaxPool { .. }
            | Self::ResizeBilinear { .. }
            | Self::Copy
            | Self::EmptySlot
            | Self::Transpose { .. }
            | Self::Slice { .. }
            | Self::Pad { .. }
            | Self::Concat { .. }
            | Self::Narrow { .. } => first,
        }
    }

    /// Checks the filter, the bias or the slopes of a node, which need no input to be judged.
    /// `weights` are the node's inputs from the second on.
    pub(super) fn check_weights(&self, weights: &[Dims]) -> Inferred<()> {
        match self {
            Self::Binary(Binary::Prelu) => check_slopes(&weights[0]),
            Self::FullyConnected { transposed } => linear_sizes(weights, *transposed).map(drop),
            Self::Convolution(convolution) => check_convolution_weights(convolution, weights),
            _ => Ok(()),
        }
    }
}

/// Broadcasts all but the last `kept` dimensions, which are those of `left`.
fn broadcast(left: &Dims, right: &Dims, kept: usize) -> Inferred {
    let rank = left.len().max(right.len());
    let mut output = Dims::from_fn(rank, |axis| left.aligned(rank, axis));
    for (axis, size) in output[..rank - kept].iter_mut().enumerate() {
        match right.aligned(rank, axis) {
            other if *size == 1 => *size = other,
            other => require(other == 1 || other == *size, "the shapes do not broadcast")?,
        }
    }
    Ok(output)
}

fn rotary(inputs: &[Dims]) -> Inferred {
    let turned = concat(&inputs[2..4], inputs[2].len().saturating_sub(1))?;
    broadcast(&broadcast(&inputs[0], &inputs[1], 0)?, &broadcast(&turned, &inputs[4], 0)?, 0)
}

/// Whether all elements lie along the last axis, which is that of the channels.
fn is_row(dims: &Dims) -> bool {
    dims.numel() == dims.width()
}

fn check_slopes(slopes: &Dims) -> Inferred<()> {
    require(is_row(slopes), "the slopes do not run along the channels")
}

fn check_bias(bias: Option<&Dims>, outputs: usize) -> Inferred<()> {
    let fits = bias.is_none_or(|bias| is_row(bias) && bias.width() == outputs);
    require(fits, "the bias needs one element for each output channel")
}

/// The numbers of inputs and of outputs of a linear layer with this filter and bias.
fn linear_sizes(weights: &[Dims], transposed: bool) -> Inferred<[usize; 2]> {
    let &[rows, columns] = &*weights[0] else { return Err("the filter is not a matrix") };
    let [depth, outputs] = if transposed { [rows, columns] } else { [columns, rows] };
    check_bias(weights.get(1), outputs)?;
    Ok([depth, outputs])
}

fn fully_connected(inputs: &[Dims], transposed: bool) -> Inferred {
    let [depth, outputs] = linear_sizes(&inputs[1..], transposed)?;
    let mut output = inputs[0];
    let last = output.last_mut().filter(|last| **last == depth);
    *last.ok_or("the input's last size does not match the filter")? = outputs;
    Ok(output)
}

fn batch_mat_mul(left: &Dims, right: &Dims, transposed: bool) -> Inferred {
    let (&[.., _, depth], &[.., rows, columns]) = (&**left, &**right) else {
        return Err("each operand needs two dimensions");
    };
    let (rows, columns) = if transposed { (columns, rows) } else { (rows, columns) };
    require(rows == depth, "the inner sizes differ")?;
    let mut output = broadcast(left, right, 2)?;
    let last = output.len() - 1;
    output[last] = columns;
    Ok(output)
}

fn image(dims: &Dims) -> Inferred<[usize; 4]> {
    match **dims {
        [batch, height @ (1..), width @ (1..), channels] => Ok([batch, height, width, channels]),
        _ => Err("the input is not a batch of images with at least one pixel"),
    }
}

/// The distance from a window's first tap to its last.
fn reach(window: &Window, axis: usize) -> usize {
    (window.kernel[axis] - 1).saturating_mul(window.dilation[axis])
}

/// How many windows fit along an axis of `len` pixels.
fn slide(window: &Window, axis: usize, len: usize) -> Inferred<usize> {
    let last = (len - 1).checked_add(window.before[axis]);
    let last = last.and_then(|last| last.checked_add(window.after[axis]));
    let room = last.and_then(|last| last.checked_sub(reach(window, axis)));
    Ok(room.ok_or("the window does not fit the padded input")? / window.stride[axis] + 1)
}

/// The length that a transposed convolution spreads `len` pixels over.
fn spread(window: &Window, axis: usize, len: usize, extra: usize) -> Option<usize> {
    let last = (len - 1).checked_mul(window.stride[axis])?.checked_add(reach(window, axis))?;
    let kept = last.checked_add(extra)?.checked_sub(window.before[axis])?;
    kept.checked_sub(window.after[axis])?.checked_add(1)
}

/// The right number of elements is not enough. ExecuTorch leaves a filter in PyTorch's order if
/// another node read it first, and only its sizes show that.
fn check_convolution_weights(convolution: &Convolution, weights: &[Dims]) -> Inferred<()> {
    let filter = &weights[0];
    let needed = convolution.filter_dims();
    // The filter of a single pixel has the same bytes wherever its sizes of one stand.
    let is_long = |size: &&usize| **size != 1;
    let is_same_matrix = convolution.window.kernel == [1, 1]
        && filter.iter().filter(is_long).eq(needed.iter().filter(is_long));
    let fits = *filter == needed || is_same_matrix;
    require(fits, "the filter does not match the kernel size and the channels")?;
    check_bias(weights.get(1), convolution.outputs())
}

fn convolve(convolution: &Convolution, inputs: &[Dims]) -> Inferred {
    let [batch, height, width, channels] = image(&inputs[0])?;
    let Convolution { kind, window, groups, group_inputs, .. } = convolution;
    require(channels == groups.saturating_mul(*group_inputs), "the input's channels are wrong")?;
    check_convolution_weights(convolution, &inputs[1..])?;
    let size = |axis: usize, len| match kind {
        ConvolutionKind::ConvTranspose2d { extra } => {
            spread(window, axis, len, extra[axis]).ok_or("the padding leaves no result")
        }
        _ => slide(window, axis, len),
    };
    Ok([batch, size(0, height)?, size(1, width)?, convolution.outputs()].into())
}

fn reshape(input: &Dims, shape: &Dims) -> Inferred {
    let mut output = *shape;
    if let Some(inferred) = output.iter_mut().find(|size| **size == 0) {
        *inferred = input.numel() / shape.extent();
    }
    require(output.numel() == input.numel(), "the new shape has another number of elements")?;
    Ok(output)
}

fn slice(input: &Dims, offsets: &Dims, sizes: &Dims) -> Inferred {
    let mut output = *sizes;
    for (axis, size) in output.iter_mut().enumerate() {
        let rest = input[axis].checked_sub(offsets[axis]).filter(|rest| rest >= size);
        let rest = rest.ok_or("the slice reaches past the input")?;
        if *size == 0 {
            *size = rest;
        }
    }
    Ok(output)
}

fn concat(inputs: &[Dims], axis: usize) -> Inferred {
    let mut output = inputs[0];
    require(axis < output.len(), "the axis is out of range")?;
    for input in &inputs[1..] {
        let fits = input.len() == output.len()
            && (0..input.len()).all(|other| other == axis || input[other] == output[other]);
        require(fits, "the inputs differ along another axis")?;
        output[axis] = output[axis].saturating_add(input[axis]);
    }
    Ok(output)
}
