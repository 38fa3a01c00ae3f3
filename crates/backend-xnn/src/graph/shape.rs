//! The shape of each node's result, from the shapes of its inputs.
//!
//! Sizes saturate here. The caller then holds each result to its value's declared bound.

use super::{Convolution, ConvolutionKind, Dims, Op, Window};

/// The result's shape, or what is wrong with the inputs.
type Inferred<T = Dims> = Result<T, &'static str>;

fn require(condition: bool, problem: &'static str) -> Inferred<()> {
    if condition { Ok(()) } else { Err(problem) }
}

impl Op {
    /// `inputs` must be as many as [`Graph::check`](super::Graph::check) demands.
    pub(crate) fn infer(&self, inputs: &[Dims]) -> Inferred {
        let input = &inputs[0];
        let same_rank = |list: &Dims| require(list.len() == input.len(), "the rank is wrong");
        match self {
            Self::Unary(_) | Self::Clamp | Self::Softmax | Self::Convert | Self::Copy => Ok(*input),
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

fn check_bias(inputs: &[Dims], outputs: usize) -> Inferred<()> {
    let fits = inputs.get(2).is_none_or(|bias| bias.numel() == outputs);
    require(fits, "the bias needs one element for each output channel")
}

fn fully_connected(inputs: &[Dims], transposed: bool) -> Inferred {
    let &[rows, columns] = &*inputs[1] else { return Err("the filter is not a matrix") };
    let (outputs, depth) = if transposed { (columns, rows) } else { (rows, columns) };
    check_bias(inputs, outputs)?;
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

fn convolve(convolution: &Convolution, inputs: &[Dims]) -> Inferred {
    let [batch, height, width, channels] = image(&inputs[0])?;
    let Convolution { kind, window, groups, group_inputs, .. } = convolution;
    require(channels == groups.saturating_mul(*group_inputs), "the input's channels are wrong")?;
    let filter_fits = inputs[1].numel() == convolution.filter_dims().numel();
    require(filter_fits, "the filter does not match the kernel size and the channels")?;
    check_bias(inputs, convolution.outputs())?;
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
