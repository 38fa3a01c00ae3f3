//! The quantized weights of a product: how they are stored, and their scales.

use std::ops::Range;

use bytemuck::cast_slice;
use half::bf16;
use unladen_backend_api::{Error, Result};
use unladen_kernels::quantized::{self, GROUP_UNIT, Storage};
use unladen_tensor::Bytes;

use super::affine;
use crate::graph::{ConvolutionKind, Datatype, Node, Op, Quantization, Scales, Value};
use crate::kernel::Prepare;

pub(super) struct Filter {
    pub(super) weights: Bytes,
    pub(super) storage: Storage,
    scales: FilterScales,
    /// Zero if the scales are part of the program.
    pub(super) scales_address: usize,
}

enum FilterScales {
    Tensor(f32),
    Channels(Bytes),
    Groups(Bytes),
}

impl Filter {
    /// Checks the filter of `node` without reading it.
    pub(super) fn new(node: &Node, context: &Prepare<'_>) -> Result<Self> {
        let value = context.value(node.inputs[1]);
        let weights = context.weights(node.inputs[1]).filter(|weights| !weights.is_empty());
        let weights = weights.ok_or_else(|| {
            Error::unsupported("a quantized filter must be a constant that is not empty")
        })?;
        let (channel_axis, channels) = output_channels(&node.op, value)?;
        let storage = match (value.datatype, channel_axis) {
            (Datatype::Qcint4, 0) => Storage::Nibbles,
            (Datatype::Qbint4, 0) => Storage::NibbleGroups,
            (Datatype::Qcint4 | Datatype::Qbint4, _) => {
                return Err(Error::unsupported("a 4-bit filter cannot be transposed"));
            }
            (_, 0) => Storage::Rows,
            _ => Storage::Columns,
        };
        let scales = match &value.quantization {
            Some(Quantization::PerChannel { axis, .. } | Quantization::PerGroup { axis, .. })
                if *axis != channel_axis =>
            {
                return Err(Error::unsupported(format!(
                    "the filter's scales run along axis {axis}, but its outputs along axis {channel_axis}"
                )));
            }
            Some(Quantization::PerChannel { scales, .. }) => {
                FilterScales::Channels(resolve(scales, channels, context, |scale| scale)?)
            }
            Some(Quantization::PerGroup { group_size, scales, .. }) => {
                let count = channels * groups(value.dims.width(), *group_size)?;
                FilterScales::Groups(resolve(scales, count, context, shorten)?)
            }
            _ => match affine(value)? {
                quantized::Affine { scale, zero_point: 0 } => FilterScales::Tensor(scale),
                quantized::Affine { zero_point, .. } => {
                    return Err(Error::unsupported(format!(
                        "the filter's zero point is {zero_point}, but weights must be symmetric"
                    )));
                }
            },
        };
        let stored_scales = match &value.quantization {
            Some(
                Quantization::PerChannel { scales: Scales::Stored { constant, .. }, .. }
                | Quantization::PerGroup { scales: Scales::Stored { constant, .. }, .. },
            ) => context.constant(*constant),
            _ => None,
        };
        let scales_address = stored_scales.map_or(0, |bytes| bytes.as_ptr().addr());
        Ok(Self { weights, storage, scales, scales_address })
    }

    /// The weights and the scales of some of its `count` rows.
    pub(super) fn rows(&self, rows: Range<usize>, count: usize) -> (&[u8], quantized::Scales<'_>) {
        let part = |len: usize| len / count * rows.start..len / count * rows.end;
        let scales = match self.scales() {
            quantized::Scales::Channels(all) => quantized::Scales::Channels(&all[part(all.len())]),
            quantized::Scales::Groups(all) => quantized::Scales::Groups(&all[part(all.len())]),
            shared @ quantized::Scales::Tensor(_) => shared,
        };
        (&self.weights[part(self.weights.len())], scales)
    }

    pub(super) fn scales(&self) -> quantized::Scales<'_> {
        match &self.scales {
            FilterScales::Tensor(scale) => quantized::Scales::Tensor(*scale),
            FilterScales::Channels(bytes) => quantized::Scales::Channels(cast_slice(bytes)),
            FilterScales::Groups(bytes) => quantized::Scales::Groups(cast_slice(bytes)),
        }
    }
}

/// The axis of the filter along which the output channels lie, and their number.
fn output_channels(op: &Op, filter: &Value) -> Result<(usize, usize)> {
    let (axis, fits) = match op {
        Op::Convolution(convolution) => {
            let depthwise = convolution.kind == ConvolutionKind::DepthwiseConv2d;
            (if depthwise { 3 } else { 0 }, filter.dims == convolution.filter_dims())
        }
        op => (usize::from(*op == Op::FullyConnected { transposed: true }), filter.dims.len() == 2),
    };
    if !fits {
        return Err(Error::malformed(format!(
            "the filter cannot have the shape {:?}",
            filter.dims
        )));
    }
    Ok((axis, filter.dims[axis]))
}

/// How many groups of `size` a row of `len` weights has.
fn groups(len: usize, size: usize) -> Result<usize> {
    if !len.is_multiple_of(size) || !size.is_multiple_of(GROUP_UNIT) {
        return Err(Error::unsupported(format!(
            "groups of {size} weights must be a multiple of {GROUP_UNIT} that divides the {len} of a row"
        )));
    }
    Ok(len / size)
}

/// The bytes of `needed` scales of type `T`. Inline ones are `f32`, and go through `convert`.
fn resolve<T: unladen_tensor::Element>(
    scales: &Scales,
    needed: usize,
    context: &Prepare<'_>,
    convert: impl Fn(f32) -> T,
) -> Result<Bytes> {
    let (count, bytes) = match scales {
        Scales::Inline(scales) => {
            (scales.len(), Some(Bytes::from_vec(scales.iter().copied().map(convert).collect())))
        }
        Scales::Stored { constant, count } => {
            (*count, context.constant(*constant).and_then(|it| it.slice(0, count * size_of::<T>())))
        }
    };
    bytes.filter(|_| count == needed).ok_or_else(|| {
        Error::malformed(format!("the filter has {count} scales, but needs {needed}"))
    })
}

/// Rounds as ExecuTorch does, which is not always to the nearest.
fn shorten(scale: f32) -> bf16 {
    const HALF_A_STEP_UP: f32 = 1.003_891;
    bf16::from_bits(((scale * HALF_A_STEP_UP).to_bits() >> 16) as u16)
}
