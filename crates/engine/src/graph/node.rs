//! The operations of a graph.

use unladen_kernels::conv::Geometry;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_kernels::pool;

use super::{Bottleneck, Dims, Size, Sizes, ValueId};

/// The most inputs that a node has.
pub const MAX_INPUTS: usize = 7;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    /// A product's are its input, its filter and perhaps its bias.
    pub inputs: Vec<ValueId>,
    pub output: ValueId,
    /// In real units. [`Clamp::NONE`] unless [`Op::clamps`].
    pub clamp: Clamp,
    /// Ties the node to its source in the exporter's debug information or, once graphs are
    /// spliced, to its instruction.
    pub debug_handle: u32,
}

impl Node {
    pub fn new(op: Op, inputs: Vec<ValueId>, output: ValueId) -> Self {
        Self { op, inputs, output, clamp: Clamp::NONE, debug_handle: 0 }
    }

    /// Replaces each value that the node names.
    pub(crate) fn renumber(&mut self, new: impl Fn(ValueId) -> ValueId) {
        for input in &mut self.inputs {
            *input = new(*input);
        }
        self.output = new(self.output);
        if let Op::ArgMaxPool { indices, .. } = &mut self.op {
            *indices = new(*indices);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Unary(Unary),
    Binary(Binary),
    /// Applies [`Node::clamp`].
    Clamp,
    /// Along the last axis.
    Softmax,
    /// The same, but a row of nothing but `-∞` gives zeros. It arises from a rewrite.
    GuardedSoftmax,
    /// Along the last axis, of the inputs `[x]` or `[x, scale, bias]`.
    LayerNorm {
        epsilon: f32,
    },
    /// The mean along the last axis, which stays with size one.
    Mean,
    /// Likewise, whether any element is not zero.
    Any,
    /// Of the inputs `[condition, if true, if false]`.
    Where,
    /// `x * cos + concat(sign * second, first) * sin` of the inputs `[x, cos, second, first, sin]`,
    /// joined along the last axis. It arises from a rewrite.
    Rotary {
        sign: f32,
    },
    /// `x / sqrt(mean(x²) + epsilon)` of the inputs `[x, epsilon]`, along the last axis.
    /// It arises from a rewrite.
    RmsNorm,
    /// `y`, of the inputs `[y, x, A, B]` and perhaps a scale. It arises from a rewrite.
    EmptySlot,
    /// Between the datatypes of its values.
    Convert,
    /// The filter is `[out, in]`, or `[in, out]` if `transposed`.
    FullyConnected {
        transposed: bool,
    },
    /// The right operand is `[.., K, N]`, or `[.., N, K]` if `transposed`.
    BatchMatMul {
        transposed: bool,
    },
    Convolution(Convolution),
    /// It arises from a rewrite.
    Bottleneck(Bottleneck),
    MaxPool(Window),
    /// Padding is left out of the divisor.
    AveragePool(Window),
    GlobalAveragePool {
        keep_dims: bool,
    },
    /// Also gives the position of each maximum in its window. The stride is the kernel's size.
    ArgMaxPool {
        window: Window,
        indices: ValueId,
    },
    ResizeBilinear {
        size: [usize; 2],
        align_corners: bool,
    },
    Copy,
    /// Output dimension `i` is input dimension `permutation[i]`.
    Transpose {
        permutation: Dims,
    },
    /// A size of zero is inferred from the others.
    Reshape {
        shape: Dims,
    },
    /// A size of zero reaches to the end.
    Slice {
        offsets: Dims,
        sizes: Dims,
    },
    Pad {
        before: Dims,
        after: Dims,
        value: f32,
    },
    Concat {
        axis: usize,
    },
    /// PyTorch's reshape. The later inputs are the sizes that are [given](Size::Given).
    View(Sizes),
    /// PyTorch's broadcast, with the same inputs.
    Expand(Sizes),
    /// Broadcasts the first input to the shape of the second.
    ExpandLike,
    /// Python's slice along one axis.
    Narrow {
        axis: usize,
        start: i64,
        end: Size,
        step: usize,
    },
    /// Removes an axis of size one.
    Squeeze {
        axis: usize,
    },
    Unsqueeze {
        axis: usize,
    },
    /// Adds or removes leading axes of size one, and takes the bytes for the output's datatype.
    /// It stands where two spliced graphs declare one tensor differently.
    Adapt {
        rank: usize,
    },
}

impl Op {
    /// Whether the node applies its [`clamp`](Node::clamp).
    pub fn clamps(&self) -> bool {
        use Binary::{Add, Divide, Multiply, Subtract};
        matches!(
            self,
            Self::Binary(Add | Subtract | Multiply | Divide)
                | Self::Clamp
                | Self::FullyConnected { .. }
                | Self::Convolution(_)
                | Self::Bottleneck(_)
                | Self::MaxPool(_)
                | Self::AveragePool(_)
                | Self::GlobalAveragePool { .. }
        )
    }

    /// Whether it only rearranges elements.
    pub fn moves(&self) -> bool {
        self.is_view() || matches!(self, Self::Pad { .. } | Self::Concat { .. } | Self::EmptySlot)
    }

    /// Whether its result is its first input with other strides, wherever those can express it.
    pub fn is_view(&self) -> bool {
        matches!(
            self,
            Self::Copy
                | Self::Transpose { .. }
                | Self::Reshape { .. }
                | Self::Slice { .. }
                | Self::View(_)
                | Self::Expand(_)
                | Self::ExpandLike
                | Self::Narrow { .. }
                | Self::Squeeze { .. }
                | Self::Unsqueeze { .. }
                | Self::Adapt { .. }
        )
    }

    /// A name for errors and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unary(function) => function.name(),
            Self::Binary(function) => function.name(),
            Self::Convolution(convolution) => match convolution.kind {
                ConvolutionKind::Conv2d | ConvolutionKind::PlanarFilter => "Conv2d",
                ConvolutionKind::DepthwiseConv2d => "DepthwiseConv2d",
                ConvolutionKind::ConvTranspose2d { .. } => "ConvTranspose2d",
            },
            Self::Clamp => "Clamp",
            Self::Softmax => "Softmax",
            Self::GuardedSoftmax => "GuardedSoftmax",
            Self::LayerNorm { .. } => "LayerNorm",
            Self::Mean => "Mean",
            Self::Any => "Any",
            Self::Where => "Where",
            Self::Rotary { .. } => "Rotary",
            Self::RmsNorm => "RmsNorm",
            Self::EmptySlot => "EmptySlot",
            Self::Convert => "Convert",
            Self::FullyConnected { .. } => "FullyConnected",
            Self::BatchMatMul { .. } => "BatchMatMul",
            Self::Bottleneck(_) => "Bottleneck",
            Self::MaxPool(_) => "MaxPool",
            Self::AveragePool(_) => "AveragePool",
            Self::GlobalAveragePool { .. } => "GlobalAveragePool",
            Self::ArgMaxPool { .. } => "ArgMaxPool",
            Self::ResizeBilinear { .. } => "ResizeBilinear",
            Self::Copy => "Copy",
            Self::Transpose { .. } => "Transpose",
            Self::Reshape { .. } => "Reshape",
            Self::Slice { .. } => "Slice",
            Self::Pad { .. } => "Pad",
            Self::Concat { .. } => "Concat",
            Self::View(_) => "View",
            Self::Expand(_) => "Expand",
            Self::ExpandLike => "ExpandLike",
            Self::Narrow { .. } => "Narrow",
            Self::Squeeze { .. } => "Squeeze",
            Self::Unsqueeze { .. } => "Unsqueeze",
            Self::Adapt { .. } => "Adapt",
        }
    }
}

