//! PyTorch's convolutions and pools as XNNPACK's windows.

use unladen_exporter::Constant;
use unladen_exporter::graph::{Arg, Node, Size};
use unladen_exporter::lowering::Declined;

use super::layout::pick;
use super::step::require;
use crate::graph::{Convolution, ConvolutionKind, Window};

fn pair(node: &Node, name: &str) -> Result<[usize; 2], Declined> {
    let ints = node.arg(name).and_then(Arg::as_ints).unwrap_or_default();
    let ints: Vec<usize> = ints.into_iter().filter_map(|int| int.try_into().ok()).collect();
    ints.try_into().map_err(|_| format!("its {name} is not two fixed numbers").into())
}

fn flag(node: &Node, name: &str) -> bool {
    node.arg(name).and_then(Arg::as_bool) == Some(true)
}

pub(super) fn convolution(node: &Node, filter: &Constant) -> Result<Convolution, Declined> {
    let &[whole, grouped, height, width] = filter.shape() else {
        return Err("it does not have two spatial dimensions".into());
    };
    let groups = node.arg("groups").and_then(Arg::as_int).and_then(|n| usize::try_from(n).ok());
    let groups = groups.ok_or("its number of groups varies")?;
    let (stride, padding) = (pair(node, "stride")?, pair(node, "padding")?);
    let dilation = pair(node, "dilation")?;
    let window =
        Window { kernel: [height, width], stride, dilation, before: padding, after: padding };
    let (kind, group_inputs, group_outputs) = if flag(node, "transposed") {
        let extra = pair(node, "output_padding")?;
        let fits = extra[0] < stride[0] && extra[1] < stride[1];
        require(fits, "its output padding is not below its stride")?;
        (ConvolutionKind::ConvTranspose2d { extra }, whole / groups, grouped)
    } else if grouped == 1 && groups > 1 {
        (ConvolutionKind::DepthwiseConv2d, 1, whole / groups)
    } else {
        (ConvolutionKind::Conv2d, grouped, whole / groups)
    };
    Ok(Convolution { kind, window, groups, group_inputs, group_outputs })
}

/// `constant` with its axes in `order`. It stays the same recipe if no element moves.
pub(super) fn arranged(constant: &Constant, order: &[usize]) -> unladen_exporter::Result<Constant> {
    let shape = constant.shape();
    if order.iter().filter(|&&axis| shape[axis] != 1).is_sorted() {
        return constant.reshape(&pick(shape, order));
    }
    constant.permute(order)
}

/// PyTorch's filter as XNNPACK stores it.
pub(super) fn stored_filter(
    convolution: &Convolution,
    filter: &Constant,
) -> unladen_exporter::Result<Constant> {
    let &Convolution { kind, window, groups, group_inputs, group_outputs } = convolution;
    match kind {
        ConvolutionKind::Conv2d => arranged(filter, &[0, 2, 3, 1]),
        ConvolutionKind::PlanarFilter => Ok(filter.clone()),
        ConvolutionKind::DepthwiseConv2d => arranged(filter, &[1, 2, 3, 0]),
        ConvolutionKind::ConvTranspose2d { .. } => {
            let [height, width] = window.kernel;
            let grouped = filter.reshape(&[groups, group_inputs, group_outputs, height, width])?;
            arranged(&grouped, &[0, 2, 3, 4, 1])?.reshape(&convolution.filter_dims())
        }
    }
}

/// The window of a pool. Rounding up becomes more padding at the bottom and the right.
pub(super) fn pool(node: &Node, input: &[Size], output: &[Size]) -> Result<Window, Declined> {
    let (kernel, stride) = (pair(node, "kernel_size")?, pair(node, "stride")?);
    let dilation = node.arg("dilation").map_or(Ok([1, 1]), |_| pair(node, "dilation"))?;
    require(kernel != [1, 1], "its window is one pixel")?;
    require(stride[0] <= kernel[0] && stride[1] <= kernel[1], "its stride exceeds its window")?;
    let before = pair(node, "padding")?;
    let mut after = before;
    for axis in (0..2).filter(|_| flag(node, "ceil_mode")) {
        let reach = (kernel[axis] - 1) * dilation[axis] + 1;
        let covered = (&output[axis + 2] - 1) * Size::from(stride[axis]) + Size::from(reach);
        after[axis] += match (covered - &input[axis + 2]).fixed() {
            Some(beyond) => usize::try_from(beyond).unwrap_or(0).saturating_sub(2 * before[axis]),
            // Whatever the size, the last window then starts inside the image.
            None if before[axis] + stride[axis] <= reach => stride[axis] - 1,
            None => return Err("it rounds a dynamic size up".into()),
        };
    }
    Ok(Window { kernel, stride, dilation, before, after })
}

/// The window of an average, and the zeros to put around the image first.
///
/// XNNPACK never counts its own padding in the divisor, so padding that counts must be real.
pub(super) fn average_pool(
    node: &Node,
    input: &[Size],
    output: &[Size],
) -> Result<(Window, [usize; 2]), Declined> {
    require(node.arg("divisor_override") == Some(&Arg::None), "it has its own divisor")?;
    let window = pool(node, input, output)?;
    if !flag(node, "count_include_pad") {
        return Ok((window, [0, 0]));
    }
    let after = [0, 1].map(|axis| window.after[axis] - window.before[axis]);
    Ok((Window { before: [0, 0], after, ..window }, window.before))
}
