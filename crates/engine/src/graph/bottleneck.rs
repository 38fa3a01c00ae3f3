//! The three convolutions of a mobile network's block, as one node.

use unladen_kernels::elementwise::Clamp;

use super::{Convolution, ConvolutionKind, Dims, Op, Window};

/// A dense, a depthwise and a pointwise convolution. The node's inputs are the image, then the
/// filter and bias of each, and its clamp is the last one's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bottleneck {
    /// The channels of the input, of the two inner images, and of the result.
    pub channels: [usize; 3],
    /// The windows and clamps of the first two, and the declared extents of their results.
    pub windows: [Window; 2],
    pub clamps: [Clamp; 2],
    pub bounds: [usize; 2],
}

impl Bottleneck {
    pub fn stages(&self) -> [Convolution; 3] {
        let ([inputs, inner, outputs], [first, second]) = (self.channels, self.windows);
        let (ones, zeros) = ([1; 2], [0; 2]);
        let point =
            Window { kernel: ones, stride: ones, dilation: ones, before: zeros, after: zeros };
        [
            (ConvolutionKind::Conv2d, first, [1, inputs, inner]),
            (ConvolutionKind::DepthwiseConv2d, second, [inner, 1, 1]),
            (ConvolutionKind::Conv2d, point, [1, inner, outputs]),
        ]
        .map(|(kind, window, [groups, group_inputs, group_outputs])| Convolution {
            kind,
            window,
            groups,
            group_inputs,
            group_outputs,
        })
    }

    /// The shapes of the input and of each stage's result, or what is wrong with the inputs.
    pub fn images(&self, input: impl Fn(usize) -> Dims) -> Result<[Dims; 4], &'static str> {
        let mut images = [input(0); 4];
        for (index, stage) in self.stages().into_iter().enumerate() {
            let inputs = [images[index], input(2 * index + 1), input(2 * index + 2)];
            images[index + 1] = Op::Convolution(stage).infer(&inputs)?;
            if self.bounds.get(index).is_some_and(|&bound| images[index + 1].extent() > bound) {
                return Err("an inner image is past its bound");
            }
        }
        Ok(images)
    }
}
