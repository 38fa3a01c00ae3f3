//! The operations of a graph.

use unladen_kernels::conv::Geometry;
use unladen_kernels::elementwise::{Binary, Clamp, Unary};
use unladen_kernels::pool;

use super::{Bottleneck, Dims, ValueId};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) op: Op,
    /// A product's are its input, its filter and perhaps its bias.
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) output: ValueId,
    /// In real units. [`Clamp::NONE`] unless [`Op::clamps`].
    pub(crate) clamp: Clamp,
    /// Ties the node to its source in the exporter's debug information.
    pub(crate) debug_handle: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Op {
    /// Only some functions have a node in the format. The others arise from rewrites.
    Unary(Unary),
    Binary(Binary),
    /// Applies [`Node::clamp`].
    Clamp,
    /// Along the last axis.
    Softmax,
    /// `x * cos + concat(sign * second, first) * sin` of the inputs `[x, cos, second, first, sin]`,
    /// joined along the last axis. It arises from a rewrite.
    Rotary {
        sign: f32,
    },
    /// `x / sqrt(mean(x²) + epsilon)` of the inputs `[x, epsilon]`, along the last axis.
    /// It arises from a rewrite.
    RmsNorm,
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
}

impl Op {
    /// Whether the node applies its [`clamp`](Node::clamp).
    pub(crate) fn clamps(&self) -> bool {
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
    pub(crate) fn moves(&self) -> bool {
        matches!(
            self,
            Self::Copy
                | Self::Transpose { .. }
                | Self::Reshape { .. }
                | Self::Slice { .. }
                | Self::Pad { .. }
                | Self::Concat { .. }
        )
    }

    /// A name for errors and profiles.
    pub(crate) fn name(&self) -> String {
        let debug = match self {
            Self::Unary(function) => format!("{function:?}"),
            Self::Binary(function) => format!("{function:?}"),
            Self::Convolution(convolution) => format!("{:?}", convolution.kind),
            other => format!("{other:?}"),
        };
        debug.chars().take_while(char::is_ascii_alphanumeric).collect()
    }
}

/// A sliding window. Each pair holds the vertical value, then the horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) kernel: [usize; 2],
    pub(crate) stride: [usize; 2],
    pub(crate) dilation: [usize; 2],
    /// Padding at the top and the left.
    pub(crate) before: [usize; 2],
    /// Padding at the bottom and the right.
    pub(crate) after: [usize; 2],
}

impl From<&Window> for pool::Window {
    fn from(&Window { kernel, stride, dilation, before, .. }: &Window) -> Self {
        Self { kernel, stride, dilation, padding: before }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Convolution {
    pub(crate) kind: ConvolutionKind,
    pub(crate) window: Window,
    pub(crate) groups: usize,
    /// Input channels in each group.
    pub(crate) group_inputs: usize,
    /// Output channels in each group.
    pub(crate) group_outputs: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConvolutionKind {
    /// The filter is `[outputs, height, width, group inputs]`.
    Conv2d,
    /// The filter is `[1, height, width, outputs]`, and each group has one input.
    DepthwiseConv2d,
    /// The filter is as for `Conv2d`. The result has `extra` more rows and columns.
    ConvTranspose2d { extra: [usize; 2] },
}

impl Convolution {
    pub(crate) fn outputs(&self) -> usize {
        self.groups.saturating_mul(self.group_outputs)
    }

    /// The sizes of a call, from the shapes of its images.
    pub(crate) fn geometry(&self, input: &Dims, output: &Dims) -> Geometry {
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

    pub(crate) fn filter_dims(&self) -> Dims {
        let [height, width] = self.window.kernel;
        match self.kind {
            ConvolutionKind::DepthwiseConv2d => [1, height, width, self.outputs()].into(),
            _ => [self.outputs(), height, width, self.group_inputs].into(),
        }
    }
}