/// A sliding window. Each pair holds the vertical value, then the horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Padding at the top and the left.
    pub before: [usize; 2],
    /// Padding at the bottom and the right.
    pub after: [usize; 2],
}

impl From<&Window> for pool::Window {
    fn from(&Window { kernel, stride, dilation, before, .. }: &Window) -> Self {
        Self { kernel, stride, dilation, padding: before }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    pub kind: ConvolutionKind,
    pub window: Window,
    pub groups: usize,
    /// Input channels in each group.
    pub group_inputs: usize,
    /// Output channels in each group.
    pub group_outputs: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConvolutionKind {
    /// The filter is `[outputs, height, width, group inputs]`.
    Conv2d,
    /// The same on floats, with PyTorch's filter of `[outputs, group inputs, height, width]`.
    PlanarFilter,
    /// The filter is `[1, height, width, outputs]`, and each group has one input.
    DepthwiseConv2d,
    /// The filter is as for `Conv2d`. The result has `extra` more rows and columns.
    ConvTranspose2d { extra: [usize; 2] },
}

impl Convolution {
    pub fn outputs(&self) -> usize {
        self.groups.saturating_mul(self.group_outputs)
    }

    /// The sizes of a call, from the shapes of its images.
    pub fn geometry(&self, input: &Dims, output: &Dims) -> Geometry {
        let Self { window, groups, group_inputs, group_outputs, .. } = *self;
        Geometry {
            batch: input[0],
            input: [input[1], input[2]],
            output: [output[1], output[2]],
            kernel: window.kernel,
            stride: window.stride,
            dilation: window.dilation,
            padding: window.before,
            groups,
            group_inputs,
            group_outputs,
        }
    }

    pub fn filter_dims(&self) -> Dims {
        let [height, width] = self.window.kernel;
        match self.kind {
            ConvolutionKind::DepthwiseConv2d => [1, height, width, self.outputs()].into(),
            ConvolutionKind::PlanarFilter => {
                [self.outputs(), self.group_inputs, height, width].into()
            }
            ConvolutionKind::Conv2d | ConvolutionKind::ConvTranspose2d { .. } => {
                [self.outputs(), height, width, self.group_inputs].into()
            }
        }
    }
}
